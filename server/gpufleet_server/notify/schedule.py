"""Decides which of a channel's waiting messages may go now.

Each recipient has a queue for each host, and only its first row may go, so that one host's messages
arrive in order whichever server sends them. A silenced alert is skipped.
"""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

from sqlalchemy import Connection, Row, select

from gpufleet_proto.fleet_pb2 import Alert
from gpufleet_server.notify import notices, silences
from gpufleet_server.notify.channel import Channel
from gpufleet_server.notify.deduplication import OwnerMailHistory
from gpufleet_server.notify.outbox import is_firing, load
from gpufleet_server.store.tables import alerts, outbox

GIVE_UP_SECONDS = 7 * 24 * 3600
# About an hour's worth.
MANY_ATTEMPTS = 20
# How long the first alert of a topic waits for others that the same upgrade is about to raise.
GATHER_SECONDS = 2

_WITHOUT_BODIES = select(
    *(column for column in outbox.c if column.name != "body"), alerts.c.host_id
).select_from(outbox.join(alerts))

log = logging.getLogger(__name__)


@dataclass
class Message:
    rows: list[Row[Any]] = field(default_factory=list)
    # The rows that wait behind these.
    followers: list[Row[Any]] = field(default_factory=list)


class Schedule:
    def __init__(self, connection: Connection, channel: Channel, digest_window: float) -> None:
        self._connection, self._channel, self._window = connection, channel, digest_window
        self._now = time.time()
        self.messages: list[Message] = []
        # The ids of rows that need never be sent, and of those that repeat an owner's mail.
        self.needless: list[int] = []
        self.repeats: list[int] = []
        waiting = connection.execute(
            _WITHOUT_BODIES.where(
                outbox.c.channel == channel.name, outbox.c.sent_at.is_(None)
            ).order_by(outbox.c.id)
        ).all()
        self.has_unaddressed_rows = "" not in channel.audience and any(
            not row.recipient for row in waiting
        )
        is_paused = any((row.paused_until or 0) > self._now for row in waiting)
        if waiting and not is_paused and not self.has_unaddressed_rows:
            self._fill(waiting)
        self._add_notices()

    def _add_notices(self) -> None:
        """Add them after the alerts. No silence holds one back, and none waits for another."""
        for row in notices.waiting(self._connection, self._channel.name):
            if self._is_hopeless(row):
                log.error("Gave up on '%s' for the channel %s", row.topic, row.channel)
                self.needless.append(row.id)
            elif row.due_at <= self._now:
                self.messages.append(Message([row]))

    def _fill(self, waiting: Sequence[Any]) -> None:
        self._silences = silences.active(self._connection)
        history_of = cache(partial(OwnerMailHistory, self._connection, self._channel.name))
        queues: dict[tuple[str, str], list[Row[Any]]] = {}
        for row in waiting:
            queues.setdefault((row.recipient, row.host_id), []).append(row)
        under_way = {self._ordering_key(row) for row in waiting if row.due_at > self._now}
        by_topic: dict[object, Message] = {}
        for queue in queues.values():
            if any(row.due_at > self._now for row in queue) or not (
                rows := self._unsilenced(queue)
            ):
                continue
            first, *followers = rows
            if self._is_hopeless(first):
                log.error("Gave up on alert %s for the channel %s", first.alert_id, first.channel)
                self.needless.append(first.id)
            elif self._ordering_key(first) in under_way:
                continue
            elif self._is_to_owner(first) and self._is_repeat(first, history_of(first.recipient)):
                (self.repeats if is_firing(first) else self.needless).append(first.id)
            else:
                key = (first.recipient, first.topic) if self._channel.takes_digests else first.id
                message = by_topic.setdefault(key, Message())
                message.rows.append(first)
                message.followers += followers
        chosen: dict[object, Message] = {}
        # One that the receiver always refuses must not keep the others waiting for ever.
        for message in sorted(by_topic.values(), key=lambda m: (m.rows[0].attempts, m.rows[0].id)):
            if self._ordering_key(message.rows[0]) not in chosen and self._is_due(message):
                chosen[self._ordering_key(message.rows[0])] = message
        self.messages = list(chosen.values())

    def _unsilenced(self, queue: list[Row[Any]]) -> list[Row[Any]]:
        """Return the rows that no silence holds back. An alert that ends meanwhile is dropped."""
        if not self._silences:
            return queue
        endings = {row.alert_id: row for row in queue if not is_firing(row)}
        held = set()
        for row in filter(is_firing, queue):
            if silences.is_silenced(self._alert(row), self._silences):
                held.add(row.id)
                if ending := endings.get(row.alert_id):
                    # An attempt may have got through, and then the ending must be sent.
                    dropped = [row.id] if row.attempts else [row.id, ending.id]
                    self.needless += dropped
                    held.update(dropped)
        return [row for row in queue if row.id not in held]

    def _alert(self, row: Row[Any]) -> Alert:
        """Load the row's alert, or an empty one if another server has just dropped the row."""
        return Alert.FromString(load(self._connection, [row.id]).get(row.id, b""))

    def _is_hopeless(self, row: Row[Any]) -> bool:
        return bool(row.attempts > MANY_ATTEMPTS and self._now - row.created_at > GIVE_UP_SECONDS)

    def _is_to_owner(self, row: Row[Any]) -> bool:
        return row.recipient not in self._channel.audience

    def _is_repeat(self, row: Row[Any], history: OwnerMailHistory) -> bool:
        # An attempt may have got through, so the owner's last message is not known.
        return not row.attempts and history.is_repeat(self._alert(row))

    def _ordering_key(self, row: Row[Any]) -> object:
        """Return a key whose messages go one at a time, since each can make the next needless."""
        if not self._channel.takes_digests:
            return row.id
        return row.recipient, "" if self._is_to_owner(row) else row.topic

    def _is_due(self, message: Message) -> bool:
        """Return True if the message may go now.

        The first on a topic goes almost at once, and further hosts wait out the digest window. The
        window holds up neither a later alert nor a message that reverses its host's last.
        """
        if not self._channel.takes_digests:
            return True
        first = message.rows[0]
        if self._now - min(row.created_at for row in message.rows) < GATHER_SECONDS:
            return False
        recent = (
            select(alerts.c.host_id)
            .select_from(outbox.join(alerts))
            .where(
                outbox.c.channel == first.channel,
                outbox.c.recipient == first.recipient,
                outbox.c.topic == first.topic,
                outbox.c.attempts > 0,
                outbox.c.sent_at > self._now - self._window,
            )
        )
        notified_hosts = set(self._connection.scalars(recent))
        return (
            not notified_hosts
            or any(row.host_id in notified_hosts for row in message.rows)
            or any(map(is_firing, message.followers))
        )
