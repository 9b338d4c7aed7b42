"""Parses lengths of time, as people write them."""

import re

from gpufleet_proto.errors import InputError

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400, "y": 365 * 86400}


def parse_duration(text: str) -> float:
    """Return the seconds in a text such as "2h". "500ms" is refused, not read as minutes."""
    match = re.fullmatch(
        r"([0-9]{1,9}(?:\.[0-9]+)?) ?(?!ms)"
        r"(?:([smhdwy])(?:ear|ec|in|our|ay|eek|econd|inute|r)?s?)?",
        text.strip().lower(),
    )
    if not match or not float(match[1]):
        raise InputError(f"'{text}' is not a length of time. Write it like 30s, 10m, 2h or 7d.")
    return float(match[1]) * _UNITS[match[2] or "s"]
