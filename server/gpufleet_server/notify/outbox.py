"""The outbox: messages wait in the database until their receiver has accepted them.

A row is written in the transaction that raises or ends its alert. A sender leases it by moving its
due time ahead, sends, and marks it. If the server is killed between the last two steps, the lease
runs out and the same `id` and `state` are delivered again, which receivers drop.
"""

import hashlib
import time
from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, Row, Select, delete, insert, select

from gpufleet_proto.fleet_pb2 import Alert
from gpufleet_server.notify.alert_size import for_storage
from gpufleet_server.notify.channel import Channel
from gpufleet_server.store.tables import alerts, outbox

# The furthest that a lease or a back-off moves a row's due time.
MAX_DELAY_SECONDS = 360

_ADD = insert(outbox)


def enqueue(
    connection: Connection,
    channels: Sequence[Channel],
    alert: Alert,
    rollback: Mapping[str, list[str]],
) -> None:
    """Queue the alert for each recipient. `rollback` has its undo commands by environment."""
    channels = [channel for channel in channels if channel.wants(alert)]
    if not channels:
        return
    whole, rows = for_storage(alert).SerializeToString(), []
    for channel in channels:
        bodies = dict.fromkeys(channel.audience, whole)
        for owner, own in channel.for_owners(alert, rollback):
            bodies[owner] = for_storage(own).SerializeToString()
        rows += [{"channel": channel.name, "recipient": to, "body": bodies[to]} for to in bodies]
    now = time.time()
    shared = {"alert_id": alert.id, "topic": _topic(alert), "created_at": now, "due_at": now}
    if rows:
        connection.execute(_ADD, [{**row, **shared, "attempts": 0} for row in rows])


def load(connection: Connection, ids: Sequence[int]) -> dict[int, bytes]:
    """Return the bodies of those of these rows that still exist."""
    query = select(outbox.c.id, outbox.c.body).where(outbox.c.id.in_(ids))
    return dict(connection.execute(query).all())


def is_firing(row: Row[Any]) -> bool:
    return " firing " in row.topic


def firing_rows(channel: str, recipient: str) -> Select[Any]:
    """Return a query for this recipient's copy of each open alert."""
    addressed = outbox.c.channel == channel, outbox.c.recipient == recipient
    return select(outbox.c.body).join(alerts).where(*addressed, alerts.c.ended_at.is_(None))


def readdress(connection: Connection, channel: Channel) -> None:
    """Replace each waiting row that names no recipient by one for each of the channel's.

    A row's id is its place in the queue, so all that wait are written again.
    """
    waiting = outbox.c.channel == channel.name, outbox.c.sent_at.is_(None)
    rows = connection.execute(select(outbox).where(*waiting).order_by(outbox.c.id)).all()
    connection.execute(delete(outbox).where(*waiting))
    for row in rows:
        columns = {name: value for name, value in row._asdict().items() if name != "id"}
        for recipient in [row.recipient] if row.recipient else channel.audience:
            connection.execute(insert(outbox), columns | {"recipient": recipient})


def _topic(alert: Alert) -> str:
    """Return the key for digests. It ignores old versions, which differ between hosts."""
    on_host = [change for change in alert.changes if not change.environment]
    drivers = [change for change in on_host if change.what == "driver"]
    led_to = sorted({(change.what, change.after) for change in drivers or on_host or alert.changes})
    return f"{alert.kind} {alert.state} {hashlib.sha256(repr(led_to).encode()).hexdigest()[:12]}"
