"""Deleting what is older than --keep-history.

Whatever its age, these stay: each host's state at the cutoff, the last working facts
of every stack that does not work now, open alerts, and messages that are still to be sent.
GPU-hours stay for at least two years.
"""

import logging
import time
from typing import Any

from sqlalchemy import Column, Connection, Select, Table, delete, exists, func, select

from gpufleet_server.notify.alert_kinds import SILENT
from gpufleet_server.store import usage_sums
from gpufleet_server.store.database import Database
from gpufleet_server.store.tables import (
    alerts,
    environments,
    hosts,
    last_working,
    outbox,
    silences,
    snapshots,
    verdict_changes,
)

# Reports wait while a batch is deleted, so batches are small.
_BATCH_SIZE = 500

log = logging.getLogger(__name__)


def seconds_between_prunings(keep_seconds: float) -> float:
    return min(max(keep_seconds / 10, 1), 600)


def prune(database: Database, keep_seconds: float) -> None:
    cutoff = time.time() - keep_seconds
    deleted = _prune_snapshots(database, cutoff)
    if deleted:
        _prune_environments(database)
    ended = _prune_alerts(database, cutoff)
    usage_sums.prune(database, time.time(), keep_seconds)
    with database.writing() as connection:
        connection.execute(delete(silences).where(silences.c.ends_at < cutoff))
    if deleted or ended:
        log.info("Forgot old history. Snapshots: %d. Ended alerts: %d.", deleted, ended)


def _prune_snapshots(database: Database, cutoff: float) -> int:
    # A concurrent report cannot need a deleted Snapshot: only a host's latest can become the last
    # working one, and the latest is never deleted.
    later = snapshots.alias()
    has_an_old_successor = exists().where(
        later.c.host_id == snapshots.c.host_id,
        later.c.id > snapshots.c.id,
        later.c.taken_at < cutoff,
    )
    expired = select(snapshots.c.id).where(
        snapshots.c.taken_at < cutoff,
        has_an_old_successor,
        snapshots.c.id.not_in(select(last_working.c.snapshot_id)),
    )
    return _delete(database, snapshots, expired, verdict_changes.c.snapshot_id)


def _prune_environments(database: Database) -> None:
    # A concurrent report may reuse an environment. The long search holds no lock, so Snapshots
    # stored since then are searched again with every writer blocked.
    with database.writing(alone=True) as connection:
        newest = connection.scalar(select(func.max(snapshots.c.id))) or 0
    earlier = select(func.count()).where(snapshots.c.id <= newest)
    with database.read_snapshot() as connection:
        searched = connection.scalar(earlier)
        unused = set(connection.scalars(select(environments.c.digest))) - _used_after(connection, 0)
    while unused:
        batch = {unused.pop() for _ in range(min(len(unused), _BATCH_SIZE))}
        with database.writing(alone=True) as connection:
            # A backup has been restored meanwhile, or another server is pruning too.
            if connection.scalar(earlier) != searched:
                return
            batch -= _used_after(connection, newest)
            connection.execute(delete(environments).where(environments.c.digest.in_(batch)))


def _used_after(connection: Connection, snapshot_id: int) -> set[str]:
    query = select(snapshots.c.environment_digests).where(snapshots.c.id > snapshot_id)
    lists = connection.scalars(query.execution_options(yield_per=_BATCH_SIZE))
    return {digest for digests in lists for digest in digests}


def _prune_alerts(database: Database, cutoff: float) -> int:
    expired = (
        select(alerts.c.id)
        .join(hosts)
        .where(
            alerts.c.ended_at < cutoff,
            alerts.c.id.not_in(select(outbox.c.alert_id).where(outbox.c.sent_at.is_(None))),
            # Otherwise an accepted alert on a host that is still silent would be raised again.
            (alerts.c.kind != SILENT) | (alerts.c.ended_at < hosts.c.last_seen),
        )
    )
    return _delete(database, alerts, expired, outbox.c.alert_id)


def _delete(database: Database, table: Table, expired: Select[Any], referrer: Column[Any]) -> int:
    """Delete rows and their referrers. The search holds no lock, so each batch is rechecked."""
    with database.reading() as connection:
        candidates = connection.scalars(expired.order_by(table.c.id)).all()
    count = 0
    for start in range(0, len(candidates), _BATCH_SIZE):
        batch = expired.where(table.c.id.in_(candidates[start : start + _BATCH_SIZE]))
        with database.writing() as connection:
            ids = connection.scalars(batch).all()
            connection.execute(delete(referrer.table).where(referrer.in_(ids)))
            count += connection.execute(delete(table).where(table.c.id.in_(ids))).rowcount
    return count
