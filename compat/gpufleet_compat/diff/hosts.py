"""Why it works on one host and not on another."""

from gpufleet_compat.diff.snapshots import (
    JudgedSnapshot,
    environment_changes,
    host_changes,
    with_was,
)
from gpufleet_compat.model.environment_names import environment_name
from gpufleet_compat.model.status import rank
from gpufleet_proto.facts_pb2 import Snapshot
from gpufleet_proto.verdicts_pb2 import Change, Verdict


def compare_hosts(one: JudgedSnapshot, other: JudgedSnapshot) -> tuple[list[Change], list[Verdict]]:
    """Environments are paired by path, or else by owner and name, or else by name alone."""
    found = host_changes(_by_position(one.snapshot), _by_position(other.snapshot))
    verdicts = []
    unpaired = dict(one.environments)
    for path in [*other.environments, ""]:
        twin = _twin(path, one, other) if path else ""
        unpaired.pop(twin, None)
        found += environment_changes(one, twin, other, path) if path else []
        for verdict in (v for v in other.verdicts if v.environment == path and (twin or not path)):
            theirs = [
                v.status
                for v in one.verdicts
                if (v.environment, v.framework) == (twin, verdict.framework)
            ]
            if theirs and verdict.status not in theirs:
                verdicts.append(with_was(verdict, max(theirs, key=rank)))
    for path in unpaired:
        found += environment_changes(one, path, other, path)
    return found, verdicts


def _twin(path: str, one: JudgedSnapshot, other: JudgedSnapshot) -> str:
    owner = other.environments[path].owner
    namesakes = [
        env
        for env in one.environments.values()
        if environment_name(env.path) == environment_name(path)
    ]
    best = max(namesakes, key=lambda env: (env.path == path, env.owner == owner), default=None)
    return best.path if best else ""


def _by_position(original: Snapshot) -> Snapshot:
    """The same card in another slot is no difference between two hosts."""
    snapshot = Snapshot(
        host=original.host, gpus=original.gpus, driver=original.driver, system=original.system
    )
    for position, gpu in enumerate(snapshot.gpus):
        gpu.pci_address = str(position)
    return snapshot
