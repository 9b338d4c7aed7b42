"""Holds reports back while heartbeats are late, since both need the one GIL.

Heartbeats queue inside gRPC, where they cannot be counted. What is left of each one's deadline
shows how long it has waited.
"""

import time

# What an agent gives each call.
CALL_SECONDS = 20.0
LATE_SECONDS = 0.05
# So that reports are never shut out, even by callers that set a shorter deadline.
MAX_PAUSE_SECONDS = 1.0
# With no heartbeat in this time, none is waiting.
_IDLE_SECONDS = 0.1
# Of each heartbeat in the average, so that one slow host counts for little.
_WEIGHT = 0.05
_POLL_SECONDS = 0.02


class HeartbeatDelay:
    def __init__(self) -> None:
        self._average, self._noted_at = 0.0, 0.0

    def note(self, seconds_left: float) -> None:
        delay = min(max(CALL_SECONDS - seconds_left, 0), 10 * LATE_SECONDS)
        self._average += _WEIGHT * (delay - self._average)
        self._noted_at = time.monotonic()

    def wait_while_late(self) -> None:
        stop_at = time.monotonic() + MAX_PAUSE_SECONDS
        while self._average > LATE_SECONDS and time.monotonic() < min(
            stop_at, self._noted_at + _IDLE_SECONDS
        ):
            time.sleep(_POLL_SECONDS)
