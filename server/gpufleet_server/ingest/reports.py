"""Taking in a report: the Snapshot, its verdict changes and its alerts commit together."""

import math
import time
from collections.abc import Iterable, Mapping

from sqlalchemy import Connection

from gpufleet_proto.agent_pb2 import ReportReply, ReportRequest
from gpufleet_proto.errors import InputError
from gpufleet_proto.facts_pb2 import Activity
from gpufleet_proto.limits import MAX_ENVIRONMENTS, MAX_GPUS, MAX_PAIRS
from gpufleet_server.alerts import REVIEWS, agent_silent
from gpufleet_server.alerts.host_alerts import AlertContext, HostAlerts
from gpufleet_server.alerts.snapshot_change import SnapshotChange
from gpufleet_server.ingest.prepared_report import PreparedReport, judged
from gpufleet_server.security import host_identity
from gpufleet_server.store import hosts, snapshots
from gpufleet_server.store.database import Database
from gpufleet_server.store.hosts import HostRow

_MAX_DIGEST_BYTES = 64
_MAX_SEQUENCE = 1 << 62


def ingest(
    database: Database, alert_context: AlertContext, host_id: str, report: ReportRequest
) -> ReportReply:
    """Store a report that is within `check_limits`. It is judged before the lock is taken."""
    with database.autocommit() as connection:
        host = hosts.by_id(connection, host_id)
    while True:
        step = PreparedReport(database, host, report) if report.sequence > host.sequence else None
        with database.writing() as connection:
            host = hosts.locked(connection, host_id)
            if host.retired_at:
                # It was retired while this waited. Its agent's next call is refused.
                return ReportReply(sequence=host.sequence, digest=host.digest)
            if report.sequence <= host.sequence:
                hosts.change(connection, host_id, last_seen=time.time(), goodbye=None)
                agent_silent.heard_from(alert_context.of(connection, host))
                return ReportReply(sequence=host.sequence, digest=host.digest)
            # Otherwise another server or a restore has changed the host, and it is judged again.
            if step and step.starts_from(host):
                _store(connection, alert_context, host, report, step)
                return ReportReply(sequence=report.sequence, digest=report.digest)


def check_limits(report: ReportRequest) -> None:
    environments, gpus = len(report.snapshot.environments), len(report.snapshot.gpus)
    if environments > MAX_ENVIRONMENTS or gpus > MAX_GPUS or environments * gpus > MAX_PAIRS:
        raise InputError(
            f"A host may report {MAX_ENVIRONMENTS} environments and {MAX_GPUS} GPUs, and "
            f"{MAX_PAIRS:,} pairs of the two. Narrow the agent with --scan or --exclude."
        )
    if not 0 < report.sequence < _MAX_SEQUENCE or not report.HasField("snapshot"):
        raise InputError("A report needs a Snapshot and a sequence number.")
    if len(report.digest) > _MAX_DIGEST_BYTES:
        raise InputError(f"A digest may have {_MAX_DIGEST_BYTES} bytes.")


def _store(
    connection: Connection,
    alert_context: AlertContext,
    host: HostRow,
    report: ReportRequest,
    step: PreparedReport,
) -> None:
    previous, after = step.previous, step.after
    age = report.age_seconds if math.isfinite(report.age_seconds) else 0
    taken_at = max(time.time() - max(age, 0), previous.taken_at if previous else host.enrolled_at)
    snapshots.save_environments(connection, step.new_environments)
    snapshot_id = snapshots.save(connection, host.id, taken_at, step.columns)
    name = hosts.storable(report.snapshot.host.name) or "unnamed"
    if previous:
        label = hosts.label_for(connection, host, name)
    else:
        label = host_identity.label_of_newcomer(connection, host, name, report.snapshot.host.os)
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
        environment_labels=step.labels,
        last_running=last_running(host.last_running, report.snapshot.activity, step.labels),
        hardware_id=host.hardware_id or hosts.storable(report.origin.hardware_id) or None,
        agent_version=hosts.storable(report.origin.agent_version),
    )
    snapshots.save_verdict_changes(connection, snapshot_id, step.changed_verdicts)
    transition = SnapshotChange(
        step.before, previous.id if previous else 0, after, taken_at, report.transactions
    )
    ledger = alert_context.of(connection, host)
    agent_silent.heard_from(ledger)
    _review(ledger, transition)


def review_again(database: Database, alert_context: AlertContext, host_id: str) -> None:
    """After an upgrade of the server, its rules may find mended what the old ones did not."""
    with database.read_snapshot() as connection:
        host = hosts.by_id(connection, host_id)
        stored = snapshots.load(connection, host.snapshot_id)
    same = judged(stored)
    same.verdicts  # noqa: B018 - Judged before the lock is taken.
    with database.writing() as connection:
        host = hosts.locked(connection, host_id)
        # A newer report has had its own review.
        if host.snapshot_id == stored.id:
            transition = SnapshotChange(same, stored.id, same, stored.taken_at, [], is_news=False)
            _review(alert_context.of(connection, host), transition)


def _review(ledger: HostAlerts, transition: SnapshotChange) -> None:
    for review in REVIEWS:
        review(ledger, transition)


def last_running(
    known: Mapping[str, int], activity: Iterable[Activity], paths: Iterable[str]
) -> dict[str, int]:
    """A workstation's clock may be ahead, which would keep its environments first for ever."""
    times = dict(known)
    for one in activity:
        times[one.environment] = max(
            times.get(one.environment, 0), min(one.last_running, int(time.time()))
        )
    return {path: times[path] for path in paths if path in times}
