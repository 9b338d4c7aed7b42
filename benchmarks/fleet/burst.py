"""Fifty hosts with 210 varied environments each change their driver at once.

They share one home of 200 environments, and each has ten of its own. Every environment has its own
patch version of numpy, so no two are judged alike. The new driver breaks most of them. Agents back
off and try again as real ones do. Memory is the kernel's record of the server's peak.
"""

import random
import re
import time
import urllib.error
from collections.abc import Iterator
from pathlib import Path

from sqlalchemy import func, select

from benchmarks.figures import Figure
from benchmarks.fleet.facts import SETS, Workstation, template
from benchmarks.fleet.load import Agent
from benchmarks.fleet.rig import Rig, running_rig
from benchmarks.usage import cpu_seconds
from gpufleet_proto.facts_pb2 import Snapshot
from gpufleet_proto.tokens import decode_token
from gpufleet_server.store import tables
from tests.support.services import get

TARGET_MEBIBYTES = 512
OLD_DRIVER, NEW_DRIVER = "550.120", "470.256.02"


class SharingWorkstation(Workstation):
    def __init__(self, number: int, shared_home: bytes) -> None:
        super().__init__(number)
        self.driver, self.environments = OLD_DRIVER, []
        self._homes = shared_home, varied_home(self.rng, 10)

    def snapshot(self) -> bytes:
        return b"".join([super().snapshot(), *self._homes])


def varied_home(rng: random.Random, count: int) -> bytes:
    parts = []
    for _ in range(count):
        user, name = f"user{rng.randrange(40):04}", f"project{rng.randrange(10**6):06}"
        facts = template(rng.randrange(len(SETS))).replace(b"userXXXX", user.encode())
        part = Snapshot.FromString(facts.replace(b"projectXXXXXX", name.encode()))
        packages = part.environments[0].sites[0].packages
        numpy = next((p for p in packages if p.name == "numpy"), None) or packages.add()
        numpy.name, numpy.version = "numpy", f"1.26.{rng.randrange(10**6)}"
        parts.append(part.SerializeToString())
    return b"".join(parts)


def measure(work: Path, quick: bool) -> Iterator[Figure]:
    hosts, shared = (8, 40) if quick else (50, 200)
    home = varied_home(random.Random(0), shared)
    with running_rig(work / "burst", changing_a_minute=0) as rig:
        join, agents = decode_token(rig.server.token()), rig.load.agents
        for number in range(hosts):
            agents.append(Agent(number, join))
            agents[number].station = SharingWorkstation(number, home)
            rig.load.wake([number])
            while not agents[number].last_heartbeat:
                rig.load.wait(0.05)
        yield Figure("highest memory before the burst", f"{_peak_mebibytes(rig.pid):,.0f} MiB")
        yield from _burst(rig)


def _burst(rig: Rig) -> Iterator[Figure]:
    agents, unhealthy = rig.load.agents, []
    rig.load.errors.clear()
    started, cpu = time.monotonic(), cpu_seconds(rig.pid)
    rig.load.give_drivers(dict.fromkeys(range(len(agents)), NEW_DRIVER))

    def is_over() -> bool:
        try:
            get(f"http://{rig.server.http}/healthz")
        except (urllib.error.URLError, TimeoutError) as error:
            unhealthy.append(error)
        return not any(agent.has_changes for agent in agents)

    rig.wait_until(is_over)
    seconds, cpu = time.monotonic() - started, cpu_seconds(rig.pid) - cpu
    rig.load.wait(5)
    peak = _peak_mebibytes(rig.pid)
    ((stored,),) = rig.rows(select(func.count()).select_from(tables.snapshots))
    busy = sum(count for error, count in rig.load.errors.items() if "busy" in error)
    failed, lost = rig.load.errors.total() - busy, 2 * len(agents) - stored
    yield Figure("all stored", f"{seconds:.0f} s, {cpu:.0f} s of CPU, {busy} told to try again")
    target = f"{TARGET_MEBIBYTES} MiB"
    yield Figure("highest memory", f"{peak:,.0f} MiB", "", target, peak <= TARGET_MEBIBYTES)
    yield Figure("calls that timed out or failed", str(failed), "", "none", not failed)
    yield Figure("reports lost or doubled", str(lost), "", "none", not lost)
    yield Figure("failed checks of /healthz", str(len(unhealthy)), "", "none", not unhealthy)


def _peak_mebibytes(pid: int) -> float:
    match = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    assert match
    return int(match[1]) / 1024
