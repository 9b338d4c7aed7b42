"""Mails the fleet's status once a week, on each mail channel that has `weekly`."""

import time
from collections.abc import Iterator, Sequence
from datetime import datetime

from gpufleet_proto import fleet_pb2 as pb
from gpufleet_proto import status_text
from gpufleet_proto.text import counted, printable
from gpufleet_server.fleet.cache import Fleet
from gpufleet_server.notify import notices
from gpufleet_server.notify.channel import Channel
from gpufleet_server.notify.mail import Mail
from gpufleet_server.status.report import status


class WeeklyMail:
    def __init__(self, fleet: Fleet, channels: Sequence[Channel]) -> None:
        self._fleet = fleet
        self._channels = [channel for channel in channels if isinstance(channel, Mail)]
        # Until the agents have had time to call, a server that was down takes them all for silent.
        self._ready_at = time.monotonic() + fleet.silent_after

    def sweep(self) -> None:
        if time.monotonic() >= self._ready_at:
            self.queue_what_is_due(datetime.now())

    def queue_what_is_due(self, now: datetime) -> None:
        for channel in self._channels:
            if channel.weekly:
                # By the week, so that servers in two time zones agree.
                self._queue(channel, f"weekly {channel.weekly.latest(now):%G-W%V}")

    def _queue(self, channel: Mail, key: str) -> None:
        database = self._fleet.database
        with database.reading() as connection:
            if all(notices.is_known(connection, channel.name, to, key) for to in channel.audience):
                return
        reply = status(self._fleet, pb.StatusRequest(selection={"groups": channel.groups}))
        if not reply.hosts:
            return
        things = counted(len(reply.items) + reply.items_left_out, "thing")
        notice = pb.Notice(
            subject=f"[gpufleet] Weekly status: {things} to attend to",
            text="\n".join(map(printable, _lines(reply))),
        )
        with database.writing(alone=True) as connection:
            for recipient in channel.audience:
                notices.enqueue_once(connection, channel.name, recipient, key, notice)


def _lines(reply: pb.StatusReply) -> Iterator[str]:
    yield from (status_text.headline(reply), "")
    for item in reply.items:
        label = status_text.KINDS[item.kind]
        yield f"[{label}] {status_text.hosts_text(item)}: {item.summary}"
        yield from (f"  {item.next_step}", "")
    yield status_text.footnote(reply)
