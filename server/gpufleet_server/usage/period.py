"""Reads a period of whole days, in UTC, as people write it."""

import calendar
import re
from contextlib import suppress
from datetime import date, timedelta

from gpufleet_common.durations import parse_duration
from gpufleet_common.usage_meter import DAY
from gpufleet_proto.errors import InputError
from gpufleet_proto.fleet_pb2 import UsageRequest

TIME_ZONE = "UTC"
DEFAULT_SINCE = "30d"

_EPOCH = date(1970, 1, 1)


def date_of(day: int) -> date:
    return _EPOCH + timedelta(day)


def period_of(request: UsageRequest, now: float) -> tuple[int, int]:
    """Return the first and the last day, which is today at the latest."""
    since, until, month = (t.strip().lower() for t in (request.since, request.until, request.month))
    today = int(now // DAY)
    if month and (since or until):
        raise InputError("Give either a month, or 'since' and 'until'.")
    if month:
        first, last = _month(month, date_of(today))
    else:
        last = _day(until, now) if until else today
        first = _day(since, now) if since else _day(DEFAULT_SINCE, min(last, today) * DAY)
    if first > today:
        raise InputError(f"The period begins after today, {date_of(today)} in {TIME_ZONE}.")
    if first > last:
        raise InputError(f"The period ends on {date_of(last)}, before it begins. Swap the two.")
    return first, min(last, today)


def _day(text: str, now: float) -> int:
    if text in ("today", "yesterday"):
        return int(now // DAY) - (text == "yesterday")
    with suppress(InputError, ValueError):
        if re.fullmatch(r"[0-9.]+ ?[a-z]+", text):
            return max(int((now - parse_duration(text)) // DAY), 0)
        if parts := re.fullmatch(r"([0-9]{4})[-/]([0-9]{1,2})[-/]([0-9]{1,2})", text):
            return (date(*map(int, parts.groups())) - _EPOCH).days
    raise InputError(
        f"'{text[:80]}' is not a day. Usage is kept by whole days: write 2026-03-01, today, "
        "or 30d for that long ago."
    )


def _month(text: str, today: date) -> tuple[int, int]:
    start = {"this": today, "last": today - timedelta(today.day)}.get(text)
    if parts := re.fullmatch(r"([0-9]{4})[-/]([0-9]{1,2})", text):
        with suppress(ValueError):
            start = date(int(parts[1]), int(parts[2]), 1)
    if not start:
        raise InputError(f"'{text[:80]}' is not a month. Write last, this or 2026-03.")
    first = (start.replace(day=1) - _EPOCH).days
    return first, first + calendar.monthrange(start.year, start.month)[1] - 1
