"""Getting stacks' results: from memory while they are in use, from the database, or by judging."""

import threading
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from weakref import WeakValueDictionary

from sqlalchemy import Connection

from gpufleet_server.runtime.pool import Pool
from gpufleet_server.store import verdicts
from gpufleet_server.store.database import Database, after_commit
from gpufleet_server.store.verdicts import Result
from gpufleet_server.verdict_cache.judging import Facts, judge_stack

# For the keys that have no result anywhere: each one's facts, and whether to make its intervals.
Jobs = Callable[[list[bytes]], Iterable[tuple[Facts, bool]]]


class HeldResult:
    """A result that other threads can use for as long as someone keeps this."""

    __slots__ = ("__weakref__", "being_made", "is_stored", "result")
    result: Result

    def __init__(self, being_made: threading.Event) -> None:
        self.being_made, self.is_stored = being_made, False


class Results:
    """When many hosts of a shared home report at once, each stack is still judged only once."""

    def __init__(self, database: Database, pool: Pool) -> None:
        self._database, self._pool = database, pool
        self._held: WeakValueDictionary[bytes, HeldResult] = WeakValueDictionary()
        self._lock = threading.Lock()

    def get(self, keys: Iterable[bytes], jobs: Jobs) -> dict[bytes, HeldResult]:
        done = threading.Event()
        with self._lock:
            held = {key: self._held.setdefault(key, HeldResult(done)) for key in keys}
        own = {key: one for key, one in held.items() if one.being_made is done}
        try:
            self._fill(own, jobs)
        finally:
            with self._lock:
                for key in _unfilled(own):
                    del self._held[key]
            done.set()
        for event in {one.being_made for one in held.values()}:
            event.wait()
        # The thread that took them on has failed or was cancelled.
        return held | self.get(dropped, jobs) if (dropped := _unfilled(held)) else held

    def _fill(self, own: Mapping[bytes, HeldResult], jobs: Jobs) -> None:
        if not own:
            return
        with self._database.autocommit() as connection:
            stored = verdicts.results(connection, list(own))
        for key, result in stored.items():
            own[key].result, own[key].is_stored = result, True
        if missing := _unfilled(own):
            judged = self._pool.map(judge_stack, jobs(missing))
            for key, fields in zip(missing, judged, strict=True):
                own[key].result = Result(*fields)


def save(connection: Connection, held: Mapping[bytes, HeldResult]) -> None:
    """Store those that are not yet stored, in a `writing` transaction."""
    new = {key: one for key, one in held.items() if not one.is_stored}
    verdicts.save_results(connection, {key: one.result for key, one in new.items()})
    after_commit(connection, partial(_mark_stored, new.values()))


def _mark_stored(held: Iterable[HeldResult]) -> None:
    for one in held:
        one.is_stored = True


def _unfilled(held: Mapping[bytes, HeldResult]) -> list[bytes]:
    return [key for key, one in held.items() if not hasattr(one, "result")]
