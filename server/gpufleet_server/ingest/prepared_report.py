"""From a host's latest Snapshot to a report's. What the two share is read and reduced once."""

from collections.abc import Mapping

from sqlalchemy import bindparam, select

from gpufleet_compat.diff.snapshots import changed_verdicts
from gpufleet_proto.agent_pb2 import ReportRequest
from gpufleet_proto.facts_pb2 import Environment
from gpufleet_server.store import hosts, snapshots
from gpufleet_server.store.database import Database
from gpufleet_server.store.hosts import HostRow
from gpufleet_server.store.tables import last_working
from gpufleet_server.verdict_cache.cache import CachedJudgedSnapshot, HostVerdicts
from gpufleet_server.verdict_cache.host_key import without_environments
from gpufleet_server.verdict_cache.index import IndexEntry, index_of, unpacked

_BASELINE_IDS = (
    select(last_working.c.snapshot_id).where(last_working.c.host_id == bindparam("host")).distinct()
)


class PreparedReport:
    """Making one does all the judging and packing, and holds no connection meanwhile."""

    def __init__(self, database: Database, host: HostRow, report: ReportRequest) -> None:
        snapshot = report.snapshot
        self._start = host.snapshot_id, host.digest
        self.environments = snapshots.by_digest(snapshot)
        if len(self.environments) < len(snapshot.environments):
            # As it will be stored: one that is listed twice counts once.
            snapshot = without_environments(snapshot)
            snapshot.environments.extend(self.environments.values())
        self.previous: snapshots.Stored | None = None
        self.before: CachedJudgedSnapshot | None = None
        spots: dict[str, IndexEntry] = {}
        if host.snapshot_id:
            with database.read_snapshot() as connection:
                self.previous = snapshots.load(connection, host.snapshot_id, self.environments)
            self.before = judged(self.previous)
            digests = self.previous.environment_digests
            spots = dict(zip(digests, self.before.sketch.spots, strict=True))
        self.new_environments = {k: one for k, one in self.environments.items() if k not in spots}
        sketch = index_of(snapshot, [spots.get(key) for key in self.environments])
        self.after = CachedJudgedSnapshot(snapshot, sketch)
        self.after.verdicts  # noqa: B018 - Even for a first report.
        self._baselines = judged_baselines(database, host, self.environments)
        changed = changed_verdicts(self.before, self.after) if self.before else []
        self.changed_verdicts = [verdict.SerializeToString() for verdict in changed]
        self.columns = snapshots.columns_of(report, list(self.environments), sketch.packed())
        self.labels = hosts.environment_labels(host.environment_labels, snapshot.environments)

    def starts_from(self, host: HostRow) -> bool:
        return self._start == (host.snapshot_id, host.digest)


def judged_baselines(
    database: Database, host: HostRow, at_hand: Mapping[str, Environment] | None = None
) -> list[HostVerdicts]:
    """Judge the Snapshots under which the host's failing stacks last worked.

    Alerts compare with those under the write lock. Their verdicts stay cached for as long as the
    result is kept.
    """
    with database.reading() as connection:
        ids = connection.scalars(_BASELINE_IDS, {"host": host.id}).all()
    outlines = []
    for snapshot_id in ids:
        with database.read_snapshot() as connection:
            stored = snapshots.load(connection, snapshot_id, at_hand)
        outlines.append(HostVerdicts(stored.report.snapshot, unpacked(stored.sketch)))
    return outlines


def judged(stored: snapshots.Stored) -> CachedJudgedSnapshot:
    return CachedJudgedSnapshot(stored.report.snapshot, unpacked(stored.sketch))
