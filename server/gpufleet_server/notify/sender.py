"""Empties one channel's part of the outbox."""

import logging
import random
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, delete, update

from gpufleet_proto.fleet_pb2 import Alert, Notice
from gpufleet_server.notify.channel import TIMEOUT_SECONDS, Channel, DeliveryError
from gpufleet_server.notify.outbox import MAX_DELAY_SECONDS, firing_rows, load, readdress
from gpufleet_server.notify.schedule import MANY_ATTEMPTS, Message, Schedule
from gpufleet_server.store.database import Database
from gpufleet_server.store.tables import alerts, outbox

LEASE_SECONDS = 3 * TIMEOUT_SECONDS
_BATCH_SIZE = 20
# One at a time, a busy server would spend most of a delivery waiting for the GIL.
_AT_ONCE = 4
# So that a stop is not held up.
_SECONDS_AT_A_TIME = 1.0

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sender:
    database: Database
    channel: Channel
    digest_window: float
    # Applied last, since silences and recipients go by the real names.
    hidden: Callable[[Alert], Alert] = lambda alert: alert

    def send_what_is_due(self) -> None:
        # A host's next message is due as soon as its last is sent.
        stop_at = time.monotonic() + _SECONDS_AT_A_TIME
        while self._send_one_for_each_host() and time.monotonic() < stop_at:
            pass

    def _send_one_for_each_host(self) -> bool:
        """Return True if there were messages, and none failed."""
        messages = self._due_messages()
        # A long queue is leased and marked in batches, which saves most of its writes to the disk.
        is_long = len(messages) >= _BATCH_SIZE and not self.channel.takes_digests
        size = _BATCH_SIZE if is_long else 1
        for start in range(0, len(messages), size):
            batch = messages[start : start + size]
            # A receiver that is down would make every further row wait out its timeout too.
            if self._lease(_ids(batch)) and not self._send(batch):
                return False
        return bool(messages)

    def _due_messages(self) -> list[Message]:
        """Return the messages to send now, after dropping needless rows, which affects them."""
        while True:
            with self.database.reading() as connection:
                schedule = Schedule(connection, self.channel, self.digest_window)
            if schedule.has_unaddressed_rows:
                with self.database.writing(alone=True) as connection:
                    readdress(connection, self.channel)
            elif schedule.needless or schedule.repeats:
                with self.database.writing() as connection:
                    _mark(connection, schedule.repeats, {"sent_at": time.time()})
                    connection.execute(delete(outbox).where(outbox.c.id.in_(schedule.needless)))
            else:
                return schedule.messages

    def _lease(self, ids: Sequence[int]) -> bool:
        """Lease all the rows or none: if another server has some, the rest may be needless."""
        now = time.time()
        lease = (
            update(outbox)
            .where(outbox.c.id.in_(ids), outbox.c.due_at <= now, outbox.c.sent_at.is_(None))
            .values(due_at=now + LEASE_SECONDS, attempts=outbox.c.attempts + 1)
        )
        with self.database.writing() as connection:
            is_whole = connection.execute(lease).rowcount == len(ids)
            if not is_whole:
                connection.rollback()
        return is_whole

    def _send(self, batch: list[Message]) -> bool:
        """Return True if all were sent. Stop at a failure, or well before the lease runs out."""
        stop_at = time.monotonic() + TIMEOUT_SECONDS
        sent: list[Message] = []
        untried: list[Message] = []
        failures: list[tuple[Message, DeliveryError]] = []
        with self.database.autocommit() as connection:
            bodies = load(connection, _ids(batch))

        def attempt(message: Message) -> None:
            if failures or time.monotonic() > stop_at:
                untried.append(message)
                return
            try:
                self._deliver(message, bodies)
                sent.append(message)
            except DeliveryError as error:
                failures.append((message, error))

        if len(batch) == 1:
            attempt(batch[0])
        else:
            # A batch has at most one message for each host, so their order does not matter.
            with ThreadPoolExecutor(_AT_ONCE, "sender") as threads:
                list(threads.map(attempt, batch))
        returned = {"due_at": time.time(), "attempts": outbox.c.attempts - 1}
        with self.database.writing() as connection:
            _mark(connection, _ids(sent), {"sent_at": time.time()})
            _mark(connection, _ids(untried), returned)
            for failure in failures:
                self._back_off(connection, *failure)
        return len(sent) == len(batch)

    def _deliver(self, message: Message, bodies: Mapping[int, bytes]) -> None:
        recipient = message.rows[0].recipient
        if message.rows[0].alert_id is None:
            self.channel.send_notice(recipient, Notice.FromString(message.rows[0].body))
            return
        due = [Alert.FromString(bodies[row]) for row in sorted(_ids([message])) if row in bodies]
        still_open = []
        if self.channel.takes_digests and due and due[0].state == "resolved":
            on_these_hosts = alerts.c.host_id.in_({row.host_id for row in message.rows})
            # Only those already sent: the others may be silenced.
            known = on_these_hosts, outbox.c.sent_at.is_not(None)
            with self.database.reading() as connection:
                query = firing_rows(self.channel.name, recipient).where(*known)
                still_open = list(map(Alert.FromString, connection.scalars(query)))
        if due:
            self.channel.send(recipient, [*map(self.hidden, due)], [*map(self.hidden, still_open)])

    def _back_off(self, connection: Connection, message: Message, error: DeliveryError) -> None:
        first, ids, now = message.rows[0], _ids([message]), time.time()
        if error.rejects_content and message.followers and first.attempts >= MANY_ATTEMPTS:
            log.error("The channel %s always rejects alert %s", first.channel, first.alert_id)
            connection.execute(delete(outbox).where(outbox.c.id.in_(ids)))
            return
        pause = min(2 ** min(first.attempts, 10), MAX_DELAY_SECONDS * 0.8) * random.uniform(1, 1.25)
        paused_until = now + error.retry_after if error.retry_after else None
        _mark(connection, ids, {"due_at": now + pause, "paused_until": paused_until})
        pause = max(pause, error.retry_after)
        log.warning(
            "The channel %s failed (%s); trying again in %.0f s", first.channel, error, pause
        )


def _ids(messages: Sequence[Message]) -> list[int]:
    return [row.id for message in messages for row in message.rows]


def _mark(connection: Connection, ids: Sequence[int], outcome: dict[str, Any]) -> None:
    if ids:
        connection.execute(update(outbox).where(outbox.c.id.in_(ids)).values(outcome))
