"""The server's own health. Unlike the fleet's series, these differ from server to server."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, ProcessCollector

from gpufleet_proto import __version__

_SECONDS = (0.005, 0.025, 0.1, 0.25, 1, 5, 20)


class ServerMetrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        Info("gpufleet_server", "The server.", registry=registry).info({"version": __version__})
        self.database_up = Gauge(
            "gpufleet_server_database_up", "Its database reads and writes.", registry=registry
        )
        self.outbox = Gauge(
            "gpufleet_server_outbox_messages",
            "Messages that a channel has not yet taken, after a try.",
            ["channel"],
            registry=registry,
        )
        self._calls = Counter(
            "gpufleet_server_calls",
            "gRPC calls, by outcome.",
            ["method", "code"],
            registry=registry,
        )
        self._seconds = Histogram(
            "gpufleet_server_call_duration_seconds",
            "How long gRPC calls took.",
            ["method"],
            buckets=_SECONDS,
            registry=registry,
        )

    def count_call(self, method: str, code: str, seconds: float) -> None:
        self._calls.labels(method, code).inc()
        self._seconds.labels(method).observe(seconds)
