"""A host's change from one Snapshot to the next, both judged by today's rules."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field

from gpufleet_compat.diff.snapshots import JudgedSnapshot
from gpufleet_compat.what_if.next_boot import next_boot_risks
from gpufleet_proto.facts_pb2 import Transaction
from gpufleet_proto.verdicts_pb2 import Finding
from gpufleet_server.alerts.judged_report import unit_of
from gpufleet_server.store import snapshots


@dataclass
class SnapshotChange:
    """Make it before the host is locked: it holds all that the alert rules need judged."""

    # As stored and as judged. Both are None at a host's first report.
    previous: snapshots.Stored | None
    before: JudgedSnapshot | None
    after: JudgedSnapshot
    time: float
    transactions: Sequence[Transaction]
    # False when only the rules may have changed, which can end an alert but not raise one.
    is_news: bool = True
    # The images and paths that this change cannot affect, which `before` and `after` leave out.
    untouched: Set[str] = frozenset()
    # By id, the Snapshots in which what now fails last worked.
    baselines: Mapping[int, JudgedSnapshot] = field(default_factory=dict)
    next_boot_risks: list[Finding] = field(init=False)
    puts_next_boot_at_risk: bool = field(init=False)

    def __post_init__(self) -> None:
        self.next_boot_risks = next_boot_risks(self.after.snapshot)
        self.puts_next_boot_at_risk = bool(self.next_boot_risks) and not (
            self.before and next_boot_risks(self.before.snapshot)
        )

    def leaves_alone(self, place: str) -> bool:
        return unit_of(place) in self.untouched

    def as_of(self, snapshot_id: int) -> JudgedSnapshot:
        is_before = snapshot_id == self.before_id
        return self.before if self.before and is_before else self.baselines[snapshot_id]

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
