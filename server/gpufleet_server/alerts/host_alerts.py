"""One host's alerts, inside a transaction that holds its lock."""

import logging
import time
import uuid
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from sqlalchemy import Connection, Row, bindparam, insert, select, update

from gpufleet_proto.fleet_pb2 import Alert
from gpufleet_proto.text import printable
from gpufleet_server.notify import outbox
from gpufleet_server.notify.alert_size import for_storage
from gpufleet_server.notify.channel import Channel
from gpufleet_server.security.pseudonyms import Privacy
from gpufleet_server.settings import Groups
from gpufleet_server.store import hosts, snapshots
from gpufleet_server.store.database import after_commit
from gpufleet_server.store.hosts import HostRow
from gpufleet_server.store.tables import alerts

Key = tuple[str, ...]

# The resolution of an alert whose cause has gone, as it is stored and sent.
FIXED = "mended"

# Building a statement costs more than running it, so those of every report are built once.
_OPEN = select(alerts).where(alerts.c.host_id == bindparam("host"), alerts.c.ended_at.is_(None))
_PENDING = _OPEN.with_only_columns(alerts.c.pending).where(alerts.c.kind == bindparam("kind"))
_RAISE = insert(alerts)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class OpenAlert:
    body: Alert
    pending: list[Key]
    raised_at: float
    # The undo commands by environment. None in an alert that was stored without them.
    rollback: Mapping[str, list[str]] | None
    stored_body: bytes


@dataclass(frozen=True)
class AlertContext:
    """The settings that raising an alert needs."""

    channels: Sequence[Channel]
    groups: Groups
    privacy: Privacy

    def lock(self, connection: Connection, host_id: str) -> "HostAlerts":
        """Lock the host's row until the transaction ends, and return its alerts."""
        return HostAlerts(connection, hosts.locked(connection, host_id), self)


class HostAlerts:
    def __init__(self, connection: Connection, host: HostRow, context: AlertContext) -> None:
        self.connection, self.host, self._context = connection, host, context
        # Each report needs every kind, so all are read at once and cached until a write.
        self._open_rows: Sequence[Row[Any]] | None = None

    def open_alerts(self, kind: str) -> list[OpenAlert]:
        if self._open_rows is None:
            self._open_rows = self.connection.execute(_OPEN, {"host": self.host.id}).all()
        return [
            OpenAlert(
                Alert.FromString(row.body),
                [tuple(key) for key in row.pending],
                row.started_at,
                row.rollback,
                row.body,
            )
            for row in self._open_rows
            if row.kind == kind
        ]

    def is_simulated(self) -> bool:
        """Return True if the host's last report says that it is one of the demo lab's."""
        if not self.host.snapshot_id:
            return False
        report = snapshots.load_without_environments(self.connection, self.host.snapshot_id)
        return report.snapshot.host.simulated

    def raise_alert(
        self, alert: Alert, pending: Iterable[Key], rollback: Mapping[str, list[str]] | None = None
    ) -> None:
        """Store the alert and queue its messages. `rollback` has undo commands by environment."""
        rollback = rollback or {}
        alert.id, alert.state = uuid.uuid4().hex, "firing"
        alert.host, alert.host_id = self.host.label, self.host.id
        alert.groups.extend(self._context.groups.of(self.host.name, self.host.label))
        alert.started = alert.started or int(time.time())
        alert.rollback.extend(step for steps in rollback.values() for step in steps)
        stored = for_storage(alert)
        for verdict in stored.verdicts:
            verdict.now = verdict.status
        row = {
            "id": alert.id,
            "host_id": self.host.id,
            "kind": alert.kind,
            "pending": list(pending),
            "started_at": time.time(),
            "body": stored.SerializeToString(deterministic=True),
            "rollback": rollback,
        }
        self.connection.execute(_RAISE, row)
        self._open_rows = None
        outbox.enqueue(self.connection, self._context.channels, alert, rollback)
        owners = {verdict.owner for verdict in alert.verdicts}
        summary = self._context.privacy.text(alert.summary, frozenset(owners))
        self._log(logging.WARNING, alert, f"{alert.host}: {summary}")

    def set_pending(
        self, alert: OpenAlert, pending: Sequence[Key], resolution: str = FIXED
    ) -> None:
        """Store the pending keys and any edit to the body. With no key left, end the alert."""
        body, columns = alert.body, dict[str, object]()
        if list(pending) != alert.pending:
            columns["pending"] = list(pending)
            _drop_needless_rollback(alert, pending)
        if not pending:
            body.state, body.ended, body.resolution = "resolved", int(time.time()), resolution
            columns["ended_at"] = time.time()
            outbox.enqueue(self.connection, self._context.channels, body, {})
            self._log(logging.INFO, body, f"{body.host} is {resolution}")
        if (serialised := body.SerializeToString(deterministic=True)) != alert.stored_body:
            columns["body"] = serialised
        if columns:
            self.connection.execute(update(alerts).where(alerts.c.id == body.id).values(columns))
            self._open_rows = None

    def end_all(self, kind: str, resolution: str = FIXED) -> None:
        for alert in self.open_alerts(kind):
            self.set_pending(alert, [], resolution)

    def _log(self, level: int, alert: Alert, text: str) -> None:
        write = partial(log.log, level, "Alert %s on %s", alert.id[:8], printable(text))
        after_commit(self.connection, write)


def pending_keys(connection: Connection, host_id: str, kind: str) -> list[Key]:
    lists = connection.scalars(_PENDING, {"host": host_id, "kind": kind})
    return [tuple(key) for keys in lists for key in keys]


def _drop_needless_rollback(alert: OpenAlert, pending: Sequence[Key]) -> None:
    """Drop the undo commands of environments that are no longer pending: they would undo a fix."""
    paths = {key[0] for key in pending}
    if paths != {key[0] for key in alert.pending}:
        by_path = (alert.rollback or {}).items()
        alert.body.rollback[:] = [
            step for path, steps in by_path if path in paths for step in steps
        ]
