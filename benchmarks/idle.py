"""The daemon left alone for 10 minutes, beside Debian's prometheus-node-exporter.

The agent has its default settings, the 50 environments of `benchmarks.homes`, two stand-in GPUs
that give every reading, and a real server. The exporter has its default collectors, and is scraped
every 15 s. The time starts once the server has the first report, and holds two searches. CPU time
includes children. Memory is what a process and its children have resident, a shared library counted
once, as the mean of samples 0.1 s apart.
A heartbeat's size is all that the agent sends over TCP, TLS and HTTP/2 included, divided by
the number of heartbeats.
"""

import re
import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

import psutil

from benchmarks.figures import Figure
from benchmarks.homes import BusyWorkstation, station_with_two_gpus
from benchmarks.usage import MIB, cpu_seconds, resident_bytes
from tests.support.programs import require
from tests.support.services import Process, Server, free_address, get, wait_until

HEARTBEAT_SECONDS, SCRAPE_SECONDS = 30, 15


def measure(work: Path, quick: bool) -> Iterator[Figure]:
    busy, station = BusyWorkstation(work, quick), station_with_two_gpus(work)
    seconds, address = 60 if quick else 600, free_address()
    exporting = [require("prometheus-node-exporter"), f"--web.listen-address={address}"]
    with ExitStack() as stack:
        server = stack.enter_context(closing(Server(station)))
        exporter = stack.enter_context(closing(Process(exporting, station.folder / "exporter.log")))
        agent = stack.enter_context(closing(busy.start_agent(station, server)))
        wait_until(lambda: get(f"http://{address}/metrics"))
        # Past the first heartbeat, and so that the time ends after the last search.
        time.sleep(5)
        pids = agent.popen.pid, exporter.popen.pid
        cpu_before, sent_before = list(map(cpu_seconds, pids)), bytes_sent_to(server.address)
        samples, started, scrapes = [], time.monotonic(), 0
        while (passed := time.monotonic() - started) < seconds:
            if passed >= scrapes * SCRAPE_SECONDS:
                get(f"http://{address}/metrics")
                scrapes += 1
            if all(sample := [resident_bytes(pid) / MIB for pid in pids]):
                samples.append(sample)
            time.sleep(0.1)
        ours, theirs = (
            (cpu_seconds(pid) - before) / seconds
            for pid, before in zip(pids, cpu_before, strict=True)
        )
        own, peers = map(_anonymous_mib, pids)
        per_beat = (bytes_sent_to(server.address) - sent_before) / (seconds // HEARTBEAT_SECONDS)
    own_sizes, peer_sizes = zip(*samples, strict=True)
    mean, peer_mean = statistics.mean(own_sizes), statistics.mean(peer_sizes)
    what = f"idle daemon, {seconds // 60} min"
    yield Figure(
        f"{what}: resident memory",
        f"{mean:.1f} MiB ({own:.1f} not backed by files; {max(own_sizes):.1f} at its peak)",
        f"node-exporter: {peer_mean:.1f} MiB ({peers:.1f} not backed by files)",
        "at most 3 times",
        mean <= 3 * peer_mean,
    )
    yield Figure(
        f"{what}: CPU",
        f"{ours:.2%} of a core",
        f"node-exporter: {theirs:.2%}",
        "at most 1%",
        ours <= 0.01,
    )
    yield Figure(
        f"{what}: heartbeat", f"{per_beat:.0f} bytes", "", "under 1 KB", 0 < per_beat < 1000
    )


def _anonymous_mib(pid: int) -> float:
    memory = psutil.Process(pid).memory_info()
    return float(memory.rss - memory.shared) / MIB


def bytes_sent_to(address: str) -> int:
    """Return the kernel's count of bytes sent on the long-lived connection to `address`."""
    command = [require("ss"), "--tcp", "--info", "--numeric", "dst", address]
    return sum(
        map(int, re.findall(r"bytes_sent:(\d+)", subprocess.check_output(command, text=True)))
    )
