"""A real server under load, and what is measured of it from outside."""

import shutil
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil
from sqlalchemy import Executable

from benchmarks.fleet.load import Load
from benchmarks.usage import MIB, cpu_seconds, resident_bytes
from gpufleet_server.store.database import Database
from tests.support.services import Receiver, Server, get
from tests.support.workstation import Workstation


class Steady(NamedTuple):
    cores: float
    mebibytes: float
    p99: float
    failed_calls: int

    def __str__(self) -> str:
        failed = f", {self.failed_calls} calls failed" if self.failed_calls else ""
        cost = f"{self.cores:.2f} core, {self.mebibytes:,.0f} MiB"
        return f"{cost}, p99 {self.p99 * 1000:,.0f} ms{failed}"


def steady(load: Load, pid: int, seconds: float) -> Steady:
    """Measure the server under steady load. Memory is the highest of a sample each second."""
    load.wait(3)
    assert psutil.Process(pid).status() != psutil.STATUS_ZOMBIE, "the server has ended"
    load.latencies.clear()
    load.errors.clear()
    started, cpu, peak = time.monotonic(), cpu_seconds(pid), 0
    while time.monotonic() - started < seconds:
        load.wait(1)
        peak = max(peak, resident_bytes(pid))
    cores = (cpu_seconds(pid) - cpu) / (time.monotonic() - started)
    return Steady(cores, peak / MIB, load.p99(), load.errors.total())


def seconds_of(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


@dataclass
class Rig:
    server: Server
    load: Load
    receiver: Receiver
    database: Database

    @property
    def pid(self) -> int:
        return self.server.popen.pid

    def rows(self, query: Executable) -> list[tuple]:
        with self.database.reading() as connection:
            return list(map(tuple, connection.execute(query)))

    def command_seconds(self, *arguments: str) -> float:
        """Time a whole `gpufleet` process, including its output."""
        token, started = self.server.admin, time.perf_counter()
        done = self.server.station.run(*arguments, timeout=600, GPUFLEET_TOKEN=token)
        assert done.returncode in (0, 1), done.stderr
        assert done.stdout
        return time.perf_counter() - started

    def page_seconds(self, path: str) -> float:
        url = f"http://{self.server.http}{path}"
        return statistics.median(seconds_of(lambda: get(url)) for _ in range(7))

    def postgresql_cpu(self) -> float:
        """Return the CPU seconds of PostgreSQL's processes, running and ended."""
        with self.database.reading() as connection:
            own = connection.exec_driver_sql("SELECT pg_backend_pid()").scalar_one()
            postmaster = psutil.Process(own).parent()
        return sum(cpu_seconds(process.pid) for process in [postmaster, *postmaster.children()])

    def wait_until(self, condition: Callable[[], object], seconds: float = 600) -> None:
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, self.server.output()[-2000:]
            self.load.wait(0.5)


@contextmanager
def running_rig(folder: Path, **rates: float) -> Iterator[Rig]:
    shutil.rmtree(folder, ignore_errors=True)
    with ExitStack() as stack:
        receiver = stack.enter_context(closing(Receiver()))
        url = f"sqlite:///{folder}/gpufleet.db"
        flags = "--webhook", receiver.url, "--database", url
        server = stack.enter_context(closing(Server(Workstation(folder), *flags)))
        load = stack.enter_context(closing(Load(server.token(), **rates)))
        yield Rig(server, load, receiver, stack.enter_context(closing(Database(url))))
