"""The server's peers, each run as a process: python -m benchmarks.fleet.peers NAME ARGUMENTS"""

import subprocess
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import grpc
from prometheus_client import CollectorRegistry, Gauge, start_http_server
from prometheus_client.parser import text_fd_to_metric_families

from gpufleet_server.data_dir import DataDir
from gpufleet_server.rpc.rate_limits import THREADS
from gpufleet_server.server import GRPC_OPTIONS, allow_many_connections


@contextmanager
def running_peer(*arguments: object) -> Iterator[int]:
    command = [sys.executable, "-m", "benchmarks.fleet.peers", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"ready\n"
            yield process.pid
        finally:
            process.kill()


def do_nothing(data_dir: str, address: str) -> None:
    """Answer every call with an empty message, over the same TLS."""
    allow_many_connections()
    empty = grpc.unary_unary_rpc_method_handler(lambda _request, _context: b"")
    methods = dict.fromkeys(("ReportPartial", "Heartbeat", "CountUsage"), empty)
    handlers = [grpc.method_handlers_generic_handler("gpufleet.v1.AgentService", methods)]
    server = grpc.server(ThreadPoolExecutor(THREADS), handlers, options=GRPC_OPTIONS)
    identity = DataDir(Path(data_dir)).authority.server_identity([])
    server.add_secure_port(address, grpc.ssl_server_credentials([identity]))
    server.start()
    print("ready", flush=True)
    server.wait_for_termination()


def gauges(exposition: str, address: str) -> None:
    """Serve the exposition file's series from plain Gauge objects."""
    registry, by_name = CollectorRegistry(), {}
    with open(exposition, encoding="utf-8") as lines:
        for family in text_fd_to_metric_families(lines):
            for name, labels, value, *_ in family.samples:
                if name not in by_name:
                    by_name[name] = Gauge(name, family.documentation, labels, registry=registry)
                (by_name[name].labels(**labels) if labels else by_name[name]).set(value)
    host, port = address.split(":")
    start_http_server(int(port), host, registry)
    print("ready", flush=True)
    threading.Event().wait()


if __name__ == "__main__":
    {"do-nothing": do_nothing, "gauges": gauges}[sys.argv[1]](*sys.argv[2:])
