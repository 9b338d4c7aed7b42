"""Bounds the reports in flight, so that a burst queues and takes no more memory than a trickle.

A report first waits unread, which costs only gRPC's window for it. Then it waits as bytes, and then
it is parsed, judged and stored. One that would not be done by its deadline is refused as busy, and
its agent, which has it on disk, tries again.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from gpufleet_server.rpc.rate_limits import OverLimitError

# Received, or being received. Each may have 16 MiB.
MAX_IN_MEMORY = 8
# More would be no quicker in one interpreter, and would crowd out heartbeats.
MAX_AT_WORK = 2
# Only one larger report is at work at a time, so the other place stays free for the rest.
LARGE_BYTES = 1 << 20
# An agent gives a call 20 s. A report stops waiting when only this much is left.
UNREAD_UNTIL_SECONDS_LEFT = 15.0
WAITING_UNTIL_SECONDS_LEFT = 12.0


class BusyError(OverLimitError):
    def __init__(self) -> None:
        super().__init__("it is working through other reports. Try again.")


class ReportQueue:
    def __init__(self) -> None:
        self._in_memory = threading.Semaphore(MAX_IN_MEMORY)
        self._at_work = threading.Semaphore(MAX_AT_WORK)
        self._large = threading.Semaphore()
        self._senders: set[int] = set()
        self._lock = threading.Lock()

    @contextmanager
    def turn(
        self, credential_id: int, deadline: float, receive: Callable[[], bytes]
    ) -> Iterator[bytes]:
        """Wait for a turn, and give the report. Raises BusyError if none comes in time."""
        with ExitStack() as held:

            def take(places: threading.Semaphore, seconds_left: float) -> None:
                if not places.acquire(timeout=max(deadline - seconds_left - time.monotonic(), 0)):
                    raise BusyError
                held.callback(places.release)

            # An agent repeats a report that is slow or stuck, which must not take a second place.
            with self._lock:
                if credential_id in self._senders:
                    raise BusyError
                self._senders.add(credential_id)
            held.callback(self._senders.remove, credential_id)
            take(self._in_memory, UNREAD_UNTIL_SECONDS_LEFT)
            report = receive()
            if len(report) > LARGE_BYTES:
                take(self._large, WAITING_UNTIL_SECONDS_LEFT)
            take(self._at_work, WAITING_UNTIL_SECONDS_LEFT)
            yield report
