"""The steps of taking in a report. `AgentService.Report` runs them in order."""

import copy
import math
import time
from collections.abc import Iterable, Mapping

from sqlalchemy import Connection

from gpufleet_compat.diff.snapshots import changed_verdicts
from gpufleet_proto.facts_pb2 import Activity
from gpufleet_proto.images import activity_in, add_environment
from gpufleet_server.alerts import baselines
from gpufleet_server.alerts.snapshot_change import SnapshotChange
from gpufleet_server.ingest.received import Received
from gpufleet_server.security import host_identity
from gpufleet_server.store import environments, hosts, placements, snapshots
from gpufleet_server.store.database import Database
from gpufleet_server.store.hosts import HostRow
from gpufleet_server.verdict_cache.cache import CachedJudgedSnapshot


class MissingEnvironmentsError(Exception):
    """A partial report names environments that it does not carry, and that are not stored."""

    def __init__(self, digests: list[str]) -> None:
        self.digests = digests


class PreparedReport:
    """A report, judged and packed. That is the slow part, and holds no database connection."""

    def __init__(self, database: Database, host: HostRow, received: Received) -> None:
        self.report = report = received.report
        self._start = host.snapshot_id, host.digest
        self.facts = facts = environments.PackedEnvironments()
        with database.autocommit() as connection:
            facts.read(connection, received.digests)
        facts.packed |= {key: received.packed(key) for key in received.carried if key not in facts}
        if missing := [digest for digest in received.digests if digest not in facts]:
            raise MissingEnvironmentsError(missing)
        self.environments = {digest: facts[digest] for digest in received.digests}
        snapshot = copy.deepcopy(report.snapshot)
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
    environments.save(connection, prepared.facts.packed)
    snapshot_id = snapshots.save(connection, host.id, taken_at, prepared.columns)
    placements.record(connection, host.id, report.snapshot, taken_at)
    name = hosts.sanitise(report.snapshot.host.name) or "unnamed"
    if previous:
        label = hosts.label_for(connection, host, name)
    else:
        label = host_identity.label_for_new_host(connection, host, name, report.snapshot.host.os)
    host = hosts.changed(
        connection,
        host,
        last_seen=time.time(),
        goodbye=None,
        name=name,
        label=label,
        sequence=report.sequence,
        digest=report.digest,
        snapshot_id=snapshot_id,
        environment_labels=prepared.labels,
        last_running=last_running(
            host.last_running, activity_in(prepared.after.snapshot), prepared.labels
        ),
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
