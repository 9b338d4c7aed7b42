"""Makes long work pause for heartbeats.

Python's thread switching is not enough. A call releases the GIL a dozen times, and each time a
computing thread keeps it for milliseconds, so heartbeats pile up behind any long query. A shorter
switch interval would spend the time on switching.
"""

import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from gpufleet_common.work import in_steps

T = TypeVar("T")

WORK_SECONDS = 0.03
_MAX_PAUSE_SECONDS = 0.03
# If no heartbeat arrives in this time, none is waiting.
_IDLE_SECONDS = 0.002

# Global, as the GIL is.
_last_heartbeat = 0.0


def record_heartbeat() -> None:
    global _last_heartbeat
    _last_heartbeat = time.monotonic()


def paced(items: Iterable[T], text: str = "", total: int | None = None) -> Iterator[T]:
    """Yield the items as `in_steps` does, which stops a cancelled call, with pauses."""
    turn_ends = time.monotonic() + WORK_SECONDS
    for item in in_steps(items, text, total):
        yield item
        if time.monotonic() > turn_ends:
            _yield_to_heartbeats()
            turn_ends = time.monotonic() + WORK_SECONDS


def _yield_to_heartbeats() -> None:
    pause_ends = time.monotonic() + _MAX_PAUSE_SECONDS
    while (began := time.monotonic()) < pause_ends:
        time.sleep(_IDLE_SECONDS)
        if _last_heartbeat < began:
            return
