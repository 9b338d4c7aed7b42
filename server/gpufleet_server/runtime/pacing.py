"""Long work takes turns with heartbeats.

Python's own turns are not enough. A call gives up the interpreter a dozen times, and each time a
thread that computes keeps it for milliseconds, so heartbeats pile up behind any long query. Shorter
turns would spend the time on switching.
"""

import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

WORK_SECONDS = 0.03
_MAX_PAUSE_SECONDS = 0.03
# With no call in this time, none is waiting.
_LULL_SECONDS = 0.002

# For the whole process, as the interpreter is.
_last_call = 0.0


def record_heartbeat() -> None:
    global _last_call
    _last_call = time.monotonic()


def paced(items: Iterable[T]) -> Iterator[T]:
    turn_ends = time.monotonic() + WORK_SECONDS
    for item in items:
        yield item
        if time.monotonic() > turn_ends:
            _give_way()
            turn_ends = time.monotonic() + WORK_SECONDS


def _give_way() -> None:
    pause_ends = time.monotonic() + _MAX_PAUSE_SECONDS
    while (began := time.monotonic()) < pause_ends:
        time.sleep(_LULL_SECONDS)
        if _last_call < began:
            return
