"""The exit statuses of every command."""

from collections.abc import Iterable

FINE = 0
BROKEN = 1
BAD_INPUT = 2
SERVER_FAILED = 3
NOT_JUDGED = 4
OWN_FAULT = 70
INTERRUPTED = 130
# As a shell reports a program that SIGPIPE ended.
CLOSED_PIPE = 141


def exit_status(statuses: Iterable[str]) -> int:
    """Return 1 if any of these verdict statuses is broken, else 4 if any is unknown, else 0."""
    present = set(statuses)
    if "broken" in present:
        return BROKEN
    return NOT_JUDGED if "unknown" in present else FINE
