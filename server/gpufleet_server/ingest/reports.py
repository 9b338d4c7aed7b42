"""The steps of taking in a report. `AgentService.Report` runs them in order."""

import copy
import math
import time
from collections.abc import Iterable, Mapping

from google.protobuf.message import DecodeError
from sqlalchemy import Connection

from gpufleet_compat.diff.snapshots import changed_verdicts
from gpufleet_proto.agent_pb2 import ReportRequest
from gpufleet_proto.errors import InputError
from gpufleet_proto.facts_pb2 import Activity
from gpufleet_proto.images import activity_in, add_environment, every_environment
from gpufleet_proto.limits import MAX_ENVIRONMENTS, MAX_GPUS, MAX_PAIRS
from gpufleet_server.alerts import baselines
from gpufleet_server.alerts.snapshot_change import SnapshotChange
from gpufleet_server.security import host_identity
from gpufleet_server.store import hosts, placements, snapshots
from gpufleet_server.store.database import Database
from gpufleet_server.store.hosts import HostRow
from gpufleet_server.verdict_cache.cache import CachedJudgedSnapshot

_MAX_DIGEST_BYTES = 64
_MAX_SEQUENCE = 1 << 62


def parse(received: bytes) -> ReportRequest:
    """Parse a report and check it against the limits."""
    try:
        report = ReportRequest.FromString(received)
    except DecodeError:
        raise InputError("That is not a report.") from None
    environments, gpus = len(every_environment(report.snapshot)), len(report.snapshot.gpus)
    if environments > MAX_ENVIRONMENTS or gpus > MAX_GPUS or environments * gpus > MAX_PAIRS:
        raise InputError(
            f"A host may report {MAX_ENVIRONMENTS} environments and {MAX_GPUS} GPUs, and "
            f"{MAX_PAIRS:,} pairs of the two. Narrow the agent with --scan or --exclude."
        )
    if not 0 < report.sequence < _MAX_SEQUENCE or not report.HasField("snapshot"):
        raise InputError("A report needs a Snapshot and a sequence number.")
    if len(report.digest) > _MAX_DIGEST_BYTES:
        raise InputError(f"A digest may have {_MAX_DIGEST_BYTES} bytes.")
    return report


class PreparedReport:
    """A report, judged and packed. That is the slow part, and holds no database connection."""

    def __init__(self, database: Database, host: HostRow, report: ReportRequest) -> None:
        self.report, snapshot = report, report.snapshot
        self._start = host.snapshot_id, host.digest
        self.environments = snapshots.by_digest(snapshot)
        if len(self.environments) < len(every_environment(snapshot)):
            # As it will be stored: one that is listed twice counts once.
            snapshot = copy.deepcopy(snapshot)
            del snapshot.environments[:], snapshot.image_environments[:]
            for environment in self.environments.values():
                add_environment(snapshot, environment)
        self.previous: snapshots.Stored | None = None
        self.before: CachedJudgedSnapshot | None = None
        if host.snapshot_id:
            with database.read_snapshot() as connection:
                self.previous = snapshots.load(connection, host.snapshot_id, self.environments)
            self.before = CachedJudgedSnapshot(self.previous.report.snapshot)
        self.after = CachedJudgedSnapshot(snapshot)
        self.after.verdicts  # noqa: B018 - Even for a first report.
        self._baselines = baselines.judge_ahead(database, host.id, self.environments)
        changed = changed_verdicts(self.before, self.after) if self.before else []
        self.changed_verdicts = [verdict.SerializeToString() for verdict in changed]
        self.columns = snapshots.columns_of(report, list(self.environments))
        self.labels = hosts.environment_labels(host.environment_labels, self.environments.values())

    def starts_from(self, host: HostRow) -> bool:
        return self._start == (host.snapshot_id, host.digest)


def store(
    connection: Connection, host: HostRow, prepared: PreparedReport
) -> tuple[HostRow, SnapshotChange]:
    """Write the report under the host's lock. Return the host's new row, and what changed."""
    report, previous = prepared.report, prepared.previous
    age = report.age_seconds if math.isfinite(report.age_seconds) else 0
    taken_at = max(time.time() - max(age, 0), previous.taken_at if previous else host.enrolled_at)
    snapshots.save_environments(connection, prepared.environments)
    snapshot_id = snapshots.save(connection, host.id, taken_at, prepared.columns)
    placements.record(connection, host.id, report.snapshot, taken_at)
    name = hosts.sanitise(report.snapshot.host.name) or "unnamed"
    if previous:
        label = hosts.label_for(connection, host, name)
    else:
        label = host_identity.label_for_new_host(connection, host, name, report.snapshot.host.os)
    host = hosts.change(
        connection,
        host.id,
        last_seen=time.time(),
        goodbye=None,
        name=name,
        label=label,
        sequence=report.sequence,
        digest=report.digest,
        snapshot_id=snapshot_id,
        environment_labels=prepared.labels,
        last_running=last_running(host.last_running, activity_in(report.snapshot), prepared.labels),
        hardware_id=host.hardware_id or hosts.sanitise(report.origin.hardware_id) or None,
        agent_version=hosts.sanitise(report.origin.agent_version),
    )
    snapshots.save_verdict_changes(connection, snapshot_id, prepared.changed_verdicts)
    return host, SnapshotChange(
        previous, prepared.before, prepared.after, taken_at, report.transactions
    )


def last_running(
    known: Mapping[str, int], activity: Iterable[Activity], paths: Iterable[str]
) -> dict[str, int]:
    """Return when each environment last ran, capped at now: a host's clock may be ahead."""
    times, now = dict(known), int(time.time())
    for use in activity:
        times[use.environment] = max(times.get(use.environment, 0), min(use.last_running, now))
    return {path: times[path] for path in paths if path in times}
