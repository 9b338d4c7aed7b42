"""Taking a host out of the fleet. Its rows stay."""

import time

from sqlalchemy import Connection

from gpufleet_server.alerts.host_alerts import AlertContext
from gpufleet_server.notify.alert_kinds import KINDS
from gpufleet_server.store import credentials, hosts, tables


def retire(connection: Connection, alert_context: AlertContext, host_id: str) -> None:
    alerts = alert_context.lock(connection, host_id)
    host = alerts.host
    for kind in KINDS:
        alerts.end_all(kind, "retired")
    credentials.revoke(connection, tables.credentials.c.host_id == host_id)
    hosts.change(connection, host_id, retired_at=time.time(), label=f"{host.name}~{host_id}")
    # Its name goes to the host that has been waiting for it, as its replacement would.
    if host.label == host.name and (namesake := hosts.latest_called(connection, host.name)):
        hosts.change(connection, namesake, label=host.name)
