"""Helpers for text that is shown to people."""

import re
from collections.abc import Collection
from itertools import islice

# What a server that hides user names puts in place of one.
ALIAS = re.compile(r"user-[0-9a-f]{8}")
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Escape control characters, so that the text cannot drive a terminal or forge a log line."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def abridged(names: Collection[str], limit: int = 8) -> str:
    """List the first few names, followed by "and N more"."""
    more = len(names) - limit
    return ", ".join(islice(names, limit)) + (f" and {more:,} more" if more > 0 else "")
