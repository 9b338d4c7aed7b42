"""A whole Snapshot's verdicts, as for a host's history. What it has to judge is not stored."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from gpufleet_compat.diff.snapshots import JudgedSnapshot, at_rest
from gpufleet_compat.judge.cache_key import NormalisedEnvironment, NormalisedHost
from gpufleet_compat.judge.snapshot import judge_with
from gpufleet_proto.images import every_environment
from gpufleet_proto.verdicts_pb2 import Verdict
from gpufleet_server.verdict_cache import judging
from gpufleet_server.verdict_cache.judging import Facts
from gpufleet_server.verdict_cache.results import HeldResult, Results
from gpufleet_server.verdict_cache.rules_version import key_of


@dataclass(frozen=True)
class CachedJudgedSnapshot(JudgedSnapshot):
    results: Results
    # While these are held, judging the same stacks again needs no database.
    _held: dict[bytes, HeldResult] = field(default_factory=dict, init=False, compare=False)

    @cached_property
    def verdicts(self) -> list[Verdict]:
        snapshot = at_rest(self.snapshot)
        host = NormalisedHost(snapshot)
        bare, serialised = key_of(host.key), host.with_uuids.SerializeToString(deterministic=True)

        def key(environment: NormalisedEnvironment) -> bytes:
            return key_of(bare, environment.key)

        by_key = {key(NormalisedEnvironment(one, host)): one for one in every_environment(snapshot)}

        def jobs(keys: list[bytes]) -> Iterator[tuple[Facts, bool]]:
            return ((Facts(serialised, by_key[key].SerializeToString()), False) for key in keys)

        def verdicts_on(_: NormalisedHost, environment: NormalisedEnvironment) -> Iterator[Verdict]:
            stored = self._held[key(environment)].result.verdicts
            return map(Verdict.FromString, judging.serialised_verdicts(stored))

        self._held.update(self.results.get(by_key, jobs))
        return judge_with(snapshot, verdicts_on)
