"""A host's verdicts, as references to cache entries that many hosts share."""

import hashlib
import threading
import zlib
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple
from weakref import WeakValueDictionary

from gpufleet_compat.addon import addon_of
from gpufleet_compat.diff.snapshots import JudgedSnapshot, at_rest
from gpufleet_compat.judge.cache_key import Identity, NormalisedEnvironment, NormalisedHost
from gpufleet_compat.judge.snapshot import (
    gpus_listed_alone,
    judge_environment,
    judge_host,
    judge_with,
)
from gpufleet_compat.model.status import rank
from gpufleet_proto.facts_pb2 import Environment, Snapshot
from gpufleet_proto.images import add_environment, every_environment
from gpufleet_proto.verdicts_pb2 import Finding, Verdict


class VerdictSummary(NamedTuple):
    """What lists, filters and metrics need of a verdict."""

    framework: str
    version: str
    cuda_version: str
    cudnn_version: str
    gpu: str
    compute_capability: str
    status: str
    cause: str
    summary: str


class AddonFault(NamedTuple):
    """The worst finding on an add-on, over the GPUs."""

    framework: str
    distribution: str
    status: str
    cause: str


@dataclass(frozen=True, eq=False)
class _SharedEnvironment:
    """The one copy of a normalised environment's facts, compressed."""

    compressed: bytes

    def facts(self) -> Environment:
        return Environment.FromString(zlib.decompress(self.compressed))


class CachedVerdicts:
    """The verdicts on one normalised environment on one normalised host.

    With no environment they are on the GPUs alone: all of them, or those with the indexes `gpus`.
    """

    def __init__(
        self, host_key: bytes, environment: _SharedEnvironment | None, gpus: frozenset[int] | None
    ) -> None:
        self.host_key, self._environment = host_key, environment
        host = Snapshot.FromString(host_key)
        on_gpus = judge_host(host)
        if environment:
            verdicts = judge_environment(host, environment.facts())
        else:
            verdicts = [v for index, v in enumerate(on_gpus) if gpus is None or index in gpus]
        self.gpus_listed_alone = gpus_listed_alone(on_gpus, verdicts if environment else [])
        # Bytes take far less memory than messages.
        self.serialised = [verdict.SerializeToString() for verdict in verdicts]
        # One for each framework and model of GPU, or more where such GPUs fare differently.
        self.summaries = list(dict.fromkeys(map(_summary, verdicts)))
        worst: dict[str, VerdictSummary] = {}
        for summary in sorted(self.summaries, key=lambda summary: rank(summary.status)):
            worst.setdefault(summary.framework, summary)
        # For each framework, the worst over the GPUs.
        self.worst = list(worst.values())
        self.addon_faults = _addon_faults(verdicts)

    def snapshot(self) -> Snapshot:
        """Return the facts that were judged."""
        snapshot = Snapshot.FromString(self.host_key)
        if self._environment:
            add_environment(snapshot, self._environment.facts())
        return snapshot


class EnvironmentVerdicts(NamedTuple):
    """A cache entry bound to one environment or, with no path, to the host's GPUs and driver."""

    stack: CachedVerdicts
    identity: Identity = Identity()

    @property
    def path(self) -> str:
        return self.identity.path

    @property
    def owner(self) -> str:
        return self.identity.owner

    def verdicts(self, serialised: Sequence[bytes] | None = None) -> list[Verdict]:
        """Return the cached verdicts, or else the given ones, with this environment's names."""
        chosen = self.stack.serialised if serialised is None else serialised
        return [self.identity.restore(Verdict.FromString(verdict)) for verdict in chosen]


class HostVerdicts:
    """The cache entries that make up what `judge` would say of a Snapshot."""

    def __init__(self, snapshot: Snapshot) -> None:
        host = NormalisedHost(snapshot)
        self.bare = EnvironmentVerdicts(_cached(host.key))
        # Reuse the cache's copy of the key, which other hosts share.
        host_key = self.bare.stack.host_key
        normalised = (NormalisedEnvironment(facts, host) for facts in every_environment(snapshot))
        self.environments = [
            EnvironmentVerdicts(_cached(host_key, _shared(environment)), environment.identity)
            for environment in normalised
        ]
        # The environments that have verdicts, and then the GPUs that get a verdict of their own.
        self.listed = [judged for judged in self.environments if judged.stack.summaries]
        if not self.listed:
            self.listed.append(self.bare)
        elif gpus := frozenset.intersection(*(j.stack.gpus_listed_alone for j in self.listed)):
            self.listed.append(EnvironmentVerdicts(_cached(host_key, None, gpus)))


@dataclass(frozen=True)
class CachedJudgedSnapshot(JudgedSnapshot):
    """A JudgedSnapshot that uses the cache. It omits `last_running`, which the server adds."""

    @cached_property
    def verdicts(self) -> list[Verdict]:
        return judge_with(at_rest(self.snapshot), _cached_verdicts)


# An entry lasts as long as some host has it.
_environments: WeakValueDictionary[bytes, _SharedEnvironment] = WeakValueDictionary()
_stacks: WeakValueDictionary[tuple[object, ...], CachedVerdicts] = WeakValueDictionary()
# Keeps an entry made for a report alive until the fleet reads that host.
_recent: deque[CachedVerdicts] = deque(maxlen=1000)
_judging = threading.Lock()


def _cached(
    host_key: bytes,
    environment: _SharedEnvironment | None = None,
    gpus: frozenset[int] | None = None,
) -> CachedVerdicts:
    key = host_key, environment, gpus
    if stack := _stacks.get(key):
        return stack
    # When many hosts take one upgrade, their reports all want the same new stacks at once.
    with _judging:
        if not (stack := _stacks.get(key)):
            stack = _stacks[key] = CachedVerdicts(*key)
            _recent.append(stack)
    return stack


def _shared(environment: NormalisedEnvironment) -> _SharedEnvironment:
    if not (shared := _environments.get(key := hashlib.sha256(environment.key).digest())):
        # Other keys may stand for the same facts.
        facts = environment.facts.SerializeToString(deterministic=True)
        new = _SharedEnvironment(zlib.compress(facts, 1))
        shared = _environments[key] = _environments.setdefault(hashlib.sha256(facts).digest(), new)
    return shared


def _cached_verdicts(host: NormalisedHost, environment: NormalisedEnvironment) -> list[Verdict]:
    stack = _cached(_cached(host.key).host_key, _shared(environment))
    return list(map(Verdict.FromString, stack.serialised))


def _addon_faults(verdicts: Sequence[Verdict]) -> tuple[AddonFault, ...]:
    faults = [
        AddonFault(verdict.framework, finding.distribution, finding.status, finding.cause)
        for verdict in verdicts
        for finding in verdict.findings
        if addon_of(finding, verdict) and finding.status not in ("ok", "cpu-only")
    ]
    faults.sort(key=lambda fault: rank(fault.status))
    return tuple({fault[:2]: fault for fault in reversed(faults)}.values())


def _summary(verdict: Verdict) -> VerdictSummary:
    worst = Finding() if verdict.status == "ok" else verdict.findings[0]
    return VerdictSummary(
        verdict.framework,
        verdict.version,
        verdict.cuda_version,
        verdict.cudnn_version,
        verdict.gpu,
        verdict.compute_capability,
        verdict.status,
        worst.cause,
        worst.summary,
    )
