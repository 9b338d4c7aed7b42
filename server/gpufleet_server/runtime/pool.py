"""Worker processes, for work that would otherwise take the GIL from heartbeats."""

import logging
import multiprocessing
import os
import queue
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain, islice
from logging.handlers import QueueHandler
from typing import TypeVar

from gpufleet_common.work import Cancelled
from gpufleet_server.runtime.pacing import paced

Item = TypeVar("Item")
Result = TypeVar("Result")

# Each takes 40 to 90 MiB.
WORKERS = min(os.cpu_count() or 1, 3)
IDLE_SECONDS = 60
# Fewer items than this take less time than starting the workers.
SMALL_JOB = 32
_CHUNK = 12
# With more small jobs at once than this, a burst has begun. It lasts until there is a pause.
_SMALL_JOBS_AT_ONCE = 2
_PAUSE_SECONDS = 0.5
_NICENESS = 5

log = logging.getLogger(__name__)
# In a worker, what it has logged. It goes to the server with the next result.
_logged: queue.SimpleQueue[logging.LogRecord] | None = None


class Pool:
    """Starts its workers only for a large job, or for several jobs at once."""

    def __init__(self) -> None:
        self._executor: ProcessPoolExecutor | None = None
        self._lock = threading.Lock()
        self._in_this_process = threading.Semaphore(_SMALL_JOBS_AT_ONCE)
        self._jobs, self._last_used, self._is_closed = 0, 0.0, False

    @property
    def is_busy(self) -> bool:
        return self._jobs > 0

    @contextmanager
    def place_in_this_process(self, places: threading.Semaphore) -> Iterator[bool]:
        """Hold one of the places and yield True, unless there is a burst or none is free."""
        is_burst = self.is_busy or time.monotonic() < self._last_used + _PAUSE_SECONDS
        has_place = not is_burst and places.acquire(blocking=False)
        try:
            yield has_place
        finally:
            if has_place:
                places.release()

    def in_worker(self, function: Callable[[Item], Result], item: Item) -> Result:
        (result,) = self._in_workers(function, iter([item]))
        return result

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Yield the results in order. Closing the iterator cancels the rest."""
        if _logged:
            yield from map(function, items)
            return
        rest = iter(items)
        first = list(islice(rest, SMALL_JOB))
        if not first:
            return
        results: list[Result] = []
        if len(first) < SMALL_JOB:
            with self.place_in_this_process(self._in_this_process) as has_place:
                if has_place:
                    results = list(map(function, paced(first)))
        yield from results or paced(self._in_workers(function, chain(first, rest)))

    def stop_if_idle(self) -> None:
        self._stop(time.monotonic() - IDLE_SECONDS)

    def close(self) -> None:
        """Stop the workers. Jobs that still need them raise Cancelled."""
        self._is_closed = True
        self._stop(None)

    def _stop(self, idle_since: float | None) -> None:
        with self._lock:
            if idle_since is not None and (self._jobs or self._last_used > idle_since):
                return
            executor, self._executor = self._executor, None
        if executor:
            executor.shutdown(cancel_futures=True)

    def _in_workers(
        self, function: Callable[[Item], Result], items: Iterator[Item]
    ) -> Iterator[Result]:
        chunks: deque[list[Item]] = deque()
        try:
            yield from self._by_chunk(function, items, chunks)
        except BrokenProcessPool:
            yield from self._by_chunk(function, chain(*chunks, items), deque())

    def _by_chunk(
        self, function: Callable[[Item], Result], items: Iterator[Item], chunks: deque[list[Item]]
    ) -> Iterator[Result]:
        """Yield the results. `chunks` holds the items that were taken and have none yet."""
        # Only a few chunks are queued at a time, so that a long query lets reports through.
        queued: deque[Future[tuple[list[Result], list[logging.LogRecord]]]] = deque()
        with self._workers() as executor:
            try:
                while (chunk := list(islice(items, _CHUNK))) or queued:
                    if chunk:
                        chunks.append(chunk)
                        with _ctrl_c_blocked():
                            queued.append(executor.submit(_apply, function, chunk))
                    if not chunk or len(queued) > 2 * WORKERS:
                        results, records = queued.popleft().result()
                        _log_here(records)
                        yield from results
                        chunks.popleft()
            finally:
                for future in queued:
                    future.cancel()

    @contextmanager
    def _workers(self) -> Iterator[ProcessPoolExecutor]:
        # After a SIGKILL, multiprocessing's helper removes our semaphores, and need not say so.
        os.environ.setdefault("PYTHONWARNINGS", "ignore:resource_tracker")
        with self._lock:
            if self._is_closed:
                raise Cancelled
            # gRPC's threads do not survive a fork.
            executor = self._executor = self._executor or ProcessPoolExecutor(
                WORKERS, multiprocessing.get_context("spawn"), _start_worker
            )
            self._jobs += 1
        try:
            yield executor
        except (CancelledError, RuntimeError) as error:
            with self._lock:
                if self._is_closed:
                    raise Cancelled from None
                if isinstance(error, BrokenProcessPool) and self._executor is executor:
                    log.warning(
                        "A worker was killed, perhaps for lack of memory. Others take over."
                    )
                    self._executor = None
            raise
        finally:
            with self._lock:
                self._jobs, self._last_used = self._jobs - 1, time.monotonic()


@contextmanager
def _ctrl_c_blocked() -> Iterator[None]:
    """A worker that starts meanwhile inherits this, and so prints no traceback as it starts."""
    with ExitStack() as stack:
        if sys.platform != "win32":
            before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, before)
        yield


def _apply(
    function: Callable[[Item], Result], items: Iterable[Item]
) -> tuple[list[Result], list[logging.LogRecord]]:
    assert _logged
    results = list(map(function, items))
    return results, [_logged.get() for _ in range(_logged.qsize())]


def _log_here(records: Iterable[logging.LogRecord]) -> None:
    for record in records:
        if (logger := logging.getLogger(record.name)).isEnabledFor(record.levelno):
            logger.handle(record)


def _start_worker() -> None:
    global _logged
    _logged = queue.SimpleQueue()
    logging.getLogger().addHandler(QueueHandler(_logged))
    logging.getLogger("gpufleet_server").setLevel(logging.INFO)
    # The server stops its workers itself, so signals to its whole process group must not.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with suppress(AttributeError, OSError):
        os.setpgrp()
        os.nice(_NICENESS)
    threading.Thread(target=_exit_with_the_server, daemon=True).start()


def _exit_with_the_server() -> None:
    server = multiprocessing.parent_process()
    assert server
    server.join()
    os._exit(0)
