"""What a process and all of its children cost."""

import contextlib
import os
import statistics
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

Command = Sequence[str | Path]
MIB = 1 << 20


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
    """Summed over it and its children, so a page that two of them share counts twice."""
    total = 0
    with contextlib.suppress(OSError):
        total += int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")
        own_command = Path(f"/proc/{pid}/cmdline").read_bytes()
        for thread in Path(f"/proc/{pid}/task").iterdir():
            for child in (thread / "children").read_text().split():
                # Between vfork and exec, a child shows its parent's memory as its own.
                if Path(f"/proc/{child}/cmdline").read_bytes() != own_command:
                    total += resident_bytes(int(child))
    return total


def cpu_seconds(pid: int) -> float:
    """So far, with the children that have ended."""
    return float(sum(psutil.Process(pid).cpu_times()[:4]))


def _start(command: Command, variables: Mapping[str, str]) -> subprocess.Popen[bytes]:
    nowhere = subprocess.DEVNULL
    return subprocess.Popen(command, env=variables, stdin=nowhere, stdout=nowhere, stderr=nowhere)
