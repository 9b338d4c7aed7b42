"""Resets times stored under a fast clock, which would delay alerts once it is corrected."""

import logging
import math
import time
from typing import Any

from sqlalchemy import Column, Connection, select, update

from gpufleet_proto.fleet_pb2 import Alert, Silence
from gpufleet_server.notify.channel import MAX_RETRY_AFTER_SECONDS
from gpufleet_server.notify.outbox import MAX_DELAY_SECONDS
from gpufleet_server.store.database import Database
from gpufleet_server.store.tables import alerts, hosts, last_working, outbox, silences, snapshots

# Servers that share a database may disagree by this much.
_TOLERANCE_SECONDS = 10
# Each column, and how many seconds ahead of the present it may validly be.
_LEADS: list[tuple[Column[Any], float]] = [
    (hosts.c.last_seen, 0),
    (hosts.c.enrolled_at, 0),
    (snapshots.c.taken_at, 0),
    (last_working.c.gone_since, 0),
    (alerts.c.started_at, 0),
    (alerts.c.ended_at, 0),
    (outbox.c.created_at, 0),
    (outbox.c.sent_at, 0),
    (outbox.c.due_at, MAX_DELAY_SECONDS),
    (outbox.c.paused_until, MAX_RETRY_AFTER_SECONDS),
]

log = logging.getLogger(__name__)


class ClockMonitor:
    """Resets future times after a start, and whenever the clock has gone back."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._last_check = math.inf

    def check(self) -> None:
        now = time.time()
        if now < self._last_check:
            with self._database.reading() as connection:
                is_needed = _has_future_times(connection)
            if is_needed:
                with self._database.writing(alone=True) as connection:
                    _reset_future_times(connection)
                log.warning(
                    "The clock has gone back. Stored times that lay ahead are now the present"
                )
        self._last_check = now


def _has_future_times(connection: Connection) -> bool:
    limit = time.time() + _TOLERANCE_SECONDS
    return bool(_future_silences(connection, limit)) or any(
        connection.execute(select(column).where(column > limit + lead).limit(1)).first()
        for column, lead in _LEADS
    )


def _reset_future_times(connection: Connection) -> None:
    now = time.time()
    limit = now + _TOLERANCE_SECONDS
    ahead = (alerts.c.started_at > limit) | (alerts.c.ended_at > limit)
    for alert_id, body in connection.execute(select(alerts.c.id, alerts.c.body).where(ahead)).all():
        alert = Alert.FromString(body)
        alert.started = min(alert.started, int(now))
        if alert.ended > now:
            alert.ended = int(now)
        statement = update(alerts).where(alerts.c.id == alert_id)
        connection.execute(statement.values(body=alert.SerializeToString()))
    connection.execute(update(outbox).where(outbox.c.created_at > limit).values(due_at=now))
    for column, lead in _LEADS:
        connection.execute(update(column.table).where(column > limit + lead).values({column: now}))
    for silence in _future_silences(connection, limit):
        # It keeps its length.
        silence.started, silence.ends = int(now), int(now) + silence.ends - silence.started
        statement = update(silences).where(silences.c.id == silence.id)
        connection.execute(statement.values(ends_at=silence.ends, body=silence.SerializeToString()))


def _future_silences(connection: Connection, limit: float) -> list[Silence]:
    bodies = connection.scalars(select(silences.c.body).where(silences.c.ends_at > limit))
    return [s for s in map(Silence.FromString, bodies) if s.started > limit and not s.scheduled]
