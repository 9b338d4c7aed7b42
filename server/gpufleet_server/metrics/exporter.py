"""A scrape. Only the hosts that have changed since the last one are written anew."""

import threading
from collections.abc import Iterator, Sequence
from itertools import chain

from prometheus_client import disable_created_metrics
from prometheus_client.exposition import generate_latest
from sqlalchemy import func, select

from gpufleet_server.alerts import listing
from gpufleet_server.fleet.cache import Fleet
from gpufleet_server.fleet.host import HostView
from gpufleet_server.metrics import families
from gpufleet_server.metrics.host_series import HostSeries, labels
from gpufleet_server.metrics.server_metrics import ServerMetrics
from gpufleet_server.runtime.pacing import paced
from gpufleet_server.store.tables import outbox

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_HOSTS_TO_A_PIECE = 250
_WAITING = (
    select(outbox.c.channel, func.count())
    .where(outbox.c.sent_at.is_(None), outbox.c.attempts > 0)
    .group_by(outbox.c.channel)
)


class Exporter:
    def __init__(self, fleet: Fleet, own: ServerMetrics, channels: Sequence[str]) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._fleet, self._own, self._channels = fleet, own, channels
        self._texts: dict[HostView, HostSeries] = {}
        self._lock = threading.Lock()

    def scrape(self) -> Iterator[bytes]:
        """A piece at a time. If the database cannot be read it raises before the first, since a
        scrape without the fleet would end every alert in Prometheus."""
        hosts = self._fleet.hosts()
        with self._fleet.database.reading() as connection:
            silenced = listing.open_kinds(connection)
            alerted = listing.card_faults(connection)
            waiting = {row[0]: row[1] for row in connection.execute(_WAITING)}
        for channel in self._channels:
            self._own.outbox.labels(channel).set(waiting.get(channel, 0))
        self._own.database_up.set(not self._fleet.database.problem())
        with self._lock:
            known, texts, statuses, readings = self._texts, {}, [], []
            for host in paced(hosts):
                text = texts[host] = known.get(host) or HostSeries(host)
                statuses.append(text.status(alerted.get(host.row.id, ())))
                readings.append(text.readings(self._fleet.presence(host.row)))
            self._texts = texts
        return chain(
            _joined(families.INVENTORY, [one.inventory for one in texts.values()]),
            _joined(families.STATUS, statuses),
            _joined(families.READINGS, readings),
            _joined(families.ALERTS, _alerts(texts, silenced)),
            [generate_latest(self._own.registry)],
        )


def _alerts(
    texts: dict[HostView, HostSeries], silenced: dict[tuple[str, str], bool]
) -> list[list[str]]:
    by_id = {host.row.id: text for host, text in texts.items()} if silenced else {}
    lines = []
    for (host_id, kind), is_silenced in sorted(silenced.items()):
        if text := by_id.get(host_id):
            rest = f"{{{text.host_label}{labels(kind=kind)}}} 1\n"
            lines.append(
                ["gpufleet_alert_active" + rest, ("gpufleet_alert_silenced" + rest) * is_silenced]
            )
    return lines


def _joined(names: dict[str, str], by_host: list[list[str]]) -> Iterator[bytes]:
    for place, (name, text) in enumerate(names.items()):
        yield families.heading(name, text)
        for start in range(0, len(by_host), _HOSTS_TO_A_PIECE):
            some = by_host[start : start + _HOSTS_TO_A_PIECE]
            if piece := "".join([lines[place] for lines in some]):
                yield piece.encode()
