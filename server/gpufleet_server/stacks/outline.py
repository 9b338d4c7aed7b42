"""A host's verdicts, as references to stacks that many hosts share."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple
from weakref import WeakValueDictionary

from gpufleet_compat.changes import Judged
from gpufleet_compat.judge import in_use_first, judge
from gpufleet_compat.naming import environment_name
from gpufleet_compat.vocabulary import rank
from gpufleet_proto.facts_pb2 import Snapshot
from gpufleet_proto.verdicts_pb2 import Verdict
from gpufleet_server.stacks.shapes import Names, Shape, folded, key_of, shape_of
from gpufleet_server.stacks.templates import Template


@dataclass(frozen=True, eq=False)
class Platform:
    """A Snapshot with no environment, and nothing else that no rule reads."""

    facts: bytes

    def snapshot(self, shape: Shape | None = None) -> Snapshot:
        snapshot = Snapshot.FromString(self.facts)
        if shape:
            snapshot.environments.append(shape.environment())
        return snapshot


class Brief(NamedTuple):
    """What lists and metrics need of a verdict."""

    framework: str
    version: str
    cuda_version: str
    cudnn_version: str
    status: str
    cause: str


class Stack:
    """One shape on one platform; with no shape, the GPUs and their driver alone."""

    def __init__(self, platform: Platform, shape: Shape | None) -> None:
        self.platform, self.shape = platform, shape
        verdicts = judge(platform.snapshot(shape))
        verdicts = [one for one in verdicts if one.HasField("environment") == bool(shape)]
        self.templates = list(map(Template, verdicts))
        self.briefs = [_brief(one) for one in verdicts]
        worst: dict[str, Brief] = {}
        for brief in sorted(self.briefs, key=lambda one: rank(one.status)):
            worst.setdefault(brief.framework, brief)
        # For each framework, the worst over the GPUs.
        self.worst = list(worst.values())


class Placed(NamedTuple):
    """A stack in its place on one host. With no path, it is the host's GPUs and driver."""

    stack: Stack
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


_platforms: WeakValueDictionary[bytes, Platform] = WeakValueDictionary()
_stacks: WeakValueDictionary[tuple[Platform, Shape | None], Stack] = WeakValueDictionary()
# So that a stack which came with a report is still there when its host's outline is made.
_recent: deque[Stack] = deque(maxlen=1000)


def stack_of(platform: Platform, shape: Shape | None) -> Stack:
    stack = _stacks.get((platform, shape))
    if stack is None:
        stack = _stacks[platform, shape] = Stack(platform, shape)
        _recent.append(stack)
    return stack


class Outline:
    def __init__(self, snapshot: Snapshot) -> None:
        self.platform = platform = _platform_of(snapshot)
        self.bare = Placed(stack_of(platform, None))
        self.environments: list[Placed] = []
        host_facts = folded(platform.facts)
        for one in snapshot.environments:
            shape, names = shape_of(one, host_facts)
            changed = one.last_changed if one.HasField("last_changed") else None
            stack = stack_of(platform, shape)
            name = environment_name(one.path)
            self.environments.append(Placed(stack, one.path, one.owner, changed, names, name))

    @cached_property
    def judged(self) -> Sequence[Placed]:
        """Those with verdicts. As in `judge`, the bare host has one only if nothing else has."""
        return [one for one in self.environments if one.stack.briefs] or [self.bare]


class JudgedOnce(Judged):
    """The same verdicts, less the time that each last ran, which the server keeps itself."""

    @cached_property
    def verdicts(self) -> list[Verdict]:
        placed = Outline(self.snapshot).judged
        verdicts = [verdict for one in placed for verdict in one.verdicts()]
        for verdict in verdicts:
            verdict.host = self.snapshot.host.name
        return in_use_first(verdicts)


def without_environments(snapshot: Snapshot) -> Snapshot:
    left_out = ("environments", "activity")
    return Snapshot(
        **{f.name: value for f, value in snapshot.ListFields() if f.name not in left_out}
    )


def _platform_of(snapshot: Snapshot) -> Platform:
    bare = without_environments(snapshot)
    bare.ClearField("not_scanned")
    bare.ClearField("next_boot")
    for name in ("name", "disks", "memory_bytes", "cpu_count", "kernel"):
        bare.host.ClearField(name)
    chosen = (
        source.variables.get("CUDA_VISIBLE_DEVICES", "")
        for environment in snapshot.environments
        for source in environment.variable_sources
    )
    if not any("GPU-" in devices for devices in chosen):
        for gpu in bare.gpus:
            if gpu.pci_address:
                gpu.ClearField("uuid")
    facts = bare.SerializeToString(deterministic=True)
    return _platforms.setdefault(key_of(facts), Platform(facts))


def _brief(verdict: Verdict) -> Brief:
    cause = "" if verdict.status == "ok" else verdict.findings[0].cause
    versions = (verdict.version, verdict.cuda_version, verdict.cudnn_version)
    return Brief(verdict.framework, *versions, verdict.status, cause)
