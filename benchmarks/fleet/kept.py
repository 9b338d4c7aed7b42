"""A server's folder into which the varied fleet has reported, kept for every later measurement.

Judging a large fleet takes minutes, so each size grows from the largest smaller one that is kept.
Other rules, or another generator, get a folder of their own.
"""

import hashlib
import json
import shutil
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from benchmarks.fleet.agent import Agent
from benchmarks.fleet.server import MeasuredServer, station_with
from benchmarks.usage import cpu_seconds
from gpufleet_common.connection import ServerConnection
from gpufleet_proto.agent_pb2 import Token
from gpufleet_proto.errors import ServerError
from gpufleet_proto.tokens import decode_token
from gpufleet_server.verdict_cache.rules_version import rules_version
from tests.support import varied_fleet
from tests.support.varied_fleet import VariedHost

_AT_ONCE = 6


class KeptFleet(NamedTuple):
    data: Path
    hosts: Sequence[VariedHost]
    secrets: list[str]
    # The server's, for the first reports of all these hosts.
    cpu_seconds: float


def kept_fleet(work: Path, size: int) -> KeptFleet:
    shelf = work / f"fleet-{_version()}"
    sizes = [int(path.parent.name) for path in shelf.glob("*/agents.json")]
    hosts, earlier = [VariedHost(number) for number in range(size)], None
    if nearest := max((each for each in sizes if each <= size), default=0):
        recorded = json.loads((shelf / f"{nearest}/agents.json").read_text())
        earlier = KeptFleet(shelf / f"{nearest}/server", hosts[:nearest], *recorded)
        if nearest == size:
            return earlier
    fleet = loaded_fleet(shelf / str(size), hosts, earlier)
    (shelf / f"{size}/agents.json").write_text(json.dumps([fleet.secrets, fleet.cpu_seconds]))
    return fleet


def loaded_fleet(
    folder: Path, hosts: Sequence[VariedHost], earlier: KeptFleet | None = None
) -> KeptFleet:
    """Have the hosts that `earlier` lacks join and report, as fast as the server takes them."""
    secrets, cpu = (list(earlier.secrets), earlier.cpu_seconds) if earlier else ([], 0.0)
    shutil.rmtree(folder, ignore_errors=True)
    with closing(MeasuredServer(station_with(folder, earlier and earlier.data))) as server:
        join, started = decode_token(server.token()), time.monotonic()
        server.wait_until_idle()
        cpu -= cpu_seconds(server.pid)
        shares = [hosts[len(secrets) + first :: _AT_ONCE] for first in range(_AT_ONCE)]
        by_name: dict[str, str] = {}
        with ThreadPoolExecutor(_AT_ONCE) as threads:
            tasks = [threads.submit(_join, share, join, by_name) for share in shares]
            while wait(tasks, 30).not_done:
                count, seconds = len(secrets) + len(by_name), time.monotonic() - started
                print(f"    loading: {count:,} hosts after {seconds:.0f} s", flush=True)
        for task in tasks:
            task.result()
        secrets += [by_name[host.name] for host in hosts[len(secrets) :]]
        # For its periodic tasks.
        time.sleep(2)
        server.wait_until_idle()
        cpu += cpu_seconds(server.pid)
        server.stop()
    return KeptFleet(server.data, hosts, secrets, cpu)


def _join(hosts: Sequence[VariedHost], join: Token, secrets: dict[str, str]) -> None:
    with closing(ServerConnection(join)) as link:
        for host in hosts:
            agent = Agent(host, link, "")
            while agent.has_changes:
                try:
                    if not agent.secret:
                        agent.enrol(join)
                    agent.report()
                except ServerError:
                    agent.failures += 1
                    if agent.failures > 100:
                        raise
                    time.sleep(0.5)
            secrets[host.name] = agent.secret


def _version() -> str:
    sources = sorted(Path(varied_fleet.__path__[0]).glob("*.py"))
    generator = hashlib.sha256(b"".join(path.read_bytes() for path in sources))
    return f"{rules_version()}-{generator.hexdigest()[:8]}"
