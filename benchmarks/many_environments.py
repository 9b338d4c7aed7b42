"""An agent with 500 environments, idle and after one change, beside an agent with only that one.

The environments are hard-linked copies of real PyTorch and TensorFlow installs, and all are one
owner's. A folder in which the agent watches nothing is a symbolic link, to save the disk. Each
agent has two stand-in GPUs and a real server. The idle time is also the search interval, so it
holds one search, which by default comes only every 5 minutes. CPU time includes children. The
change removes cuDNN from one environment, or puts it back. Its delay ends at the webhook, its CPU
time is what the agent took beyond its idle rate, and its bytes are all that it sent over TCP.
"""

import os
import statistics
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

from benchmarks.figures import Figure
from benchmarks.homes import TENSORFLOW, installed, station_with_two_gpus
from benchmarks.idle import bytes_sent_to
from benchmarks.usage import MIB, cpu_seconds, resident_bytes
from gpufleet_agent.scanning.scanner import Scanner
from gpufleet_agent.scanning.scope import Scope
from gpufleet_proto.scan_pb2 import AgentMemory
from tests.support.services import Agent, Receiver, Server, wait_until

TORCH = ("torch==2.6.0", "torchvision==0.21.0", "torchaudio==2.6.0", "numpy==1.26.4")
_FIRST_SCAN_SECONDS = 1800


class _Cost(NamedTuple):
    cpu: float
    sent: float
    delay: float

    def __str__(self) -> str:
        return f"{self.cpu:.2f} CPU-s, {self.sent / 1000:.1f} KB sent, {self.delay:.1f} s"


class _Host:
    def __init__(self, stack: ExitStack, work: Path, templates: list[Path], count: int) -> None:
        self._stack, self._count = stack, count
        self._station = station_with_two_gpus(work)
        self._receiver = stack.enter_context(closing(Receiver()))
        webhook = "--webhook", self._receiver.url
        self._server = stack.enter_context(closing(Server(self._station, *webhook)))
        for first, template in enumerate(templates):
            folders = _watched_folders(template)
            for number in range(first, count, len(templates)):
                _copy(template, self._station.home / f"env{number}", folders)

    def start(self, search_interval: int) -> None:
        agent = Agent(self._station, self._server.token(), f"--search-interval={search_interval}s")
        self.pid = self._stack.enter_context(closing(agent)).popen.pid
        deadline = time.monotonic() + _FIRST_SCAN_SECONDS
        while not (statuses := self._server.series("gpufleet_environment_status")):
            assert agent.popen.poll() is None, agent.output()
            assert time.monotonic() < deadline, agent.output()
            time.sleep(2)
        assert [one["status"] for one in statuses] == ["ok"] * self._count, statuses

    def change(self, idle_rate: float) -> _Cost:
        (site,) = self._station.home.glob("env0/lib/*/site-packages")
        removed, alerts = self._station.folder / "removed", len(self._receiver.bodies)
        removed.mkdir(exist_ok=True)
        cpu, sent = cpu_seconds(self.pid), bytes_sent_to(self._server.address)
        started = time.monotonic()
        source, target = (removed, site) if alerts % 2 else (site, removed)
        (record,) = source.glob("nvidia_cudnn*")
        record.rename(target / record.name)
        os.renames(source / "nvidia/cudnn", target / "nvidia/cudnn")
        wait_until(lambda: len(self._receiver.bodies) > alerts)
        delay = time.monotonic() - started
        time.sleep(1)  # For what the agent does after the server's reply.
        cpu = cpu_seconds(self.pid) - cpu - idle_rate * (delay + 1)
        return _Cost(cpu, bytes_sent_to(self._server.address) - sent, delay)


def _watched_folders(environment: Path) -> set[Path]:
    scanner = Scanner(Scope((str(environment),)), AgentMemory())
    scanner.scan()
    watched = map(Path, scanner.fingerprints[str(environment)])
    return {folder for path in watched for folder in (path, *path.parents)}


def _copy(source: Path, target: Path, watched: Collection[Path]) -> None:
    target.mkdir()
    for entry in os.scandir(source):
        if not entry.is_dir(follow_symlinks=False):
            os.link(entry, target / entry.name, follow_symlinks=False)
        elif Path(entry) in watched:
            _copy(Path(entry), target / entry.name, watched)
        else:
            os.symlink(entry, target / entry.name)


def measure(work: Path, quick: bool) -> Iterator[Figure]:
    count, seconds, rounds = (30, 30, 1) if quick else (500, 90, 4)
    templates = [
        installed("benchmark-torchvision", *TORCH),
        installed("benchmark-tensorflow", TENSORFLOW),
    ]
    with ExitStack() as stack:
        hosts = [_Host(stack, work, templates, number) for number in (count, 1)]
        for host in hosts:
            host.start(seconds)
        before = [cpu_seconds(host.pid) for host in hosts]
        time.sleep(seconds)
        rates = [(cpu_seconds(h.pid) - cpu) / seconds for h, cpu in zip(hosts, before, strict=True)]
        sizes = [
            statistics.median(resident_bytes(host.pid) for _ in range(3)) / MIB for host in hosts
        ]
        many, one = (
            _Cost(
                *map(statistics.median, zip(*(h.change(rate) for _ in range(rounds)), strict=True))
            )
            for h, rate in zip(hosts, rates, strict=True)
        )
    idle = [
        f"{rate:.2%} of a core, {size:.0f} MiB" for rate, size in zip(rates, sizes, strict=True)
    ]
    yield Figure(
        f"idle with {count} environments",
        idle[0],
        f"with one: {idle[1]}",
        "under 1%",
        rates[0] < 0.01,
    )
    yield Figure(
        f"a change to one of {count} environments, until its alert",
        str(many),
        f"to the only one: {one}",
        "at most 1.25 times the CPU",
        many.cpu <= 1.25 * one.cpu,
    )
