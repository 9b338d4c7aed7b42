"""Listing alerts, and accepting one."""

from collections.abc import Collection

from sqlalchemy import Connection, or_, select

from gpufleet_proto.errors import InputError
from gpufleet_proto.fleet_pb2 import AcceptAlertRequest, Alert
from gpufleet_server.alerts import silences, upgrade
from gpufleet_server.alerts.kinds import UPGRADE
from gpufleet_server.alerts.ledger import Ledgers
from gpufleet_server.store import hosts
from gpufleet_server.store.tables import alerts

_FEW_HOSTS = 100


def listed(
    connection: Connection,
    ended_since: float | None = None,
    host_ids: Collection[str] | None = None,
) -> list[Alert]:
    """Newest first: those that are open, and those that ended since then."""
    wanted = [
        alerts.c.ended_at.is_(None),
        *([] if ended_since is None else [alerts.c.ended_at >= ended_since]),
    ]
    query = select(alerts.c.host_id, alerts.c.body).where(or_(*wanted))
    if host_ids is not None and len(host_ids) <= _FEW_HOSTS:
        query = query.where(alerts.c.host_id.in_(list(host_ids)))
    rows = connection.execute(query.order_by(alerts.c.started_at.desc())).all()
    found = [Alert.FromString(r.body) for r in rows if host_ids is None or r.host_id in host_ids]
    in_force = silences.active(connection)
    for alert in found if in_force else ():
        alert.silenced = alert.state == "firing" and silences.is_silenced(alert, in_force)
    return found


def open_kinds(connection: Connection) -> dict[tuple[str, str], bool]:
    """By host and kind, whether every open alert is silenced. Only silences need their bodies."""
    if not silences.active(connection):
        query = select(alerts.c.host_id, alerts.c.kind).where(alerts.c.ended_at.is_(None))
        return dict.fromkeys(connection.execute(query), False)
    silenced: dict[tuple[str, str], bool] = {}
    for alert in listed(connection):
        key = alert.host_id, alert.kind
        silenced[key] = silenced.get(key, True) and alert.silenced
    return silenced


def pending_by_host(connection: Connection, kind: str) -> dict[str, list[list[str]]]:
    query = select(alerts.c.host_id, alerts.c.pending).where(
        alerts.c.ended_at.is_(None), alerts.c.kind == kind
    )
    pending: dict[str, list[list[str]]] = {}
    for host_id, keys in connection.execute(query):
        pending.setdefault(host_id, []).extend(keys)
    return pending


def accept(connection: Connection, ledgers: Ledgers, request: AcceptAlertRequest) -> Alert:
    matching = [one for one in listed(connection) if request.id and one.id.startswith(request.id)]
    if len(matching) != 1:
        how_many = "More than one open alert has" if matching else "No open alert has"
        raise InputError(f"{how_many} the id '{request.id}'. `gpufleet alerts` lists them.")
    ledger = ledgers.of(connection, hosts.locked(connection, matching[0].host_id))
    for alert in ledger.open_alerts(matching[0].kind):
        if alert.body.id != matching[0].id:
            continue
        paths = {
            name: one.environment
            for one in alert.body.verdicts
            for name in (one.environment_name, one.environment)
        }
        for name in request.environments:
            if name not in paths or alert.body.kind != UPGRADE:
                raise InputError(f"That alert is not about an environment '{name}'.")
        chosen = {paths[name] for name in request.environments}
        accepted = [key for key in alert.pending if not chosen or key[0] in chosen]
        if alert.body.kind == UPGRADE:
            upgrade.forget(ledger, accepted)
        ledger.leave_pending(
            alert, [key for key in alert.pending if key not in accepted], "accepted"
        )
        return alert.body
    return matching[0]
