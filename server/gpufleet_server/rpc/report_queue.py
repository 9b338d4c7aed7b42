"""Bounds the reports in flight, so that a burst queues and takes no more memory than a trickle.

A report first waits unread, which costs only gRPC's window for it. Then it waits as bytes, and then
it is parsed, judged and stored. One that would not be done by its deadline is refused as busy, and
its agent, which has it on disk, tries again.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import NamedTuple, NoReturn

import grpc

from gpufleet_server.ingest.heartbeats import Heartbeats
from gpufleet_server.rpc.rate_limits import OverLimitError
from gpufleet_server.store.credentials import Caller
from gpufleet_server.store.hosts import HostRow

# Received, or being received. Each may have 16 MiB.
MAX_IN_MEMORY = 8
# Enough to keep the workers busy.
MAX_AT_WORK = 4
# Only one larger report is processed at a time, so the other slots stay free for the rest.
LARGE_BYTES = 1 << 20
# An agent gives a call 20 s. A report stops waiting when only this much is left. They are short,
# since each refusal doubles the agent's pause, and the last alert of a burst waits for that.
UNREAD_UNTIL_SECONDS_LEFT = 6.0
WAITING_UNTIL_SECONDS_LEFT = 4.0
LARGE_UNTIL_SECONDS_LEFT = 12.0
# For a caller that sets a later deadline, or none.
MAX_CALL_SECONDS = 30.0


class Turn(NamedTuple):
    body: bytes
    # Waits for the one slot for large reports. A partial report can be short, and yet much work.
    take_large_slot: Callable[[], None]


class ReportQueue:
    def __init__(self, heartbeats: Heartbeats) -> None:
        self._heartbeats = heartbeats
        self._in_memory = threading.Semaphore(MAX_IN_MEMORY)
        self._at_work = threading.Semaphore(MAX_AT_WORK)
        self._large = threading.Semaphore()
        self._senders: set[int] = set()
        self._lock = threading.Lock()

    @contextmanager
    def turn(
        self, caller: Caller, requests: Iterator[bytes], context: grpc.ServicerContext
    ) -> Iterator[Turn]:
        """Wait for a slot, and yield the report. Raise OverLimitError if none comes in time."""
        deadline = time.monotonic() + min(context.time_remaining(), MAX_CALL_SECONDS)
        with ExitStack() as held, ExitStack() as large, ExitStack() as at_work:

            def take(stack: ExitStack, slots: threading.Semaphore, seconds_left: float) -> None:
                if not slots.acquire(timeout=max(deadline - seconds_left - time.monotonic(), 0)):
                    large.close()
                    held.close()
                    self._refuse(caller.host)
                stack.callback(slots.release)

            @cache
            def take_large_slot() -> None:
                at_work.close()
                take(large, self._large, LARGE_UNTIL_SECONDS_LEFT)
                take(at_work, self._at_work, WAITING_UNTIL_SECONDS_LEFT)

            # An agent repeats a report that is slow or stuck, which must not take a second slot.
            with self._lock:
                if not (is_waiting := caller.id in self._senders):
                    self._senders.add(caller.id)
            if is_waiting:
                self._refuse(caller.host)
            held.callback(self._senders.remove, caller.id)
            take(held, self._in_memory, UNREAD_UNTIL_SECONDS_LEFT)
            report = _receive(requests, context)
            if len(report) > LARGE_BYTES:
                take_large_slot()
            else:
                take(at_work, self._at_work, WAITING_UNTIL_SECONDS_LEFT)
            yield Turn(report, take_large_slot)

    def _refuse(self, host: HostRow) -> NoReturn:
        # An agent sends no heartbeat while its report waits, and must not be called silent.
        self._heartbeats.note_contact(host.id)
        raise OverLimitError("it is working through other reports. Try again.")


def _receive(requests: Iterator[bytes], context: grpc.ServicerContext) -> bytes:
    """Read the report. A sender that stalls is cut off, since it holds a slot in the queue."""
    if context.time_remaining() <= MAX_CALL_SECONDS:
        return next(requests, b"")
    cut_off = threading.Timer(MAX_CALL_SECONDS, context.cancel)
    cut_off.daemon = True
    cut_off.start()
    try:
        return next(requests, b"")
    finally:
        cut_off.cancel()
