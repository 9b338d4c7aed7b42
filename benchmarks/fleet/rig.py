"""A server on a copy of a kept fleet, with that fleet's agents and a webhook."""

import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp
from typing import NamedTuple

from sqlalchemy import Executable, select

from benchmarks.fleet.kept import KeptFleet
from benchmarks.fleet.load import Load
from benchmarks.fleet.server import MeasuredServer, mebibytes_of, station_with
from benchmarks.usage import cpu_seconds
from gpufleet_server.store.database import Database
from gpufleet_server.store.tables import outbox
from tests.support.lab import postgresql
from tests.support.services import Receiver

# CUDA 12 does not run under it.
BREAKING_DRIVER = "470.256.02"
UNSENT = select(outbox.c.id).where(outbox.c.sent_at.is_(None)).limit(1)


class Steady(NamedTuple):
    cores: float
    mebibytes: float
    p99: float
    failed_calls: int

    def __str__(self) -> str:
        failed = f", {self.failed_calls} calls failed" if self.failed_calls else ""
        cost = f"{self.cores:.2f} core, {self.mebibytes:,.0f} MiB"
        return f"{cost}, p99 {self.p99 * 1000:,.0f} ms{failed}"


def steady(load: Load, pid: int) -> Steady:
    """Measure a server under steady load. Memory is the highest of a sample every 2 s."""
    load.wait(2)
    load.latencies.clear()
    load.errors.clear()
    seconds = load.interval if len(load.agents) > 1000 else 12
    started, cpu, peak = time.monotonic(), cpu_seconds(pid), 0.0
    while time.monotonic() - started < seconds:
        load.wait(2)
        peak = max(peak, mebibytes_of(pid))
    cores = (cpu_seconds(pid) - cpu) / (time.monotonic() - started)
    return Steady(cores, peak, load.p99(), load.errors.total())


@dataclass
class Rig:
    server: MeasuredServer
    load: Load
    receiver: Receiver
    database: Database

    def rows(self, query: Executable) -> list[tuple]:
        with self.database.reading() as connection:
            return list(map(tuple, connection.execute(query)))

    def breakable(self) -> list[int]:
        """Return the numbers of the Linux hosts whose driver works."""
        hosts = (agent.host for agent in self.load.agents)
        return [host.number for host in hosts if host.os == "linux" and not host.kernel_module]

    def all_reported(self) -> bool:
        return not any(agent.has_changes for agent in self.load.agents)

    def wait_until(self, condition: Callable[[], object], seconds: float = 600) -> None:
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, self.server.output()[-2000:]
            self.load.wait(0.2)


@contextmanager
def running_rig(
    work: Path, fleet: KeptFleet, database: str = "sqlite", **rates: float
) -> Iterator[Rig]:
    """Start a server. The fleet reaches PostgreSQL by `gpufleet move-database`."""
    with ExitStack() as stack:
        folder = Path(mkdtemp(prefix="rig-", dir=work))
        stack.callback(shutil.rmtree, folder)
        station, url = station_with(folder, fleet.data), f"sqlite:///{folder}/server/gpufleet.db"
        if database == "postgresql":
            url = stack.enter_context(postgresql(durable=True))()
            done = station.run("move-database", url, "--data-dir", folder / "server", timeout=600)
            assert done.returncode == 0, done.stderr
        receiver = stack.enter_context(closing(Receiver()))
        flags = "--webhook", receiver.url, "--database", url
        server = stack.enter_context(closing(MeasuredServer(station, *flags)))
        joined = zip(fleet.hosts, fleet.secrets, strict=True)
        load = stack.enter_context(closing(Load(server.admin, joined, **rates)))
        yield Rig(server, load, receiver, stack.enter_context(closing(Database(url))))
