"""A host's verdicts, as references to stacks that many hosts share."""

import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple
from weakref import WeakValueDictionary

from gpufleet_compat.diff.snapshots import JudgedSnapshot
from gpufleet_compat.judge.snapshot import in_use_first, judge
from gpufleet_compat.model.environment_names import environment_name
from gpufleet_compat.model.status import rank
from gpufleet_proto.facts_pb2 import Snapshot
from gpufleet_proto.verdicts_pb2 import Verdict
from gpufleet_server.verdict_cache.environment_key import Names, NormalisedEnvironment
from gpufleet_server.verdict_cache.host_key import NormalisedHost, normalise_host
from gpufleet_server.verdict_cache.index import EnvironmentIndex, index_of
from gpufleet_server.verdict_cache.templates import Template


class VerdictSummary(NamedTuple):
    """What lists and metrics need of a verdict."""

    framework: str
    version: str
    cuda_version: str
    cudnn_version: str
    status: str
    cause: str


class CachedVerdicts:
    """One shape on one platform; with no shape, the GPUs and their driver alone.

    Given `gpu_ids`, it holds the verdicts on those GPUs only.
    """

    def __init__(
        self,
        platform: NormalisedHost,
        shape: NormalisedEnvironment | None,
        gpu_ids: frozenset[str] | None = None,
    ) -> None:
        self.platform, self.shape = platform, shape
        verdicts = judge(platform.snapshot(shape))
        # The GPUs to which `judge` gave a verdict of their own.
        self.judged_alone = frozenset(v.gpu_id for v in verdicts if not v.HasField("environment"))
        verdicts = [
            verdict
            for verdict in verdicts
            if verdict.HasField("environment") == bool(shape)
            if gpu_ids is None or verdict.gpu_id in gpu_ids
        ]
        self.templates = list(map(Template, verdicts))
        self.briefs = [_brief(one) for one in verdicts]
        worst: dict[str, VerdictSummary] = {}
        for brief in sorted(self.briefs, key=lambda one: rank(one.status)):
            worst.setdefault(brief.framework, brief)
        # For each framework, the worst over the GPUs.
        self.worst = list(worst.values())


class EnvironmentVerdicts(NamedTuple):
    """A stack in its place on one host. With no path, it is the host's GPUs and driver."""

    stack: CachedVerdicts
    path: str = ""
    owner: str = ""
    last_changed: int | None = None
    names: Names = Names("", "")
    name: str = ""

    def verdicts(self, templates: Sequence[Template] | None = None) -> list[Verdict]:
        """Its own, or others on its shape that are made into verdicts on it."""
        templates = self.stack.templates if templates is None else templates
        verdicts = [one.filled(self.names) for one in templates]
        for verdict in verdicts if self.stack.shape else ():
            verdict.environment_name = self.name
            if self.last_changed is not None:
                verdict.last_changed = self.last_changed
        return verdicts


_Key = tuple[NormalisedHost, NormalisedEnvironment | None, frozenset[str] | None]
_stacks: WeakValueDictionary[_Key, CachedVerdicts] = WeakValueDictionary()
# So that a stack which came with a report is still there when its host's outline is made.
_recent: deque[CachedVerdicts] = deque(maxlen=1000)
_judging = threading.Lock()


def cached_verdicts(
    platform: NormalisedHost,
    shape: NormalisedEnvironment | None,
    gpu_ids: frozenset[str] | None = None,
) -> CachedVerdicts:
    key = platform, shape, gpu_ids
    if stack := _stacks.get(key):
        return stack
    # When many hosts take one upgrade, their reports all want the same new stacks at once.
    with _judging:
        if not (stack := _stacks.get(key)):
            stack = _stacks[key] = CachedVerdicts(*key)
            _recent.append(stack)
    return stack


class HostVerdicts:
    def __init__(self, snapshot: Snapshot, sketch: EnvironmentIndex | None = None) -> None:
        """Given its sketch, the Snapshot need not have its environments."""
        sketch = sketch or index_of(snapshot)
        self.platform = platform = normalise_host(snapshot, sketch.keeps_uuids)
        self.bare = EnvironmentVerdicts(cached_verdicts(platform, None))
        self.environments = [
            EnvironmentVerdicts(
                cached_verdicts(platform, shape),
                path,
                owner,
                changed,
                names,
                environment_name(path),
            )
            for shape, _, names, path, owner, changed in sketch.spots
        ]

    @cached_property
    def judged(self) -> Sequence[EnvironmentVerdicts]:
        """Those with verdicts. As in `judge`, they include failures that no environment shows."""
        with_verdicts = [placed for placed in self.environments if placed.stack.briefs]
        if not with_verdicts:
            return [self.bare]
        failing = frozenset.intersection(*(placed.stack.judged_alone for placed in with_verdicts))
        if failing:
            with_verdicts.append(EnvironmentVerdicts(cached_verdicts(self.platform, None, failing)))
        return with_verdicts


@dataclass(frozen=True)
class CachedJudgedSnapshot(JudgedSnapshot):
    """The same verdicts, less the time that each last ran, which the server keeps itself."""

    known_sketch: EnvironmentIndex | None = None

    @cached_property
    def sketch(self) -> EnvironmentIndex:
        return self.known_sketch or index_of(self.snapshot)

    @cached_property
    def verdicts(self) -> list[Verdict]:
        placed = HostVerdicts(self.snapshot, self.sketch).judged
        verdicts = [verdict for one in placed for verdict in one.verdicts()]
        for verdict in verdicts:
            verdict.host = self.snapshot.host.name
        return in_use_first(verdicts)


def _brief(verdict: Verdict) -> VerdictSummary:
    cause = "" if verdict.status == "ok" else verdict.findings[0].cause
    versions = (verdict.version, verdict.cuda_version, verdict.cudnn_version)
    return VerdictSummary(verdict.framework, *versions, verdict.status, cause)
