"""Measures the time and memory of a process and all of its children."""

import contextlib
import mmap
import os
import re
import statistics
import subprocess
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

Command = Sequence[str | Path]
MIB = 1 << 20
_MAPPING = re.compile(
    r"^[0-9a-f]+-[0-9a-f]+ \S+ (\S+) \S+ (\d+).*?^Rss: +(\d+).*?^Anonymous: +(\d+)", re.M | re.S
)


class Times(NamedTuple):
    wall: float
    cpu: float

    def __str__(self) -> str:
        return f"{self.wall * 1000:,.0f} ms ({self.cpu * 1000:,.0f} ms of CPU)"


def times_of(command: Command, variables: Mapping[str, str]) -> Times:
    """Run the command and time it. CPU time includes each child that it waited for."""
    started = time.perf_counter()
    with _start(command, variables) as process:
        *_, usage = os.wait4(process.pid, 0)
    return Times(time.perf_counter() - started, usage.ru_utime + usage.ru_stime)


def median(runs: list[Times]) -> Times:
    return Times(*map(statistics.median, zip(*runs, strict=True)))


def peak_memory_of(command: Command, variables: Mapping[str, str]) -> int:
    """Run the command and return its peak bytes. Sampling slows it, so do not time this run."""
    peak = 0
    with _start(command, variables) as process:
        while process.poll() is None:
            peak = max(peak, resident_bytes(process.pid))
            time.sleep(0.001)
    return peak


def resident_bytes(pid: int) -> int:
    """Return the resident bytes of a process tree, or 0 if part of it ends meanwhile.

    A library that several of the processes map counts once.
    """
    with contextlib.suppress(OSError):
        if len(pids := _process_tree(pid)) == 1:
            return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * mmap.PAGESIZE
        private = 0
        by_file: Counter[tuple[str, str]] = Counter()
        for process in pids:
            for key, resident, own in _mappings(process):
                private += own
                by_file[key] = max(by_file[key], resident - own)
        return (private + by_file.total()) << 10
    return 0


def _mappings(pid: int) -> Iterator[tuple[tuple[str, str], int, int]]:
    """Yield each mapping's offset and inode, with its resident and its anonymous KiB."""
    for offset, inode, resident, own in _MAPPING.findall(Path(f"/proc/{pid}/smaps").read_text()):
        yield (offset, inode), int(resident), int(own)


def _process_tree(pid: int) -> list[int]:
    pids, command = [pid], Path(f"/proc/{pid}/cmdline").read_bytes()
    for thread in Path(f"/proc/{pid}/task").iterdir():
        for child in map(int, (thread / "children").read_text().split()):
            # Between vfork and exec, a child shows its parent's memory as its own.
            if Path(f"/proc/{child}/cmdline").read_bytes() != command:
                pids += _process_tree(child)
    return pids


def cpu_seconds(pid: int) -> float:
    """Return the CPU time so far of a process and its descendants, running and ended."""
    process, seconds = psutil.Process(pid), 0.0
    for each in (process, *process.children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            seconds += sum(each.cpu_times()[:4])
    return seconds


def workers_bytes(pid: int) -> int:
    """Return the memory of a process's descendants, each with its share of the pages it shares."""
    total = 0
    for child in psutil.Process(pid).children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            total += child.memory_full_info().pss
    return total


def _start(command: Command, variables: Mapping[str, str]) -> subprocess.Popen[bytes]:
    nowhere = subprocess.DEVNULL
    return subprocess.Popen(command, env=variables, stdin=nowhere, stdout=nowhere, stderr=nowhere)
