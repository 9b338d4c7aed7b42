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
    # Pass its label to the last seen host of that name, probably its replacement.
    if host.label == host.name and (namesake := hosts.last_seen_with_name(connection, host.name)):
        hosts.change(connection, namesake, label=host.name)
