"""A clock that nobody sets, and that goes on while the machine sleeps."""

import sys
import time


def uptime() -> float:
    """Return the seconds since boot, including sleep, which Linux's monotonic clock omits."""
    if sys.platform == "linux":
        return time.clock_gettime(time.CLOCK_BOOTTIME)
    return time.monotonic()
