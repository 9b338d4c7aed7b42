"""A host's change from one Snapshot to the next, both judged by today's rules."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpufleet_compat.diff.snapshots import JudgedSnapshot
from gpufleet_proto.facts_pb2 import Transaction
from gpufleet_server.alerts.host_alerts import HostAlerts
from gpufleet_server.store import snapshots


@dataclass(frozen=True)
class SnapshotChange:
    # None at a host's first report.
    before: JudgedSnapshot | None
    before_id: int
    after: JudgedSnapshot
    time: float
    transactions: Sequence[Transaction]
    # False when only the rules may have changed, which can end an alert but wakes no one.
    is_news: bool = True


def time_of_change(alerts: HostAlerts, change: SnapshotChange, runs: Sequence[Transaction]) -> int:
    """When the last of these runs was, or else when the Snapshot was taken.

    An agent that was stopped reports an old run. A workstation's clock can be wrong, so the run's
    time counts only if it lies between the host's last two Snapshots.
    """
    if not runs or not change.before:
        return int(change.time)
    earlier = snapshots.load_many_without_environments(alerts.connection, [change.before_id])
    ran_at = max(run.time for run in runs)
    is_credible = int(earlier[change.before_id].taken_at) <= ran_at <= change.time
    return ran_at if is_credible else int(change.time)
