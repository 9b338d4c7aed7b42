"""Forgetting what is older than --keep-history.

Whatever its age, these stay: how each host stood at the start of the kept time, the last working
facts of every stack that does not work now, open alerts, and messages that are still to be sent.
"""

import logging
import time
from typing import Any

from sqlalchemy import Column, Connection, Select, Table, delete, exists, func, select

from gpufleet_server.notify.alert_kinds import SILENT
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
_ROWS_AT_ONCE = 500

log = logging.getLogger(__name__)


def seconds_between_prunings(keep_seconds: float) -> float:
    return min(max(keep_seconds / 10, 1), 600)


def prune(database: Database, keep_seconds: float) -> None:
    cutoff = time.time() - keep_seconds
    forgotten = _forget_snapshots(database, cutoff)
    if forgotten:
        _forget_unused_environments(database)
    ended = _forget_alerts(database, cutoff)
    with database.writing() as connection:
        connection.execute(delete(silences).where(silences.c.ends_at < cutoff))
    if forgotten or ended:
        log.info("Forgot old history. Snapshots: %d. Ended alerts: %d.", forgotten, ended)


def _forget_snapshots(database: Database, cutoff: float) -> int:
    """Only a host's latest Snapshot can become the last working one, and that is never chosen
    here, so a report that comes in meanwhile cannot need one that was."""
    later = snapshots.alias()
    has_an_old_successor = exists().where(
        later.c.host_id == snapshots.c.host_id,
        later.c.id > snapshots.c.id,
        later.c.taken_at < cutoff,
    )
    needless = select(snapshots.c.id).where(
        snapshots.c.taken_at < cutoff,
        has_an_old_successor,
        snapshots.c.id.not_in(select(last_working.c.snapshot_id)),
    )
    return _delete(database, snapshots, needless, verdict_changes.c.snapshot_id)


def _forget_unused_environments(database: Database) -> None:
    """A report may be about to use one again. So the long search holds no lock, and what has
    come in since is searched with every writer held off."""
    with database.writing(alone=True) as connection:
        newest = connection.scalar(select(func.max(snapshots.c.id))) or 0
    earlier = select(func.count()).where(snapshots.c.id <= newest)
    with database.read_snapshot() as connection:
        searched = connection.scalar(earlier)
        unused = set(connection.scalars(select(environments.c.digest))) - _used_after(connection, 0)
    while unused:
        batch = {unused.pop() for _ in range(min(len(unused), _ROWS_AT_ONCE))}
        with database.writing(alone=True) as connection:
            # A backup has been restored meanwhile, or another server is at the same work.
            if connection.scalar(earlier) != searched:
                return
            batch -= _used_after(connection, newest)
            connection.execute(delete(environments).where(environments.c.digest.in_(batch)))


def _used_after(connection: Connection, snapshot_id: int) -> set[str]:
    query = select(snapshots.c.environment_digests).where(snapshots.c.id > snapshot_id)
    lists = connection.scalars(query.execution_options(yield_per=_ROWS_AT_ONCE))
    return {digest for digests in lists for digest in digests}


def _forget_alerts(database: Database, cutoff: float) -> int:
    needless = (
        select(alerts.c.id)
        .join(hosts)
        .where(
            alerts.c.ended_at < cutoff,
            alerts.c.id.not_in(select(outbox.c.alert_id).where(outbox.c.sent_at.is_(None))),
            # Without it, a silence that an admin has accepted would be news again.
            (alerts.c.kind != SILENT) | (alerts.c.ended_at < hosts.c.last_seen),
        )
    )
    return _delete(database, alerts, needless, outbox.c.alert_id)


def _delete(database: Database, table: Table, needless: Select[Any], referrer: Column[Any]) -> int:
    """The search holds no lock, so each batch is asked about again once it does."""
    with database.reading() as connection:
        found = connection.scalars(needless.order_by(table.c.id)).all()
    count = 0
    for start in range(0, len(found), _ROWS_AT_ONCE):
        batch = needless.where(table.c.id.in_(found[start : start + _ROWS_AT_ONCE]))
        with database.writing() as connection:
            ids = connection.scalars(batch).all()
            connection.execute(delete(referrer.table).where(referrer.in_(ids)))
            count += connection.execute(delete(table).where(table.c.id.in_(ids))).rowcount
    return count
