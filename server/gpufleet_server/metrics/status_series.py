"""The counts of `gpufleet status`, so that a graph shows whether the backlog grows."""

from collections.abc import Iterator
from dataclasses import dataclass

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from gpufleet_proto.fleet_pb2 import StatusRequest
from gpufleet_proto.status_text import KINDS
from gpufleet_server.fleet.cache import Fleet
from gpufleet_server.status.report import status


@dataclass(frozen=True)
class StatusSeries(Collector):
    fleet: Fleet

    def describe(self) -> Iterator[Metric]:
        """Yield the empty family, or registering it would judge the whole fleet."""
        yield _family()

    def collect(self) -> Iterator[Metric]:
        counts, family = status(self.fleet, StatusRequest()).hosts_by_kind, _family()
        for kind in KINDS:
            family.add_metric([kind], counts[kind])
        yield family


def _family() -> GaugeMetricFamily:
    help_text = "The hosts that gpufleet status lists under this kind."
    return GaugeMetricFamily("gpufleet_attention_hosts", help_text, labels=["kind"])
