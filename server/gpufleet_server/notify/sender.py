"""Empties one channel's part of the outbox."""

import contextlib
import logging
import random
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from sqlalchemy import Connection, Row, delete, func, select, update

from gpufleet_proto.fleet_pb2 import Alert
from gpufleet_server.alerts import silences
from gpufleet_server.notify import repeats
from gpufleet_server.notify.channel import TIMEOUT_SECONDS, Channel, DeliveryError
from gpufleet_server.store.database import Database
from gpufleet_server.store.tables import outbox

LEASE_SECONDS = 3 * TIMEOUT_SECONDS
MAX_BACK_OFF_SECONDS = 300
GIVE_UP_SECONDS = 7 * 24 * 3600
# How long the first alert of a topic waits for others that the same upgrade is about to raise.
GATHER_SECONDS = 2
_MAX_LOT = 25

log = logging.getLogger(__name__)


class _TakenError(Exception):
    pass


@dataclass(frozen=True)
class Sender:
    database: Database
    channel: Channel
    digest_window: float
    # Applied last, since silences and recipients go by the real names.
    hidden: Callable[[Alert], Alert] = lambda alert: alert

    def send_what_is_due(self) -> None:
        with self.database.reading() as connection:
            batches, pointless = self._batches(connection)
        if pointless:
            with self.database.writing() as connection:
                connection.execute(delete(outbox).where(outbox.c.id.in_(pointless)))
        # A long queue is leased and marked in lots, which saves most of its writes to the disk.
        at_once = 1 if self.channel.takes_digests else min(1 + len(batches) // 20, _MAX_LOT)
        for start in range(0, len(batches), at_once):
            lot = batches[start : start + at_once]
            # A receiver that is down would make every further row wait out its timeout too.
            if self._lease([row for batch in lot for row in batch]) and not self._send(lot):
                return

    def _batches(self, connection: Connection) -> tuple[list[list[Row[Any]]], list[int]]:
        """What to send now, a message each; and the ids of rows that need never be sent."""
        now, own = time.time(), outbox.c.channel == self.channel.name
        waiting = connection.execute(
            select(outbox).where(own, outbox.c.sent_at.is_(None)).order_by(outbox.c.id)
        ).all()
        in_force = silences.active(connection) if waiting else []
        threads: dict[tuple[str, str], list[Row[Any]]] = {}
        for row in waiting:
            threads.setdefault((row.alert_id, row.recipient), []).append(row)
        batches: dict[object, list[Row[Any]]] = {}
        pointless = []
        told = cache(partial(repeats.told_lately, connection, self.channel.name))
        under_way = {self._turn(row) for row in waiting if row.due_at > now}
        # Only a thread's first row may go, so that "resolved" never overtakes "firing".
        for first, *rest in threads.values():
            alert = Alert.FromString(first.body)
            if alert.state == "firing" and silences.is_silenced(alert, in_force):
                pointless += (
                    [first.id, *(row.id for row in rest)] if rest and not first.attempts else []
                )
            elif first.attempts > 20 and now - first.created_at > GIVE_UP_SECONDS:
                log.error("Gave up on alert %s for the channel %s", first.alert_id, first.channel)
                pointless.append(first.id)
            elif self._turn(first) in under_way:
                continue
            elif first.recipient and repeats.is_repeat(alert, told(first.recipient)):
                pointless.append(first.id)
            else:
                key = (first.recipient, first.topic) if self.channel.takes_digests else first.id
                batches.setdefault(key, []).append(first)
        ripe: dict[object, list[Row[Any]]] = {}
        for batch in batches.values():
            # One that the receiver always refuses must not keep its turn for ever.
            rival = ripe.get(self._turn(batch[0]))
            if not rival or batch[0].attempts < rival[0].attempts:
                if self._is_ripe(connection, batch):
                    ripe[self._turn(batch[0])] = batch
        return list(ripe.values()), pointless

    def _turn(self, row: Row[Any]) -> object:
        """Messages of one turn go one at a time, whichever server sends them, because each can
        make the next needless."""
        if not self.channel.takes_digests:
            return row.id
        return row.recipient, "" if row.recipient else row.topic

    def _is_ripe(self, connection: Connection, batch: Sequence[Row[Any]]) -> bool:
        """The first message on a topic goes almost at once; later ones wait out the window."""
        if not self.channel.takes_digests:
            return True
        first, now = batch[0], time.time()
        same = (
            outbox.c.channel == first.channel,
            outbox.c.recipient == first.recipient,
            outbox.c.topic == first.topic,
        )
        recent = select(func.count()).where(*same, outbox.c.sent_at > now - self.digest_window)
        return now - first.created_at >= GATHER_SECONDS and not connection.scalar(recent)

    def _lease(self, batch: Sequence[Row[Any]]) -> bool:
        """Whole or not at all: the rest of one that another server has taken may be needless."""
        now = time.time()
        free = (
            outbox.c.id.in_([row.id for row in batch]),
            outbox.c.due_at <= now,
            outbox.c.sent_at.is_(None),
        )
        lease = (
            update(outbox)
            .where(*free)
            .values(due_at=now + LEASE_SECONDS, attempts=outbox.c.attempts + 1)
        )
        with contextlib.suppress(_TakenError), self.database.writing() as connection:
            if connection.execute(lease).rowcount < len(batch):
                raise _TakenError
            return True
        return False

    def _send(self, lot: list[list[Row[Any]]]) -> bool:
        """Whether all went. It stops at a failure, or well before the lease runs out."""
        stop_at, waiting, failure = time.monotonic() + TIMEOUT_SECONDS, deque(lot), None
        sent: list[Row[Any]] = []
        while waiting and time.monotonic() <= stop_at:
            if failure := self._failure_to_send(waiting[0]):
                break
            sent += waiting.popleft()
        failed = waiting.popleft() if failure else []
        untried = {"due_at": time.time(), "attempts": outbox.c.attempts - 1}
        with self.database.writing() as connection:
            _mark(connection, sent, {"sent_at": time.time()})
            _mark(connection, failed, failure or {})
            _mark(connection, [row for batch in waiting for row in batch], untried)
        return not failed and not waiting

    def _failure_to_send(self, batch: Sequence[Row[Any]]) -> dict[str, Any] | None:
        alerts = [self.hidden(Alert.FromString(row.body)) for row in batch]
        try:
            self.channel.send(batch[0].recipient, alerts)
        except DeliveryError as error:
            pause = min(2 ** min(batch[0].attempts, 10), MAX_BACK_OFF_SECONDS)
            pause *= random.uniform(1, 1.25)
            name = self.channel.name
            log.warning("The channel %s failed (%s); trying again in %.0f s", name, error, pause)
            return {"due_at": time.time() + pause}
        return None


def _mark(connection: Connection, rows: Sequence[Row[Any]], outcome: dict[str, Any]) -> None:
    if rows:
        these = outbox.c.id.in_([row.id for row in rows])
        connection.execute(update(outbox).where(these).values(outcome))
