"""What a process and all of its children cost."""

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
    """From its start to its exit. The kernel adds the CPU time of each child that it waited for."""
    started = time.perf_counter()
    with _start(command, variables) as process:
        *_, usage = os.wait4(process.pid, 0)
    return Times(time.perf_counter() - started, usage.ru_utime + usage.ru_stime)


def median(runs: list[Times]) -> Times:
    return Times(*map(statistics.median, zip(*runs, strict=True)))


def peak_memory_of(command: Command, variables: Mapping[str, str]) -> int:
    """Sampling slows a process, so this is a run of its own."""
    peak = 0
    with _start(command, variables) as process:
        while process.poll() is None:
            peak = max(peak, resident_bytes(process.pid))
            time.sleep(0.001)
    return peak


def resident_bytes(pid: int) -> int:
    """Of it and its children. A library that several of them map counts once.
    Nothing, if one of them ends meanwhile."""
    with contextlib.suppress(OSError):
        if len(family := _family(pid)) == 1:
            return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * mmap.PAGESIZE
        private = 0
        by_file: Counter[tuple[str, str]] = Counter()
        for member in family:
            for place, resident, own in _mappings(member):
                private += own
                by_file[place] = max(by_file[place], resident - own)
        return (private + by_file.total()) << 10
    return 0


def _mappings(pid: int) -> Iterator[tuple[tuple[str, str], int, int]]:
    """The offset and inode of each, with its resident and its anonymous KiB."""
    for offset, inode, resident, own in _MAPPING.findall(Path(f"/proc/{pid}/smaps").read_text()):
        yield (offset, inode), int(resident), int(own)


def _family(pid: int) -> list[int]:
    family, command = [pid], Path(f"/proc/{pid}/cmdline").read_bytes()
    for thread in Path(f"/proc/{pid}/task").iterdir():
        for child in map(int, (thread / "children").read_text().split()):
            # Between vfork and exec, a child shows its parent's memory as its own.
            if Path(f"/proc/{child}/cmdline").read_bytes() != command:
                family += _family(child)
    return family


def cpu_seconds(pid: int) -> float:
    """So far, with the children that have ended."""
    return float(sum(psutil.Process(pid).cpu_times()[:4]))


def _start(command: Command, variables: Mapping[str, str]) -> subprocess.Popen[bytes]:
    nowhere = subprocess.DEVNULL
    return subprocess.Popen(command, env=variables, stdin=nowhere, stdout=nowhere, stderr=nowhere)
