"""Time limits for reading, which a busy machine does not use up."""

import time
from collections.abc import Callable

# The agent has a low priority, and gets a small share of a core while jobs use them all.
BUSY_FACTOR = 6


class Deadline:
    """Passes after `seconds` of CPU time, or after BUSY_FACTOR times as long in any case."""

    def __init__(self, seconds: float, cpu_time: Callable[[], float] = time.process_time) -> None:
        self._seconds, self._cpu_time = seconds, cpu_time
        self._started, self._cpu_at_start = time.monotonic(), cpu_time()

    @property
    def has_passed(self) -> bool:
        elapsed = time.monotonic() - self._started
        return elapsed >= self._seconds and (
            elapsed >= BUSY_FACTOR * self._seconds
            or self._cpu_time() - self._cpu_at_start >= self._seconds
        )
