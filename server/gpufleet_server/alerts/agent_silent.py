"""The alert for an agent that stopped without the goodbye that a shutdown or sleep sends."""

import time

from sqlalchemy import bindparam, func, or_, select

from gpufleet_proto.fleet_pb2 import Alert
from gpufleet_proto.tokens import MAX_BACK_OFF_SECONDS
from gpufleet_server.alerts import clock
from gpufleet_server.alerts.host_alerts import AlertContext, HostAlerts
from gpufleet_server.alerts.snapshot_change import SnapshotChange
from gpufleet_server.fleet.cache import Fleet
from gpufleet_server.notify.alert_kinds import SILENT
from gpufleet_server.security import host_identity
from gpufleet_server.store import hosts as host_store
from gpufleet_server.store.hosts import IN_FLEET, HostRow
from gpufleet_server.store.tables import actions, alerts, hosts

_OPEN = select(alerts.c.host_id).where(alerts.c.ended_at.is_(None), alerts.c.kind == SILENT)
_LAST_ENDED = select(func.max(alerts.c.ended_at)).where(
    alerts.c.host_id == hosts.c.id, alerts.c.kind == SILENT
)
_HOSTS = select(
    *hosts.c["id", "last_seen", "goodbye", "heartbeat_interval"],
    hosts.c.id.in_(_OPEN).label("is_alerted"),
    _LAST_ENDED.scalar_subquery().label("last_ended"),
).where(*IN_FLEET)
_RESTORED = select(func.max(actions.c.time)).where(
    actions.c.action == "restore", actions.c.time <= bindparam("now")
)
# A longer time between two sweeps shows that the server was itself stopped or cut off.
_MAX_GAP_SECONDS = 60


def end_reporting(host_alerts: HostAlerts, change: SnapshotChange) -> None:
    if change.is_news:
        host_alerts.end_all(SILENT)


def record_contact(host_alerts: HostAlerts, goodbye: str | None = None) -> None:
    """Record a call that brings no new Snapshot, and end the host's agent-silent alert."""
    connection, host_id = host_alerts.connection, host_alerts.host.id
    host_store.change(connection, host_id, last_seen=time.time(), goodbye=goodbye)
    host_alerts.end_all(SILENT)


class SilentAgentMonitor:
    """Raises and ends the alert, discounting server downtime and the agents' back-off after it."""

    def __init__(self, fleet: Fleet, alert_context: AlertContext) -> None:
        self._fleet, self._alert_context = fleet, alert_context
        self._listening_since = self._last_sweep = time.time()
        self._clock = clock.ClockMonitor(fleet.database)

    def sweep(self) -> None:
        self._clock.check()
        self._listening_since = min(self._listening_since, time.time())
        if self._fleet.database.problem() or time.time() - self._last_sweep > _MAX_GAP_SECONDS:
            self._listening_since = time.time()
        is_late = hosts.c.goodbye.is_(None) & (
            hosts.c.last_seen < time.time() - self._fleet.silent_after
        )
        with self._fleet.database.reading() as connection:
            # A restore sets the hosts' `last_seen` back.
            restored_at = connection.scalar(_RESTORED, {"now": time.time()}) or 0
            self._listening_since = max(self._listening_since, restored_at)
            suspects = connection.execute(_HOSTS.where(or_(is_late, hosts.c.id.in_(_OPEN)))).all()
        for host in filter(self._needs_evaluating, suspects):
            with self._fleet.database.writing() as connection:
                self._evaluate(self._alert_context.lock(connection, host.id))
        self._last_sweep = time.time()

    def _needs_evaluating(self, host: HostRow) -> bool:
        if host.is_alerted:
            return self._fleet.presence(host) != "silent"
        # An accepted alert is not raised again for the same silence.
        was_accepted = (host.last_ended or 0) > host.last_seen + self._fleet.silence_threshold(host)
        return self._is_overdue(host) and not was_accepted

    def _is_overdue(self, host: HostRow) -> bool:
        is_back = host.last_seen >= self._listening_since
        silent_since = host.last_seen if is_back else self._listening_since + MAX_BACK_OFF_SECONDS
        return not host.goodbye and time.time() - silent_since > self._fleet.silence_threshold(host)

    def _evaluate(self, host_alerts: HostAlerts) -> None:
        host = host_alerts.host
        if self._fleet.presence(host) != "silent":
            host_alerts.end_all(SILENT)
        elif host_identity.runs_another_system(host_alerts.connection, host):
            host_store.change(host_alerts.connection, host.id, goodbye="another system")
        elif self._is_overdue(host) and not host_alerts.open_alerts(SILENT):
            since = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(host.last_seen))
            summary = f"Its agent has been silent since {since}, with no shutdown or sleep."
            alert = Alert(kind=SILENT, summary=summary, simulated=host_alerts.is_simulated())
            host_alerts.raise_alert(alert, [("agent",)])
