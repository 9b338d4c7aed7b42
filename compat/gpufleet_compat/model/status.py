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
    "not-stack",
    "hardware-fault",
    "undetermined",
]

WORST_FIRST: Final[tuple[Status, ...]] = ("broken", "unknown", "cpu-only", "degraded", "ok")
WORKING: Final = frozenset({"ok", "degraded"})
FAILING: Final = frozenset({"broken", "cpu-only"})
OUTCOMES: Final = ("break", "heal", "change")
# What else a plan counts.
NOT_JUDGED: Final = "not-judged"
NO_SAFE_DRIVER: Final = "no-safe-driver"


def rank(status: str) -> int:
    """A sort key that puts the worst first."""
    return WORST_FIRST.index(status) if status in WORST_FIRST else WORST_FIRST.index("unknown")


def newly_fails(verdict: Verdict) -> bool:
    """Of a verdict with `was`. Falling back to the CPU counts, if it ran on the GPU before."""
    return verdict.status == "broken" or (verdict.status == "cpu-only" and verdict.was in WORKING)


def outcome_of(verdict: Verdict) -> str:
    """What a change does to a verdict with `was`: one of `OUTCOMES`."""
    if newly_fails(verdict):
        return "break"
    return "heal" if verdict.status in WORKING and verdict.was not in WORKING else "change"


def grouped_by_outcome(verdicts: Iterable[Verdict]) -> dict[str, list[Verdict]]:
    """Return verdicts with `was` under each outcome that occurs, in the order of `OUTCOMES`."""
    groups: dict[str, list[Verdict]] = {outcome: [] for outcome in OUTCOMES}
    for verdict in verdicts:
        groups[outcome_of(verdict)].append(verdict)
    return {outcome: group for outcome, group in groups.items() if group}
