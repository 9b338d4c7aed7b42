"""A real server's process, and what is measured of it from outside. Its workers count with it."""

import shutil
import statistics
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.usage import MIB, cpu_seconds, workers_bytes
from gpufleet._internal.rpc import ask
from gpufleet_proto.fleet_pb2 import Selection
from tests.support.services import Server, get
from tests.support.trees import write
from tests.support.workstation import Workstation

COMMAND_SECONDS = 60
_ROOMS = "".join(f'room-{number} = ["ws-*{number}"]\n' for number in range(10))


class Cost(NamedTuple):
    seconds: float
    server_cpu: float
    is_answered: bool = True

    def __str__(self) -> str:
        time_taken = f"{self.seconds:.2f} s, with {self.server_cpu:.2f} s of the server's CPU"
        return time_taken if self.is_answered else f"no answer in {time_taken}"


def station_with(folder: Path, data: Path | None) -> Workstation:
    """Return a place for a server, with a copy of that data folder."""
    station = Workstation(folder)
    write(folder / "gpufleet.toml", f"[groups]\n{_ROOMS}")
    if data:
        shutil.copytree(data, folder / "server")
    return station


def mebibytes_of(pid: int) -> float:
    return (psutil.Process(pid).memory_info().rss + workers_bytes(pid)) / MIB


class MeasuredServer(Server):
    def __init__(self, station: Workstation, *flags: str) -> None:
        # The hosts of a kept fleet last called long ago, and must count as online.
        super().__init__(station, "--silent-after", "365d", *flags)

    @property
    def pid(self) -> int:
        return self.popen.pid

    def restart(self) -> Cost:
        """Time a start, until every host has been listed."""
        token = self.admin
        self.stop()
        started = time.perf_counter()
        self.start()
        ask(token, "ListHosts", Selection())
        return Cost(time.perf_counter() - started, cpu_seconds(self.pid))

    def cost_of(self, line: str) -> Cost:
        """Time a whole `gpufleet` process, including its output."""
        variables = self.station.variables | {"GPUFLEET_TOKEN": self.admin}
        cpu, started, is_answered = cpu_seconds(self.pid), time.perf_counter(), True
        with (self.station.folder / "output").open("wb") as output:
            try:
                done = subprocess.run(
                    [self.station.program, *line.split()],
                    env=variables,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=subprocess.PIPE,
                    timeout=COMMAND_SECONDS,
                )
                assert done.returncode in (0, 1, 4), (done.returncode, done.stderr[-300:])
                assert output.tell(), done.stderr
            except subprocess.TimeoutExpired:
                is_answered = False
        return Cost(time.perf_counter() - started, cpu_seconds(self.pid) - cpu, is_answered)

    def page_seconds(self, path: str) -> float:
        """Return the median of seven fetches."""
        times = []
        for _ in range(7):
            started = time.perf_counter()
            get(f"http://{self.http}{path}")
            times.append(time.perf_counter() - started)
        return statistics.median(times)

    def wait_until_idle(self) -> None:
        """Wait for a second in which it takes under a fifth of a core, or else for a minute."""
        for _ in range(60):
            before = cpu_seconds(self.pid)
            time.sleep(1)
            if cpu_seconds(self.pid) - before < 0.2:
                return
