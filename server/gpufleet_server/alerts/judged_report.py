"""A stored or new Snapshot with its verdicts, made of only the environments that are wanted."""

import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from gpufleet_compat.diff.snapshots import JudgedSnapshot, at_rest
from gpufleet_compat.judge.cache_key import without_environments
from gpufleet_compat.judge.snapshot import gpus_listed_alone, unlisted_environments
from gpufleet_proto.facts_pb2 import Environment, Snapshot
from gpufleet_proto.images import add_environment, image_in
from gpufleet_proto.verdict_cache_pb2 import StoredHost, StoredStack
from gpufleet_proto.verdicts_pb2 import Verdict
from gpufleet_server.store import snapshots, stack_facts
from gpufleet_server.store.database import Database
from gpufleet_server.store.environments import PackedEnvironments
from gpufleet_server.store.hosts import HostRow
from gpufleet_server.verdict_cache.cache import Judgement, VerdictCache
from gpufleet_server.verdict_cache.judging import serialised_verdicts
from gpufleet_server.verdict_cache.stacks import HostVerdicts


def unit_of(place: str) -> str:
    """Return an environment's image, or else its path. An image's are compared together."""
    return image_in(place) or place


class _ByPlace(Mapping[str, Environment]):
    def __init__(self, digests: Mapping[str, str], facts: PackedEnvironments) -> None:
        self.digests, self._facts = digests, facts

    def __getitem__(self, place: str) -> Environment:
        return self._facts[self.digests[place]]

    def __contains__(self, place: object) -> bool:
        return place in self.digests

    def __iter__(self) -> Iterator[str]:
        return iter(self.digests)

    def __len__(self) -> int:
        return len(self.digests)


@dataclass(frozen=True)
class JudgedReport(JudgedSnapshot):
    """Its `snapshot` has only the host's facts. An environment is parsed when it is looked up."""

    cache: VerdictCache
    facts: PackedEnvironments
    stacks: Sequence[StoredStack]
    on_environments: list[Verdict]
    on_gpus: list[Verdict]

    @cached_property
    def verdicts(self) -> list[Verdict]:
        alone = sorted(gpus_listed_alone(self.on_gpus, self.on_environments))
        verdicts = [*self.on_environments, *(self.on_gpus[index] for index in alone)]
        return sorted(verdicts, key=lambda verdict: (-verdict.last_changed, verdict.environment))

    @cached_property
    def gpu_verdicts(self) -> list[Verdict]:
        return super().gpu_verdicts if unlisted_environments(self.snapshot) else self.on_gpus

    @cached_property
    def environments(self) -> _ByPlace:
        return _ByPlace({stack.path: stack.digest for stack in self.stacks}, self.facts)

    @cached_property
    def whole(self) -> JudgedSnapshot:
        snapshot = without_environments(self.snapshot)
        for stack in self.stacks:
            add_environment(snapshot, self.facts[stack.digest])
        return self.cache.judged(snapshot)

    def has_same_facts(self, other: JudgedSnapshot, path: str) -> bool:
        if not isinstance(other, JudgedReport):
            return super().has_same_facts(other, path)
        return self.environments.digests.get(path, "") == other.environments.digests.get(path)


class ReportJudge:
    """Judges one host's Snapshots, reading each environment at most once. Hold no connection."""

    def __init__(self, database: Database, cache: VerdictCache) -> None:
        self.database, self.cache = database, cache
        self.facts = PackedEnvironments()

    def latest(
        self, host: HostRow, is_wanted: Callable[[str], bool]
    ) -> tuple[snapshots.Stored, JudgedReport]:
        """Return a host's latest Snapshot, judged at the places that are wanted."""
        with self.database.autocommit() as connection:
            stored = snapshots.load_packed(connection, host.snapshot_id)
            earlier = self.cache.stored(connection, host)
        return stored, self.report(stored, self.stacks(stored, earlier), is_wanted)

    def stacks(
        self, stored: snapshots.Stored, earlier: StoredHost | None, skipped: Collection[str] = ()
    ) -> Judgement:
        """Return a stored Snapshot's stacks by today's rules, but for the `skipped` digests."""
        host = stored.report.snapshot
        inside = stack_facts.images_inside(host)
        for digest, environment in inside.items():
            self.facts.packed.setdefault(digest, zlib.compress(environment.SerializeToString()))
        digests = [one for one in (*stored.environment_digests, *inside) if one not in skipped]
        return self.cache.judge(host, digests, self.facts, earlier, with_intervals=False)

    def report(
        self, stored: snapshots.Stored, judgement: Judgement, is_wanted: Callable[[str], bool]
    ) -> JudgedReport:
        """Return the verdicts. A result that the cache has lost is judged again from `stored`."""
        host = stored.report.snapshot
        stacks = [stack for stack in judgement.host.stacks if is_wanted(stack.path)]
        self.read([stack.digest for stack in stacks])
        stopped = self._with_containers_stopped(host, stacks)
        replaced = {stack.digest: stack for stack in stopped.host.stacks}
        wanted = StoredHost(
            bare=judgement.host.bare, stacks=[replaced.get(stack.digest, stack) for stack in stacks]
        )
        entries = HostVerdicts(self.cache, stored.id, wanted).environments
        # Reading through the cache would store what was just judged, in a transaction of its own.
        held = judgement.held
        read = self.cache.serialised([e.stack for e in entries if e.stack.key not in held])
        verdicts = []
        for entry in entries:
            one = held.get(entry.stack.key)
            verdicts += entry.verdicts(
                serialised_verdicts(one.result.verdicts) if one else next(read)
            )
        on_gpus = list(map(Verdict.FromString, judgement.host.on_gpus))
        for verdict in (*verdicts, *on_gpus):
            verdict.host = host.host.name
        return JudgedReport(host, self.cache, self.facts, stacks, verdicts, on_gpus)

    def read(self, digests: Collection[str]) -> None:
        if any(digest not in self.facts for digest in digests):
            with self.database.autocommit() as connection:
                self.facts.read(connection, digests)

    def _with_containers_stopped(self, host: Snapshot, stacks: Sequence[StoredStack]) -> Judgement:
        """Judge at rest the images that are running, as every JudgedSnapshot does."""
        stopped = {}
        for digest in (stack.digest for stack in stacks if image_in(stack.path)):
            running = Snapshot(image_environments=[self.facts[digest]])
            if (resting := at_rest(running)) is not running:
                stopped[digest] = resting.image_environments[0]
        if not stopped:
            return Judgement(StoredHost(), {})
        return self.cache.judge(host, list(stopped), stopped, with_intervals=False)
