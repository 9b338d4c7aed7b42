"""The current status of the verdicts that an open alert lists."""

from gpufleet_compat.diff.snapshots import key_of
from gpufleet_compat.model.status import rank
from gpufleet_proto.fleet_pb2 import Alert
from gpufleet_server.alerts.snapshot_change import SnapshotChange

ACCEPTED, GONE = "accepted", "gone"


def note_present_state(alert: Alert, change: SnapshotChange) -> None:
    """Set `now` on each verdict that has not been accepted."""
    judged = change.after
    for verdict in alert.verdicts:
        if verdict.now == ACCEPTED or change.leaves_alone(verdict.environment):
            continue
        key = key_of(verdict)
        # In a shortened alert, one verdict stands for those on every GPU.
        on_all_gpus = judged.by_environment.get(verdict.environment, {}).get(verdict.framework)
        successors = (alert.verdicts_left_out and on_all_gpus) or judged.successors(key)
        if successors:
            verdict.now = min((successor.status for successor in successors), key=rank)
        else:
            verdict.now = GONE if judged.is_gone(key) else "unknown"
