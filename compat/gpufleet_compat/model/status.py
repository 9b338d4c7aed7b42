"""The statuses and causes that every verdict is made of."""

from collections.abc import Iterable
from typing import Final, Literal

from gpufleet_proto.verdicts_pb2 import Verdict

Status = Literal["broken", "unknown", "cpu-only", "degraded", "ok"]
Cause = Literal[
    "no-gpu",
    "driver-missing",
    "driver-mismatch",
    "driver-too-old",
    "driver-drops-gpu",
    "driver-stuck",
    "gpu-too-old",
    "gpu-too-new",
    "ptx-jit",
    "cuda-missing",
    "cudnn-missing",
    "cudnn-too-old",
    "cudnn-mismatch",
    "cuda-compiler",
    "cpu-build",
    "cpu-instructions",
    "package-conflict",
    "system-library",
    "build-tools",
    "container-runtime",
    "not-stack",
    "hardware-fault",
    "undetermined",
]

WORST_FIRST: Final[tuple[Status, ...]] = ("broken", "unknown", "cpu-only", "degraded", "ok")
WORKING: Final = frozenset({"ok", "degraded"})
FAILING: Final = frozenset({"broken", "cpu-only"})
OUTCOMES: Final = ("break", "heal", "change")
# A plan counts these beside the outcomes.
NOT_JUDGED: Final = "not-judged"
NO_SAFE_DRIVER: Final = "no-safe-driver"


def rank(status: str) -> int:
    """Return a sort key that puts the worst status first."""
    return WORST_FIRST.index(status) if status in WORST_FIRST else WORST_FIRST.index("unknown")


def newly_fails(verdict: Verdict) -> bool:
    """Return True if a changed verdict is broken, or has fallen back from the GPU to the CPU."""
    return verdict.status == "broken" or (verdict.status == "cpu-only" and verdict.was in WORKING)


def _outcome_of(verdict: Verdict) -> str:
    if newly_fails(verdict):
        return "break"
    return "heal" if verdict.status in WORKING and verdict.was not in WORKING else "change"


def grouped_by_outcome(verdicts: Iterable[Verdict]) -> dict[str, list[Verdict]]:
    """Group changed verdicts by outcome, in the order of `OUTCOMES`, omitting empty groups."""
    groups: dict[str, list[Verdict]] = {outcome: [] for outcome in OUTCOMES}
    for verdict in verdicts:
        groups[_outcome_of(verdict)].append(verdict)
    return {outcome: group for outcome, group in groups.items() if group}
