"""One host's alerts, inside a transaction that holds its lock."""

import copy
import logging
import time
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from sqlalchemy import Connection, bindparam, insert, select, update

from gpufleet_proto.fleet_pb2 import Alert
from gpufleet_proto.text import printable
from gpufleet_server.notify import outbox
from gpufleet_server.notify.channel import Channel
from gpufleet_server.privacy import Privacy
from gpufleet_server.settings import Groups
from gpufleet_server.store.hosts import HostRow
from gpufleet_server.store.tables import alerts

Key = tuple[str, ...]

# Building a statement costs more than running it, so those of every report are built once.
_OPEN = select(alerts.c.body, alerts.c.pending).where(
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


@dataclass(frozen=True)
class Ledger:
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
            OpenAlert(Alert.FromString(row.body), [tuple(key) for key in row.pending])
            for row in self.connection.execute(_OPEN, which)
        ]

    def raise_alert(self, alert: Alert, pending: Iterable[Key]) -> None:
        alert.id, alert.state = uuid.uuid4().hex, "firing"
        alert.host, alert.host_id = self.host.label, self.host.id
        alert.groups.extend(self.groups.of(self.host.name, self.host.label))
        alert.started = alert.started or int(time.time())
        row = {
            "id": alert.id,
            "host_id": self.host.id,
            "kind": alert.kind,
            "pending": list(pending),
            "started_at": alert.started,
            "body": alert.SerializeToString(),
        }
        self.connection.execute(_RAISE, row)
        self._kinds_that_may_be_open.add(alert.kind)
        outbox.enqueue(self.connection, self.channels, alert)
        shown = self.privacy.hidden(copy.deepcopy(alert)) if self.privacy.hides else alert
        log.warning("Alert %s on %s", alert.id[:8], printable(f"{alert.host}: {shown.summary}"))

    def leave_pending(
        self, alert: OpenAlert, pending: Sequence[Key], resolution: str = "mended"
    ) -> None:
        """With nothing left, the alert ends."""
        this = update(alerts).where(alerts.c.id == alert.body.id)
        if pending and list(pending) != alert.pending:
            self.connection.execute(this.values(pending=list(pending)))
        elif not pending:
            body = alert.body
            body.state, body.ended, body.resolution = "resolved", int(time.time()), resolution
            self.connection.execute(
                this.values(pending=[], ended_at=time.time(), body=body.SerializeToString())
            )
            outbox.enqueue(self.connection, self.channels, body)
            log.info("Alert %s on %s is %s", body.id[:8], printable(body.host), resolution)

    def end_all(self, kind: str, resolution: str = "mended") -> None:
        for alert in self.open_alerts(kind):
            self.leave_pending(alert, [], resolution)


@dataclass(frozen=True)
class Ledgers:
    channels: Sequence[Channel]
    groups: Groups
    privacy: Privacy

    def of(self, connection: Connection, host: HostRow) -> Ledger:
        return Ledger(connection, host, self.channels, self.groups, self.privacy)
