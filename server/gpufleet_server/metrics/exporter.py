"""Answers a scrape. Only the hosts that have changed since the last one are formatted again."""

import threading
from collections.abc import Iterator, Sequence
from itertools import chain

from prometheus_client import disable_created_metrics
from prometheus_client.exposition import generate_latest
from sqlalchemy import func, select

from gpufleet_server.alerts import listing, outlines
from gpufleet_server.fleet.cache import Fleet
from gpufleet_server.fleet.host import HostView
from gpufleet_server.metrics import families, usage_series
from gpufleet_server.metrics.host_series import HostSeries
from gpufleet_server.metrics.server_metrics import ServerMetrics
from gpufleet_server.runtime.pacing import paced
from gpufleet_server.store.tables import outbox

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_HOSTS_PER_CHUNK = 250
_WAITING = (
    select(outbox.c.channel, func.count())
    .where(outbox.c.sent_at.is_(None), outbox.c.attempts > 0)
    .group_by(outbox.c.channel)
)


class Exporter:
    def __init__(self, fleet: Fleet, metrics: ServerMetrics, channels: Sequence[str]) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._fleet, self._metrics, self._channels = fleet, metrics, channels
        self._series: dict[HostView, HostSeries] = {}
        self._usage = usage_series.UsageSeries(fleet)
        self._lock = threading.Lock()

    def scrape(self) -> Iterator[bytes]:
        """Return the text in chunks, or raise before the first if the database is unreadable."""
        # A scrape without the fleet would end every alert in Prometheus.
        hosts = self._fleet.hosts()
        kinds = outlines.kinds_of(outlines.of_hosts(self._fleet.database, hosts))
        with self._fleet.database.reading() as connection:
            alerted = listing.card_faults(connection)
            waiting = {row[0]: row[1] for row in connection.execute(_WAITING)}
        for channel in self._channels:
            self._metrics.outbox.labels(channel).set(waiting.get(channel, 0))
        self._metrics.database_up.set(not self._fleet.database.problem())
        with self._lock:
            known, by_host, statuses, readings = self._series, {}, [], []
            for host in paced(hosts):
                series = by_host[host] = known.get(host) or HostSeries(host)
                statuses.append(series.status(alerted.get(host.id, ())))
                readings.append(series.readings(self._fleet.presence(host.row)))
            self._series = by_host
        return chain(
            _joined(families.INVENTORY, [series.inventory for series in by_host.values()]),
            _joined(families.STATUS, statuses),
            _joined(families.READINGS, readings),
            _joined(
                families.ALERTS,
                [s.alerts(kinds[h.id]) for h, s in by_host.items() if h.id in kinds],
            ),
            _joined(usage_series.FAMILIES, [self._usage.lines()]),
            [generate_latest(self._metrics.registry)],
        )


def _joined(names: dict[str, str], by_host: list[list[str]]) -> Iterator[bytes]:
    for index, (name, help_text) in enumerate(names.items()):
        kind = "counter" if name.endswith("_total") else "gauge"
        yield f"# HELP gpufleet_{name} {help_text}\n# TYPE gpufleet_{name} {kind}\n".encode()
        for start in range(0, len(by_host), _HOSTS_PER_CHUNK):
            batch = by_host[start : start + _HOSTS_PER_CHUNK]
            if chunk := "".join([lines[index] for lines in batch]):
                yield chunk.encode()
