"""In the varied fleet of 1,000, the 50 hosts that share a home change their driver at once.

Each has that home's 200 environments and ten of its own, and the new driver breaks most of them.
The other hosts go on sending heartbeats. Agents back off and try again as real ones do. Memory is
the kernel's record of the server's peak, plus the most that its workers had in any sample.
"""

import re
import time
import urllib.error
from collections.abc import Iterator, Sequence
from pathlib import Path

from sqlalchemy import func, select

from benchmarks.figures import Figure, titled
from benchmarks.fleet.kept import kept_fleet
from benchmarks.fleet.rig import BREAKING_DRIVER, running_rig
from benchmarks.fleet.server import Cost
from benchmarks.usage import MIB, cpu_seconds, workers_bytes
from gpufleet_server.store import tables
from tests.support.services import get
from tests.support.varied_fleet import shared_home

TARGET_MEBIBYTES = 512


def measure(
    work: Path, quick: bool, sizes: Sequence[int] = (), database: str = "sqlite"
) -> Iterator[Figure]:
    for size in sizes or [20 if quick else 1000]:
        yield from titled(f"{size:,} hosts, {database}", _burst(work, size, database))


def _burst(work: Path, size: int, database: str) -> Iterator[Figure]:
    fleet, unhealthy, workers = kept_fleet(work, size), [], [0]
    sharing = [host.number for host in fleet.hosts if shared_home()[0] in host.recipes]
    with running_rig(work, fleet, database, changing_a_minute=0) as rig:
        rig.load.connect()
        rig.server.cost_of("status")
        pid = rig.server.pid
        yield Figure("highest memory before", f"{_peak_mebibytes(pid):,.0f} MiB")

        def is_over() -> bool:
            workers.append(workers_bytes(pid))
            try:
                get(f"http://{rig.server.http}/healthz")
            except (urllib.error.URLError, TimeoutError) as error:
                unhealthy.append(error)
            return rig.all_reported()

        cpu = cpu_seconds(pid)
        started = rig.load.give_drivers(dict.fromkeys(sharing, BREAKING_DRIVER))
        rig.wait_until(is_over)
        cost, p99 = Cost(time.monotonic() - started, cpu_seconds(pid) - cpu), rig.load.p99()
        # Its alerts are sent meanwhile.
        rig.wait_until(lambda: is_over() and time.monotonic() > started + cost.seconds + 5)
        own, errors = _peak_mebibytes(pid), rig.load.errors
        ((stored,),) = rig.rows(select(func.count()).select_from(tables.snapshots))
    busy = sum(count for error, count in errors.items() if "busy" in error)
    failed, lost = errors.total() - busy, size + len(sharing) - stored
    peak, target = own + max(workers) / MIB, f"{TARGET_MEBIBYTES} MiB"
    yield Figure(f"{len(sharing)} reports stored", f"{cost}; {busy} told to try again")
    yield Figure("heartbeats' p99 meanwhile", f"{p99 * 1000:,.0f} ms")
    memory = f"{peak:,.0f} MiB, {peak - own:,.0f} of them in workers"
    yield Figure("highest memory", memory, "", target, peak <= TARGET_MEBIBYTES)
    yield Figure("calls that timed out or failed", str(failed), "", "none", not failed)
    yield Figure("reports lost or doubled", str(lost), "", "none", not lost)
    yield Figure("failed checks of /healthz", str(len(unhealthy)), "", "none", not unhealthy)


def _peak_mebibytes(pid: int) -> float:
    match = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    assert match
    return int(match[1]) / 1024
