"""One host's alerts, inside a transaction that holds its lock."""

import logging
import time
import uuid
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from sqlalchemy import Connection, bindparam, insert, select, update

from gpufleet_proto.fleet_pb2 import Alert
from gpufleet_proto.text import printable
from gpufleet_server.notify import outbox
from gpufleet_server.notify.alert_size import for_storage
from gpufleet_server.notify.channel import Channel
from gpufleet_server.security.pseudonyms import Privacy
from gpufleet_server.settings import Groups
from gpufleet_server.store.database import after_commit
from gpufleet_server.store.hosts import HostRow
from gpufleet_server.store.tables import alerts

Key = tuple[str, ...]

# Building a statement costs more than running it, so those of every report are built once.
_OPEN = select(alerts).where(
    alerts.c.host_id == bindparam("host"),
    alerts.c.ended_at.is_(None),
    alerts.c.kind == bindparam("kind"),
)
_OPEN_KINDS = select(alerts.c.kind).where(
    alerts.c.host_id == bindparam("host"), alerts.c.ended_at.is_(None)
)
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
class HostAlerts:
    connection: Connection
    host: HostRow
    channels: Sequence[Channel]
    groups: Groups
    privacy: Privacy

    @cached_property
    def _kinds_that_may_be_open(self) -> set[str]:
        """Every kind is asked for at each report, and most hosts have none."""
        return set(self.connection.scalars(_OPEN_KINDS, {"host": self.host.id}))

    def open_alerts(self, kind: str) -> list[OpenAlert]:
        if kind not in self._kinds_that_may_be_open:
            return []
        which = {"host": self.host.id, "kind": kind}
        return [
            OpenAlert(
                Alert.FromString(row.body),
                [tuple(key) for key in row.pending],
                row.started_at,
                row.rollback,
                row.body,
            )
            for row in self.connection.execute(_OPEN, which)
        ]

    def raise_alert(
        self, alert: Alert, pending: Iterable[Key], rollback: Mapping[str, list[str]] | None = None
    ) -> None:
        """`rollback` has the undo commands by environment."""
        rollback = rollback or {}
        alert.id, alert.state = uuid.uuid4().hex, "firing"
        alert.host, alert.host_id = self.host.label, self.host.id
        alert.groups.extend(self.groups.of(self.host.name, self.host.label))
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
        self._kinds_that_may_be_open.add(alert.kind)
        outbox.enqueue(self.connection, self.channels, alert, rollback)
        owners = {verdict.owner for verdict in alert.verdicts}
        summary = self.privacy.text(alert.summary, frozenset(owners))
        self._log(logging.WARNING, alert, f"{alert.host}: {summary}")

    def leave_pending(
        self, alert: OpenAlert, pending: Sequence[Key], resolution: str = "mended"
    ) -> None:
        """Store what is still pending, and any edit to the body. With nothing left, it ends."""
        body, columns = alert.body, dict[str, object]()
        if list(pending) != alert.pending:
            columns["pending"] = list(pending)
            _drop_needless_rollback(alert, pending)
        if not pending:
            body.state, body.ended, body.resolution = "resolved", int(time.time()), resolution
            columns["ended_at"] = time.time()
            outbox.enqueue(self.connection, self.channels, body, {})
            self._log(logging.INFO, body, f"{body.host} is {resolution}")
        if (serialised := body.SerializeToString(deterministic=True)) != alert.stored_body:
            columns["body"] = serialised
        if columns:
            self.connection.execute(update(alerts).where(alerts.c.id == body.id).values(columns))

    def end_all(self, kind: str, resolution: str = "mended") -> None:
        for alert in self.open_alerts(kind):
            self.leave_pending(alert, [], resolution)

    def _log(self, level: int, alert: Alert, text: str) -> None:
        write = partial(log.log, level, "Alert %s on %s", alert.id[:8], printable(text))
        after_commit(self.connection, write)


def _drop_needless_rollback(alert: OpenAlert, pending: Sequence[Key]) -> None:
    """An undo command for what has been mended since would undo the mending."""
    paths = {key[0] for key in pending}
    if paths != {key[0] for key in alert.pending}:
        by_path = (alert.rollback or {}).items()
        alert.body.rollback[:] = [
            step for path, steps in by_path if path in paths for step in steps
        ]


@dataclass(frozen=True)
class AlertContext:
    channels: Sequence[Channel]
    groups: Groups
    privacy: Privacy

    def of(self, connection: Connection, host: HostRow) -> HostAlerts:
        return HostAlerts(connection, host, self.channels, self.groups, self.privacy)
