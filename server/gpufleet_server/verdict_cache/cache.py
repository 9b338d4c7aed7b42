"""The verdict cache: judging a host's Snapshot, and reading its stacks later."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import islice
from typing import NamedTuple, TypeVar

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from gpufleet_compat.diff.snapshots import JudgedSnapshot
from gpufleet_compat.judge.cache_key import NormalisedEnvironment, NormalisedHost
from gpufleet_proto.facts_pb2 import Environment, Snapshot
from gpufleet_proto.verdict_cache_pb2 import StoredHost, StoredStack
from gpufleet_server.runtime.pool import Pool
from gpufleet_server.store import stack_facts, verdicts
from gpufleet_server.store.database import Database
from gpufleet_server.store.hosts import HostRow
from gpufleet_server.store.snapshots import Stored
from gpufleet_server.verdict_cache import judging, results
from gpufleet_server.verdict_cache.judged_snapshot import CachedJudgedSnapshot
from gpufleet_server.verdict_cache.judging import Facts
from gpufleet_server.verdict_cache.results import HeldResult, Results
from gpufleet_server.verdict_cache.rules_version import key_of, rules_version
from gpufleet_server.verdict_cache.stacks import CachedVerdicts, stored_stack
from gpufleet_server.verdict_cache.summaries import NOT_YET_JUDGED

T = TypeVar("T")

# How many environments' facts are in memory at a time.
_FACTS_BATCH = 64


class Judgement(NamedTuple):
    """A host's stacks, with the results that may still have to be stored."""

    host: StoredHost
    held: dict[bytes, HeldResult]


class VerdictCache:
    """No method that judges may be called with a connection held."""

    def __init__(self, database: Database) -> None:
        self._database, self.pool = database, Pool()
        self._results = Results(database, self.pool)

    def judge(
        self,
        facts: Snapshot,
        digests: Sequence[str],
        at_hand: Mapping[str, Environment],
        earlier: StoredHost | None = None,
        *,
        with_intervals: bool = True,
    ) -> Judgement:
        """Judge the environments with these digests on a host. Those not at hand are read.

        What `earlier` has on the same host's facts is reused. If those facts have changed, driver
        intervals are made only for new environments, so that no alert waits for the others'.
        """
        host = NormalisedHost(facts)
        serialised = host.with_uuids.SerializeToString(deterministic=True)
        stored = StoredHost(facts_digest=key_of(serialised))
        known = {stack.digest: stack for stack in earlier.stacks} if earlier else {}
        is_same_host = earlier is not None and earlier.facts_digest == stored.facts_digest
        stacks, bare = dict(known) if is_same_host else {}, key_of(host.key)
        held: dict[bytes, HeldResult] = {}
        bare_job = Facts(serialised, None), with_intervals and not earlier
        jobs = {} if is_same_host else {bare: bare_job}
        wanted = [digest for digest in digests if digest not in stacks]
        for batch in batches(wanted, _FACTS_BATCH) if wanted else [[]]:
            for digest, environment in self._environments(batch, at_hand):
                normalised = NormalisedEnvironment(environment, host)
                key = key_of(bare, normalised.key)
                stacks[digest] = stored_stack(key, "", digest, normalised.identity)
                jobs[key] = (
                    Facts(serialised, environment.SerializeToString()),
                    with_intervals and digest not in known,
                )
            held |= self._results.get(jobs, partial(map, jobs.__getitem__))
            jobs = {}
        for digest in wanted:
            stacks[digest].summaries = held[stacks[digest].key].result.summaries
        stored.stacks.extend(stacks[digest] for digest in digests)
        if earlier and is_same_host:
            stored.MergeFrom(StoredHost(bare=earlier.bare, on_gpus=earlier.on_gpus))
        else:
            stored.bare.CopyFrom(StoredStack(key=bare, summaries=held[bare].result.summaries))
            stored.on_gpus.extend(judging.serialised_verdicts(held[bare].result.verdicts))
        return Judgement(stored, held)

    def not_yet_judged(self, snapshot: Stored) -> StoredHost:
        """Return stacks whose summaries are `unknown`. Whoever reads their verdicts judges them."""
        facts = snapshot.report.snapshot
        host, inside = NormalisedHost(facts), stack_facts.images_inside(facts)
        stored = self.judge(facts, [], {}, with_intervals=False).host
        for batch in batches([*snapshot.environment_digests, *inside], _FACTS_BATCH):
            for digest, environment in self._environments(batch, inside):
                normalised = NormalisedEnvironment(environment, host)
                key = key_of(stored.bare.key, normalised.key)
                stored.stacks.append(stored_stack(key, NOT_YET_JUDGED, digest, normalised.identity))
        return stored

    def _environments(
        self, digests: list[str], at_hand: Mapping[str, Environment]
    ) -> Iterator[tuple[str, Environment]]:
        read = {}
        if missing := [digest for digest in digests if digest not in at_hand]:
            with self._database.autocommit() as connection:
                read = stack_facts.of_environments(connection, missing)
        for digest in digests:
            is_read = digest in read
            yield digest, Environment.FromString(read[digest]) if is_read else at_hand[digest]

    def stored(self, connection: Connection, host: HostRow) -> StoredHost | None:
        """Return the stacks of a host's latest Snapshot, perhaps as other rules judged them."""
        found = verdicts.of_hosts(connection, [host.id]).get(host.id)
        return found.host if found and found.snapshot_id == host.snapshot_id else None

    def save(
        self, connection: Connection, host_id: str, snapshot_id: int, judgement: Judgement
    ) -> None:
        results.save(connection, judgement.held)
        row = verdicts.HostResult(snapshot_id, rules_version(), judgement.host)
        verdicts.save_host(connection, host_id, row)

    def judged(self, snapshot: Snapshot) -> JudgedSnapshot:
        """Return what `judge` would say, less `last_running`, which the server adds."""
        return CachedJudgedSnapshot(snapshot, self._results)

    def serialised(self, stacks: Iterable[CachedVerdicts]) -> Iterator[list[bytes]]:
        """Yield each stack's verdicts, which still have placeholders for names."""
        for batch in batches(stacks, verdicts.BATCH_SIZE):
            by_key = {stack.key: stack for stack in batch if stack.in_memory is None}
            held = self._results.get(by_key, partial(self._jobs, by_key))
            if not all(one.is_stored for one in held.values()):
                with suppress(DBAPIError), self._database.writing() as connection:
                    results.save(connection, held)
            for stack in batch:
                stored = held[stack.key].result.verdicts if stack.in_memory is None else b""
                yield judging.serialised_verdicts(stored) if stored else stack.in_memory or []

    def _jobs(
        self, by_key: Mapping[bytes, CachedVerdicts], keys: list[bytes]
    ) -> Iterator[tuple[Facts, bool]]:
        return ((facts, False) for facts in self._facts(by_key[key] for key in keys))

    def driver_intervals(self, stacks: Iterable[CachedVerdicts]) -> Iterator[bytes]:
        """Yield each stack's serialised DriverIntervals. Those that are missing are made now."""
        decompress = cache(zlib.decompress)
        for batch in batches(stacks, verdicts.BATCH_SIZE):
            with self._database.autocommit() as connection:
                found = verdicts.intervals(connection, [stack.key for stack in batch])
            found |= self._new_intervals(stack for stack in batch if stack.key not in found)
            yield from (decompress(found[stack.key]) for stack in batch)

    def make_missing_intervals(self, stacks: Iterable[CachedVerdicts]) -> None:
        for batch in batches(stacks, verdicts.BATCH_SIZE):
            with self._database.autocommit() as connection:
                found = verdicts.keys_with_intervals(connection, [stack.key for stack in batch])
            self._new_intervals(stack for stack in batch if stack.key not in found)

    def _new_intervals(self, stacks: Iterable[CachedVerdicts]) -> dict[bytes, bytes]:
        if not (by_key := {stack.key: stack for stack in stacks}):
            return {}
        made = dict(zip(by_key, self.map(judging.intervals_of, by_key.values()), strict=True))
        # An answer does not depend on room on the disk.
        with suppress(DBAPIError), self._database.writing() as connection:
            verdicts.save_intervals(connection, made)
        return made

    def map(
        self,
        function: Callable[..., T],
        stacks: Iterable[CachedVerdicts],
        *others: Iterable[object],
    ) -> Iterator[T]:
        """Yield `function` of each stack's normalised Snapshot and its item of each of `others`.

        It may run in another process.
        """
        arguments = zip(self._facts(stacks), *others, strict=False)
        return self.pool.map(partial(judging.call_on_snapshot, function), arguments)

    def snapshot(self, stack: CachedVerdicts) -> Snapshot:
        return judging.snapshot_of(next(self._facts([stack])))

    def _facts(self, stacks: Iterable[CachedVerdicts]) -> Iterator[Facts]:
        for batch in batches(stacks, _FACTS_BATCH):
            places = [(stack.snapshot_id, stack.digest) for stack in batch]
            with self._database.autocommit() as connection:
                found = stack_facts.of_stacks(connection, places)
            yield from map(Facts._make, found)

    def forget_unused(self) -> None:
        """Delete the results that no host has. One that a report has just reused is made again."""
        with self._database.read_snapshot() as connection:
            unused = verdicts.unused_keys(connection)
        for batch in batches(unused, verdicts.BATCH_SIZE):
            with self._database.writing() as connection:
                verdicts.forget(connection, batch)


def batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    rest = iter(items)
    return iter(lambda: list(islice(rest, size)), [])
