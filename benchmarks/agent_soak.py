"""The daemon for 20 minutes at a raised rate: its memory and open files must stay flat.

It has the 50 environments of `benchmarks.homes` and a real server. It sends a heartbeat every
second, 30 times as often as by default, and searches every 5 s, 60 times as often. Every 8 s one
environment loses its cuDNN or gets it back, and another appears or goes. Each second the daemon's
own resident size, open files and threads are sampled. The second quarter of the run is compared
with the last; the first is left to caches that fill.
"""

import itertools
import shutil
import statistics
import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from pathlib import Path

import psutil

from benchmarks.figures import Figure
from benchmarks.homes import BusyWorkstation, station_with_two_gpus
from benchmarks.usage import MIB
from tests.support.services import Server
from tests.support.trees import working_env

CHANGE_SECONDS = 8
# The allocator takes and returns memory a megabyte at a time.
_ALLOWED_GROWTH = {"MiB resident": 1.0, "open files": 0, "threads": 0}


def measure(work: Path, quick: bool) -> Iterator[Figure]:
    busy, station = BusyWorkstation(work, quick), station_with_two_gpus(work)
    seconds, samples = 60 if quick else 1200, []
    with ExitStack() as stack:
        server = stack.enter_context(closing(Server(station)))
        raised = ("--heartbeat", "1s", "--search-interval", "5s")
        agent = stack.enter_context(closing(busy.start_agent(station, server, *raised)))
        changes = stack.enter_context(closing(_changes(busy.homes / "user01")))
        daemon, end = psutil.Process(agent.popen.pid), time.monotonic() + seconds
        while time.monotonic() < end:
            if len(samples) % CHANGE_SECONDS == 0:
                next(changes)
            samples.append((daemon.memory_info().rss / MIB, daemon.num_fds(), daemon.num_threads()))
            time.sleep(1)
        assert agent.popen.poll() is None, agent.output()
        alerts = len(server.ask("alerts", "--since", "1d")["alerts"])
    assert alerts, "the changes were not noticed"
    quarter = len(samples) // 4
    for (unit, allowed), series in zip(
        _ALLOWED_GROWTH.items(), zip(*samples, strict=True), strict=True
    ):
        # A child's pipes and thread come and go, so for those it is the floor that counts.
        level = statistics.median if allowed else min
        early, late = level(series[quarter : 2 * quarter]), level(series[-quarter:])
        yield Figure(
            f"agent soak, {seconds // 60} min and {alerts} alerts: {unit}",
            f"{late:.3g} at the end",
            f"{early:.3g} in its second quarter",
            "flat",
            late - early <= allowed,
        )


def _changes(home: Path) -> Generator[None, None, None]:
    """Make one change at each step. Closing the generator restores the home."""
    (cudnn,) = home.glob("venvs/tf0/lib/python*/site-packages/nvidia/cudnn")
    aside, temporary = cudnn.with_name("aside"), home / "passing"
    try:
        for number in itertools.count():
            cudnn.rename(aside)
            working_env(temporary / f"env{number}")
            yield
            aside.rename(cudnn)
            shutil.rmtree(temporary)
            yield
    finally:
        shutil.rmtree(temporary, ignore_errors=True)
        if aside.exists():
            aside.rename(cudnn)
