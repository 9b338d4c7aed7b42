"""Limits on each credential's use of the server, so that none can starve the rest."""

import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from gpufleet_server.store.credentials import Caller

THREADS = 32
# Queries and enrolments together, so that threads are always left for agents.
MAX_OTHERS_AT_ONCE = 16
# In addition to THREADS: as many as report_queue.py lets hold a report, and a few to refuse the
# rest. More would take the GIL from heartbeats when hundreds have to be refused at once.
REPORT_THREADS = 12


@dataclass(frozen=True)
class Allowance:
    per_second: float
    burst: float
    at_once: int
    # What a second of the processor's time counts as, in calls.
    calls_per_cpu_second: float = 0


ALLOWANCES = {
    "agent": Allowance(10, 1000, at_once=2, calls_per_cpu_second=100),
    "join": Allowance(200, 20_000, at_once=MAX_OTHERS_AT_ONCE),
    "viewer": Allowance(50, 1000, at_once=8),
    "admin": Allowance(50, 1000, at_once=8),
}


class OverLimitError(Exception):
    pass


class Limits:
    def __init__(self) -> None:
        # For each credential, when its bucket will be full again.
        self._full_at: dict[int, float] = {}
        self._running: Counter[int] = Counter()
        self._others = 0
        self._lock = threading.Lock()

    @contextmanager
    def within(self, caller: Caller) -> Iterator[None]:
        allowance, is_other = ALLOWANCES[caller.role], caller.role != "agent"
        with self._lock:
            owed = self._full_at.get(caller.id, 0) - time.monotonic()
            if (wait := owed - allowance.burst / allowance.per_second) > 0:
                raise OverLimitError(
                    f"this token is over its limit of {allowance.per_second:g} calls a second. "
                    f"Try again in {wait + 1:.0f} s."
                )
            if self._running[caller.id] >= allowance.at_once:
                raise OverLimitError(
                    f"this token may make {allowance.at_once} calls at once. Try again."
                )
            if is_other and self._others >= MAX_OTHERS_AT_ONCE:
                raise OverLimitError(f"it is answering {self._others} calls already. Try again.")
            self._running[caller.id] += 1
            self._others += is_other
        started = time.thread_time()
        try:
            yield
        finally:
            calls = 1 + max(time.thread_time() - started, 0) * allowance.calls_per_cpu_second
            with self._lock:
                self._running[caller.id] -= 1
                self._others -= is_other
                owed_until = max(self._full_at.get(caller.id, 0), time.monotonic())
                self._full_at[caller.id] = owed_until + calls / allowance.per_second
