"""Heartbeats and heavier work take turns with the interpreter.

Python's own turns are not enough. A call gives up the interpreter a dozen times, and a report ten
times as often. Behind a thread that computes, heartbeats then pile up; and among many that do not,
most of the time goes on switching. So each kind of work runs in stretches.
"""

import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")

QUERY_SECONDS = 0.03
REPORTS_SECONDS = 0.4
MAX_WAIT_SECONDS = 3.0
# With no heartbeat in this time, none is waiting.
_LULL_SECONDS = 0.002

# For the whole process, as the interpreter is.
_last_heartbeat = 0.0


def paced(items: Iterable[T]) -> Iterator[T]:
    """For a loop over the fleet."""
    turn_ends = time.monotonic() + QUERY_SECONDS
    for item in items:
        yield item
        if time.monotonic() > turn_ends:
            _give_way(QUERY_SECONDS)
            turn_ends = time.monotonic() + QUERY_SECONDS


class Turns:
    """Reports go one at a time. While more wait, heartbeats are held, and let through in lots.
    Every wait is short, so a report that is stuck, or very large, stops nothing."""

    def __init__(self) -> None:
        self._reporting = threading.Lock()
        self._waiting: set[int] = set()
        self._open = threading.Event()
        self._open.set()
        self._opens_at = 0.0

    def heartbeat(self) -> None:
        global _last_heartbeat
        if not self._open.is_set() and not self._open.wait(2 * REPORTS_SECONDS):
            self._open.set()
        _last_heartbeat = time.monotonic()

    @contextmanager
    def report(self) -> Iterator[None]:
        self._waiting.add(threading.get_ident())
        has_turn = self._reporting.acquire(timeout=MAX_WAIT_SECONDS)
        self._waiting.discard(threading.get_ident())
        if has_turn and self._waiting and self._open.is_set():
            self._opens_at = time.monotonic() + REPORTS_SECONDS
            self._open.clear()
        try:
            yield
        finally:
            is_due = not self._waiting or time.monotonic() > self._opens_at
            if is_due and not self._open.is_set():
                self._open.set()
                _give_way(REPORTS_SECONDS)
            if has_turn:
                self._reporting.release()


def _give_way(at_most: float) -> None:
    pause_ends = time.monotonic() + at_most
    while (began := time.monotonic()) < pause_ends:
        time.sleep(_LULL_SECONDS)
        if _last_heartbeat < began:
            return
