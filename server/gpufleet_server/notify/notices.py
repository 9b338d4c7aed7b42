"""Mail that is not about an alert. It waits in the outbox too, in rows that have no alert."""

import time
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Row, delete, insert, select

from gpufleet_proto.fleet_pb2 import Notice
from gpufleet_server.store.tables import outbox

# A row is the only record that its notice went out, so it outlasts a short --keep-history.
REMEMBER_SECONDS = 60 * 86400

_IS_NOTICE = outbox.c.alert_id.is_(None)


def is_known(connection: Connection, channel: str, recipient: str, key: str) -> bool:
    same = outbox.c.channel == channel, outbox.c.recipient == recipient, outbox.c.topic == key
    return connection.scalar(select(outbox.c.id).where(_IS_NOTICE, *same).limit(1)) is not None


def enqueue_once(
    connection: Connection, channel: str, recipient: str, key: str, notice: Notice
) -> None:
    """Queue a notice, unless the recipient has had one with this key. Needs the only writer."""
    now = time.time()
    expired = outbox.c.created_at < now - REMEMBER_SECONDS
    connection.execute(delete(outbox).where(_IS_NOTICE, expired))
    if not is_known(connection, channel, recipient, key):
        row = {"channel": channel, "recipient": recipient, "topic": key, "attempts": 0}
        body = notice.SerializeToString()
        connection.execute(insert(outbox).values(**row, body=body, created_at=now, due_at=now))


def waiting(connection: Connection, channel: str) -> Sequence[Row[Any]]:
    unsent = _IS_NOTICE, outbox.c.channel == channel, outbox.c.sent_at.is_(None)
    return connection.execute(
        select(outbox).where(*unsent).order_by(*outbox.c["attempts", "id"])
    ).all()
