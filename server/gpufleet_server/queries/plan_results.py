"""What a plan found for one host."""

from dataclasses import dataclass, field
from typing import NamedTuple

from gpufleet_compat.what_if.stack_plans import Change
from gpufleet_proto.verdicts_pb2 import Verdict
from gpufleet_server.fleet.host import HostView
from gpufleet_server.verdict_cache.stacks import CachedVerdicts, EnvironmentVerdicts


class Target(NamedTuple):
    """A stack to edit. It has no path, so it is told whether the edit names its environment."""

    stack: CachedVerdicts
    is_named: bool


class Effect(NamedTuple):
    """The changes of one outcome to an environment or to a host's driver, in brief."""

    owner: str
    host: HostView
    judged: EnvironmentVerdicts
    target: Target
    changes: tuple[Change, ...]

    @property
    def outcome(self) -> str:
        return self.changes[0].outcome

    def brief_verdicts(self) -> list[Verdict]:
        names = Verdict(environment=self.judged.path or None, owner=self.judged.owner or None)
        # Of serialised fields, the later replace the earlier.
        named = [change.brief + names.SerializeToString() for change in self.changes]
        return self.host.of(self.judged, named)


@dataclass
class HostResult:
    host: HostView
    applies: bool = False
    effects: list[Effect] = field(default_factory=list)
    safe_branches: list[int] = field(default_factory=list)
    # Why the effect on some part of it is not known.
    not_judged: list[str] = field(default_factory=list)
