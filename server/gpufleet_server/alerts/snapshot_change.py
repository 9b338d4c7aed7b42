"""A host's change from one Snapshot to the next, both judged by today's rules."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpufleet_compat.diff.snapshots import JudgedSnapshot
from gpufleet_proto.facts_pb2 import Transaction
from gpufleet_server.store import snapshots


@dataclass(frozen=True)
class SnapshotChange:
    # As stored and as judged. Both are None at a host's first report.
    previous: snapshots.Stored | None
    before: JudgedSnapshot | None
    after: JudgedSnapshot
    time: float
    transactions: Sequence[Transaction]
    # False when only the rules may have changed, which can end an alert but not raise one.
    is_news: bool = True

    @property
    def before_id(self) -> int:
        return self.previous.id if self.previous else 0

    def time_of(self, runs: Sequence[Transaction]) -> int:
        """Return the time of the last of these runs, or else that of the Snapshot.

        An agent that was stopped reports an old run. A workstation's clock can be wrong, so the
        run's time counts only if it lies between the host's last two Snapshots.
        """
        ran_at = max((run.time for run in runs), default=0)
        is_credible = self.previous and int(self.previous.taken_at) <= ran_at <= self.time
        return ran_at if is_credible else int(self.time)
