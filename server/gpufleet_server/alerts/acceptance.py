"""Accepting an alert, or some of its environments."""

from collections.abc import Collection

from sqlalchemy import Connection, select

from gpufleet_proto.errors import InputError
from gpufleet_proto.fleet_pb2 import AcceptAlertRequest, Alert
from gpufleet_server.alerts import baselines
from gpufleet_server.alerts.host_alerts import AlertContext, HostAlerts, OpenAlert
from gpufleet_server.alerts.present_state import ACCEPTED
from gpufleet_server.notify.alert_kinds import UPGRADE
from gpufleet_server.store.tables import alerts


def accept(
    connection: Connection, alert_context: AlertContext, request: AcceptAlertRequest
) -> Alert:
    open_alerts = select(*alerts.c["id", "host_id", "kind"]).where(alerts.c.ended_at.is_(None))
    rows = connection.execute(open_alerts)
    matching = [row for row in rows if request.id and row.id.startswith(request.id)]
    if len(matching) == 1:
        alert_id, host_id, kind = matching[0]
        host_alerts = alert_context.lock(connection, host_id)
        for alert in host_alerts.open_alerts(kind):
            if alert.body.id == alert_id:
                _accept(host_alerts, alert, request.environments)
                return alert.body
    how_many = "More than one open alert has" if len(matching) > 1 else "No open alert has"
    raise InputError(f"{how_many} the id '{request.id}'. `gpufleet alerts` lists them.")


def _accept(host_alerts: HostAlerts, alert: OpenAlert, names: Collection[str]) -> None:
    """Accept the named environments, or the whole alert if none is named."""
    verdicts = alert.body.verdicts
    paths = {name: v.environment for v in verdicts for name in (v.environment_name, v.environment)}
    for name in names:
        if name not in paths or alert.body.kind != UPGRADE:
            raise InputError(f"That alert is not about an environment '{name}'.")
    pending_paths = {key[0] for key in alert.pending}
    accepted = {paths[name] for name in names} & pending_paths
    # The GPU's own failure may be pending but unlisted. Accept it with the last listed environment.
    if not names or (accepted and (pending_paths - accepted).isdisjoint(paths.values())):
        accepted = pending_paths
    for verdict in verdicts:
        if verdict.environment in accepted:
            verdict.now = ACCEPTED
    if alert.body.kind == UPGRADE:
        baselines.forget(host_alerts, [key for key in alert.pending if key[0] in accepted])
    host_alerts.set_pending(
        alert, [key for key in alert.pending if key[0] not in accepted], ACCEPTED
    )
