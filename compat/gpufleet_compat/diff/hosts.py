"""Compares two hosts, to show why something works on only one."""

from gpufleet_compat.diff.changes import environment_changes, host_changes
from gpufleet_compat.diff.snapshots import JudgedSnapshot, comparable, with_was
from gpufleet_compat.model.environment_names import environment_name
from gpufleet_compat.model.status import rank
from gpufleet_proto.facts_pb2 import Snapshot
from gpufleet_proto.images import place_of
from gpufleet_proto.verdicts_pb2 import Change, Verdict


def compare_hosts(
    left: JudgedSnapshot, right: JudgedSnapshot
) -> tuple[list[Change], list[Verdict]]:
    """Return the facts and the verdicts that differ between two hosts."""
    left, right = comparable(left, right), comparable(right, left)
    changes = host_changes(_by_position(left.snapshot), _by_position(right.snapshot))
    verdicts = []
    unpaired = dict(left.environments)
    for path in [*right.environments, ""]:
        paired = _paired_path(path, left, right) if path else ""
        unpaired.pop(paired, None)
        if path:
            changes += environment_changes(left, paired, right, path)
        if path and not paired:
            continue
        for verdict in (v for v in right.verdicts if v.environment == path):
            theirs = [
                v.status
                for v in left.verdicts
                if (v.environment, v.framework) == (paired, verdict.framework)
            ]
            if theirs and verdict.status not in theirs:
                verdicts.append(with_was(verdict, max(theirs, key=rank)))
    for path in unpaired:
        changes += environment_changes(left, path, right, path)
    return changes, verdicts


def _paired_path(path: str, left: JudgedSnapshot, right: JudgedSnapshot) -> str:
    """Return the path of `left`'s environment of that name, preferring the same path or owner."""
    owner = right.environments[path].owner
    same_name = [
        env
        for env in left.environments.values()
        if environment_name(place_of(env)) == environment_name(path)
    ]
    best = max(same_name, key=lambda env: (place_of(env) == path, env.owner == owner), default=None)
    return place_of(best) if best else ""


def _by_position(original: Snapshot) -> Snapshot:
    """Return the host's facts with its GPUs numbered, so that PCI slots do not differ."""
    snapshot = Snapshot(
        host=original.host, gpus=original.gpus, driver=original.driver, system=original.system
    )
    snapshot.container_runtime.CopyFrom(original.container_runtime)
    for position, gpu in enumerate(snapshot.gpus):
        gpu.pci_address = str(position)
    return snapshot
