"""The server for 20 minutes at a raised rate: its memory and open files must stay flat.

300 hosts send a heartbeat every 3 s and change once a minute: the changes of 30,000 hosts. Every
5 s a host breaks or is fixed, one reconnects, and /metrics, the page and a query are read. The
second quarter of the run is compared with the last; the first is left to caches that fill.
"""

import itertools
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks.figures import Figure
from benchmarks.fleet.rig import running_rig
from benchmarks.usage import MIB
from gpufleet._internal.rpc import ask
from gpufleet_proto.fleet_pb2 import FindRequest
from tests.support.services import get

_ALLOWED_GROWTH = {"MiB resident": 0.05, "open files": 0.02}


def measure(work: Path, quick: bool) -> Iterator[Figure]:
    seconds, samples = 60 if quick else 1200, []
    with running_rig(work / "server-soak", interval=3, changing_a_minute=1) as rig:
        rig.load.grow_to(30 if quick else 300)
        process, end = psutil.Process(rig.pid), time.monotonic() + seconds
        for step in itertools.takewhile(lambda _: time.monotonic() < end, itertools.count()):
            with (agent := rig.load.agents[step // 2 % len(rig.load.agents)]).lock:
                agent.station.driver = "580.95.05" if step % 2 else "470.256.02"
                agent.has_changes = True
                agent.link.close()
            for path in ("/metrics", "/"):
                get(f"http://{rig.server.http}{path}")
            ask(rig.server.admin, "Find", FindRequest(packages=["torch==2.5.1"]))
            rig.load.wait(5)
            samples.append((process.memory_info().rss / MIB, process.num_fds()))
        reports = sum(sender.acknowledged for sender in rig.load.agents)
    quarter = len(samples) // 4
    for (unit, share), series in zip(
        _ALLOWED_GROWTH.items(), zip(*samples, strict=True), strict=True
    ):
        early, late = map(statistics.median, (series[quarter : 2 * quarter], series[-quarter:]))
        yield Figure(
            f"server soak, {seconds // 60} min and {reports:,} reports: {unit}",
            f"{late:.0f} at the end",
            f"{early:.0f} in its second quarter",
            f"flat, within {share:.0%}",
            late <= early * (1 + share),
        )
