"""The driver branches that would break nothing."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.diff.snapshots import JudgedSnapshot
from gpufleet_compat.host_gpu import host_gpus
from gpufleet_compat.judge.stack import host_findings
from gpufleet_compat.model.status import WORKING, newly_fails
from gpufleet_compat.what_if.driver_edits import change_driver
from gpufleet_compat.what_if.edits import Edited, differences, not_judged
from gpufleet_proto.facts_pb2 import Snapshot


@dataclass(frozen=True)
class Trial:
    """The result of trying a branch that runs every GPU and breaks nothing."""

    working_count: int
    # By environment or HOST, why it could not be judged.
    not_judged: dict[str, str]


def try_branches(before: JudgedSnapshot, edited: Edited, module: str = "") -> dict[int, Trial]:
    """Install each branch on top of the other changes. Leave out those that break something."""
    trials = {}
    for branch in nvidia.branches(verified_only=True):
        snapshot = Snapshot()
        snapshot.CopyFrom(edited.snapshot)
        # Every upgrade outdates a CDI spec, so that speaks against no branch.
        for spec in snapshot.container_runtime.cdi_specs:
            spec.is_regenerated = True
        change_driver(snapshot, str(branch), module)
        if driver_fails(snapshot):
            continue
        after = JudgedSnapshot(snapshot)
        if not any(
            newly_fails(verdict) or (verdict.was in WORKING and verdict.status not in WORKING)
            for verdict in differences(before, after)
        ):
            working = sum(verdict.status in WORKING for verdict in after.verdicts)
            trials[branch] = Trial(working, not_judged(after) | edited.doubts)
    return trials


def safe_branches(host: Snapshot, parts: Sequence[dict[int, Trial]]) -> list[int]:
    """Return the branches that suit every part of a host, such as each of its environments.

    Where the driver itself has failed nothing works now, so the branches that fix most are given.
    """
    working = {
        branch: sum(trials[branch].working_count for trials in parts)
        for branch in parts[0]
        if all(branch in trials for trials in parts)
    }
    enough = max(working.values(), default=0) if driver_fails(host) else 0
    return [branch for branch, count in working.items() if count >= enough]


def driver_fails(snapshot: Snapshot) -> bool:
    """Return True if the driver cannot run one of the GPUs. A card's own fault does not count."""
    return any(
        finding.cause.startswith("driver-") and finding.cause != "driver-stuck"
        for host_gpu in host_gpus(snapshot)
        for finding in host_findings(host_gpu)
    )
