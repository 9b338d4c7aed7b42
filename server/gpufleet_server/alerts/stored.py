"""Reading stored alerts, a few at a time: one about a shared home is a hundred kilobytes."""

from collections.abc import Collection, Iterator
from functools import partial

from sqlalchemy import ColumnElement, bindparam, or_, select

from gpufleet_proto.fleet_pb2 import Alert
from gpufleet_server.alerts import gpu_fault
from gpufleet_server.notify import silences
from gpufleet_server.notify.alert_kinds import GPU_FAULT
from gpufleet_server.runtime.lazy_list import LazyList
from gpufleet_server.store.database import Database
from gpufleet_server.store.engines import padded
from gpufleet_server.store.tables import alerts

# Its keys are the alerts' ids.
Alerts = LazyList[str, Alert]

_FEW_HOSTS = 100
_BATCH_SIZE = 32
_BODIES = select(*alerts.c["id", "pending", "body"]).where(
    alerts.c.id.in_(bindparam("ids", expanding=True))
)


def listed(
    database: Database,
    ended_since: float | None = None,
    host_ids: Collection[str] | None = None,
    *,
    kind: str = "",
    with_open: bool = True,
) -> Alerts:
    """Return the open alerts and those that ended since `ended_since`, newest first."""
    states: list[ColumnElement[bool]] = [alerts.c.ended_at.is_(None)] if with_open else []
    if ended_since is not None:
        states.append(alerts.c.ended_at >= ended_since)
    query = select(alerts.c.id, alerts.c.host_id).where(or_(*states))
    if kind:
        query = query.where(alerts.c.kind == kind)
    if host_ids is not None and len(host_ids) <= _FEW_HOSTS:
        query = query.where(alerts.c.host_id.in_(list(host_ids)))
    with database.reading() as connection:
        rows = connection.execute(query.order_by(alerts.c.started_at.desc()))
        ids = [key for key, host_id in rows if host_ids is None or host_id in host_ids]
    return with_ids(database, ids)


def with_ids(database: Database, ids: list[str]) -> Alerts:
    return LazyList(ids, partial(_read, database), _BATCH_SIZE)


def _read(database: Database, ids: list[str]) -> Iterator[Alert]:
    with database.reading() as connection:
        in_force = silences.active(connection)
        rows = {row.id: row for row in connection.execute(_BODIES, {"ids": padded(ids)})}
    for row in filter(None, map(rows.get, ids)):
        alert = Alert.FromString(row.body)
        if row.pending and alert.kind == GPU_FAULT:
            gpu_fault.drop_recovered(alert, row.pending)
        if in_force and alert.state == "firing":
            alert.silenced = silences.is_silenced(alert, in_force)
        yield alert
