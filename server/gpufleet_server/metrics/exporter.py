"""A scrape. Only the hosts that have changed since the last one are written anew."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

from prometheus_client import disable_created_metrics
from prometheus_client.exposition import generate_latest
from sqlalchemy import func, select

from gpufleet_server.alerts import queries
from gpufleet_server.fleet import Fleet
from gpufleet_server.member import Member
from gpufleet_server.metrics import families, host_text
from gpufleet_server.metrics.own import OwnMetrics
from gpufleet_server.store.tables import outbox

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_WAITING = (
    select(outbox.c.channel, func.count())
    .where(outbox.c.sent_at.is_(None), outbox.c.attempts > 0)
    .group_by(outbox.c.channel)
)


@dataclass
class _Kept:
    inventory: list[bytes]
    pulse: list[bytes] = field(default_factory=list)
    # The row's revision and the presence that `pulse` was written for.
    as_of: tuple[int, str] | None = None


class Exporter:
    def __init__(self, fleet: Fleet, own: OwnMetrics, channels: Sequence[str]) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._fleet, self._own, self._channels = fleet, own, channels
        self._kept: dict[Member, _Kept] = {}
        self._lock = threading.Lock()

    def scrape(self) -> Iterator[bytes]:
        """A family at a time. If the database cannot be read it raises before the first, since a
        scrape without the fleet would end every alert in Prometheus."""
        members = self._fleet.members()
        with self._fleet.database.reading() as connection:
            silenced = queries.open_kinds(connection)
            waiting = {row[0]: row[1] for row in connection.execute(_WAITING)}
        for channel in self._channels:
            self._own.outbox.labels(channel).set(waiting.get(channel, 0))
        self._own.database_up.set(not self._fleet.database.problem())
        with self._lock:
            self._kept = {member: self._current(member) for member in members}
            inventories = [one.inventory for one in self._kept.values()]
            pulses = [one.pulse for one in self._kept.values()]
        return chain(
            _joined(families.INVENTORY, inventories),
            _joined(families.PULSE, pulses),
            _joined(families.ALERTS, _alerts(members, silenced)),
            [generate_latest(self._own.registry)],
        )

    def _current(self, member: Member) -> _Kept:
        kept = self._kept.get(member) or _Kept(host_text.inventory(member))
        now = member.row.revision, self._fleet.presence(member.row)
        if kept.as_of != now:
            kept.pulse, kept.as_of = host_text.pulse(member, now[1]), now
        return kept


def _alerts(members: Sequence[Member], silenced: dict[tuple[str, str], bool]) -> list[list[bytes]]:
    by_id = {member.row.id: member for member in members} if silenced else {}
    texts = []
    for (host_id, kind), is_silenced in sorted(silenced.items()):
        if member := by_id.get(host_id):
            rest = f"{{{host_text.hostname(member)}{host_text.labels(kind=kind)}}} 1\n".encode()
            texts.append(
                [b"gpufleet_alert_active" + rest, (b"gpufleet_alert_silenced" + rest) * is_silenced]
            )
    return texts


def _joined(names: dict[str, str], hosts: list[list[bytes]]) -> Iterator[bytes]:
    for place, (name, text) in enumerate(names.items()):
        yield b"".join([families.heading(name, text), *[host[place] for host in hosts]])
