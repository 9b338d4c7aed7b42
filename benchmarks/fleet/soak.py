"""The server for 20 minutes at a raised rate: its memory and open files must stay flat.

300 varied hosts send a heartbeat every 3 s and change once a minute: the changes of 30,000 hosts.
Every 5 s a host breaks or is fixed, one reconnects, and /metrics, the page and a query are read.
The second quarter of the run is compared with the last; the first is left to caches that fill.
"""

import itertools
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks.figures import Figure
from benchmarks.fleet.kept import kept_fleet
from benchmarks.fleet.rig import BREAKING_DRIVER, running_rig
from benchmarks.fleet.server import mebibytes_of
from gpufleet._internal.rpc import ask
from gpufleet_proto.fleet_pb2 import FindRequest
from tests.support.services import get

_ALLOWED_GROWTH = {"MiB resident": 0.05, "open files": 0.02}


def measure(work: Path, quick: bool) -> Iterator[Figure]:
    seconds, samples = 60 if quick else 1200, []
    fleet = kept_fleet(work, 20 if quick else 300)
    with running_rig(work, fleet, interval=3, changing_a_minute=1) as rig:
        rig.load.connect()
        numbers = rig.breakable()
        process, end = psutil.Process(rig.server.pid), time.monotonic() + seconds
        for step in itertools.takewhile(lambda _: time.monotonic() < end, itertools.count()):
            with (agent := rig.load.agents[numbers[step // 2 % len(numbers)]]).lock:
                agent.host.driver = "580.95.05" if step % 2 else BREAKING_DRIVER
                agent.has_changes = True
                agent.link.close()
            for path in ("/metrics", "/"):
                get(f"http://{rig.server.http}{path}")
            ask(rig.server.admin, "Find", FindRequest(packages=["torch==2.5.1"]))
            rig.load.wait(5)
            samples.append((mebibytes_of(process.pid), process.num_fds()))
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
