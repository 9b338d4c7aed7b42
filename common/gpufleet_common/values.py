"""Parses times, sizes and lists, as people write them."""

import datetime
import os
import re
import time
from collections.abc import Iterable

from gpufleet_common.durations import parse_duration
from gpufleet_proto.errors import InputError

_MAX_BARE_GIBIBYTES = 400
_LENGTH = re.compile(r"[0-9.]+ ?[a-z]+")


def parse_time(text: str) -> int:
    if _LENGTH.fullmatch(text.strip().lower()):
        return int(time.time() - parse_duration(text))
    return _parse_date(text, "2026-03-01, '2026-03-01 14:30', or 7d for that long ago")


def parse_future_time(text: str, after: float | None = None) -> int:
    """Parse a time to come. "22:00" is the next such time, and "2h" is that much later."""
    after = time.time() if after is None else after
    if _LENGTH.fullmatch(text.strip().lower()):
        return int(after + parse_duration(text))
    if clock := re.fullmatch(r"([01]?[0-9]|2[0-3]):([0-5][0-9])", text.strip()):
        day = datetime.date.fromtimestamp(after)
        moment = datetime.datetime.combine(day, datetime.time(int(clock[1]), int(clock[2])))
        return int((moment + datetime.timedelta(days=moment.timestamp() <= after)).timestamp())
    return _parse_date(text, "22:00, '2026-03-01 22:00', or 2h for that much later")


def _parse_date(text: str, examples: str) -> int:
    try:
        return int(datetime.datetime.fromisoformat(text.strip().replace("Z", "+00:00")).timestamp())
    except (ValueError, OverflowError):
        raise InputError(f"'{text}' is not a time. Write {examples}.") from None


def parse_size(text: str) -> int:
    """Return the bytes in a text such as "16G". GB means GiB, as it does when GPUs are sold."""
    match = re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]+)?) ?(?:([mgt])(?:i?b)?)?", text.strip().lower())
    if not match:
        raise InputError(f"'{text}' is not an amount of memory. Write it like 16G or 500M.")
    if not match[2] and float(match[1]) > _MAX_BARE_GIBIBYTES:
        raise InputError(f"Give '{text}' a unit, such as {match[1]}M.")
    return int(float(match[1]) * 1024 ** ("mgt".index(match[2] or "g") + 2))


def as_list(values: str | os.PathLike[str] | Iterable[str | os.PathLike[str]]) -> list[str]:
    """Return the values as a list of strings. A lone string or path is one value."""
    listed = [values] if isinstance(values, str | os.PathLike) else values
    return [os.fspath(value) for value in listed]
