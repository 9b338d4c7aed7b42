"""The driver branches that would break nothing."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gpufleet_compat.catalogue.driver_sweep import branch_positions, position_of
from gpufleet_compat.diff.snapshots import JudgedSnapshot
from gpufleet_compat.host_gpu import host_gpus
from gpufleet_compat.model.status import WORKING, newly_fails
from gpufleet_compat.what_if.driver_outcomes import (
    OtherDrivers,
    Outcome,
    Replayed,
    fails_to_drive,
    naming,
)
from gpufleet_compat.what_if.edits import Edited
from gpufleet_proto.facts_pb2 import Snapshot


@dataclass(frozen=True)
class Trial:
    """The result of trying a branch that runs every GPU and breaks nothing."""

    working_count: int
    # By environment or HOST, why it could not be judged.
    not_judged: dict[str, str]


def try_branches(before: JudgedSnapshot, edited: Edited, module: str = "") -> dict[int, Trial]:
    """Install each branch on top of the other changes. Leave out those that break something."""
    outcomes = OtherDrivers(before, Replayed(edited.snapshot), module).with_new_cdi_specs
    return {
        branch: Trial(
            outcome.working_count, naming(str(branch), outcome.not_judged) | edited.doubts
        )
        for outcome, branches in safe_outcomes(outcomes)
        for branch in branches
    }


def safe_outcomes(outcomes: Sequence[Outcome]) -> Iterator[tuple[Outcome, list[int]]]:
    """Yield each outcome that runs every GPU and breaks nothing, with its branches, if any."""
    ends = [bisect_left(branch_positions(), position_of(one.first)) for one in outcomes]
    for outcome, start, end in zip(outcomes, ends, [*ends[1:], None], strict=True):
        breaks = any(
            newly_fails(verdict) or (verdict.was in WORKING and verdict.status not in WORKING)
            for verdict in outcome.verdicts
        )
        if not (breaks or outcome.driver_fails) and (branches := branch_positions()[start:end]):
            yield outcome, [int(position[0]) for position in branches]


def safe_among(parts: Sequence[dict[int, Trial]], driver_has_failed: bool) -> list[int]:
    """Return the branches that suit every part of a host, such as each of its environments.

    Where the driver itself has failed nothing works now, so the branches that fix most are given.
    """
    working = {
        branch: sum(trials[branch].working_count for trials in parts)
        for branch in parts[0]
        if all(branch in trials for trials in parts)
    }
    enough = max(working.values(), default=0) if driver_has_failed else 0
    return [branch for branch, count in working.items() if count >= enough]


def driver_fails(snapshot: Snapshot) -> bool:
    return fails_to_drive(host_gpus(snapshot))
