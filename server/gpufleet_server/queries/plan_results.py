"""What a plan found for one host."""

from dataclasses import dataclass, field
from typing import NamedTuple

from gpufleet_proto.verdicts_pb2 import Verdict
from gpufleet_server.fleet.host import HostView
from gpufleet_server.verdict_cache.cache import EnvironmentVerdicts


class Effect(NamedTuple):
    """A change's effect on one environment or a host's driver, with verdicts decoded on demand."""

    outcome: str
    owner: str
    host: HostView
    judged: EnvironmentVerdicts
    serialised: list[bytes]

    def verdicts(self) -> list[Verdict]:
        return self.host.of(self.judged, self.serialised)


@dataclass
class HostResult:
    host: HostView
    applies: bool = False
    effects: list[Effect] = field(default_factory=list)
    safe_branches: list[int] = field(default_factory=list)
    # Why the effect on some part of it is not known.
    not_judged: list[str] = field(default_factory=list)
