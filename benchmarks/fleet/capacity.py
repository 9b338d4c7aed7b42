"""One server with a varied fleet of 100, 1,000 and 10,000 hosts, on SQLite and on PostgreSQL.

The fleet is that of `tests/support/varied_fleet`. Each size and database starts from a copy of the
same first reports. The server's CPU and memory include its worker processes. Commands are whole
processes, timed once. The parts, which `--skip` leaves out, are:

    plans       each as the first query after a restart of its own, before any agent calls
    json        the same with --json, which writes out every verdict that changes
    steady      beside a gRPC server that does nothing. Each host has its own TLS connection, sends
                a heartbeat every 30 s and GPU-hours every 5 minutes, and replaces an environment
                with a chance of 1% a minute. This load runs on the same machine, and goes on during
    queries     commands and the fleet page,
    scrape      the CPU for /metrics, 15 s of heartbeats after the previous scrape,
    prometheus  that scrape from plain gauges, and the server while Prometheus scrapes it, and
    upgrade     a tenth of the hosts report, all at once, a driver under which CUDA 12 does not run.
    rules       a restart on a copy of `compat` that differs by a comment, so no result is current
"""

import shutil
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

import psutil
from sqlalchemy import func, select

import gpufleet_compat
from benchmarks.figures import Figure, titled
from benchmarks.fleet.kept import kept_fleet
from benchmarks.fleet.load import Load
from benchmarks.fleet.peers import running_peer
from benchmarks.fleet.rig import BREAKING_DRIVER, UNSENT, Rig, running_rig, steady
from benchmarks.fleet.scrapes import beside_prometheus, scrape
from benchmarks.fleet.server import Cost
from benchmarks.homes import tensorflow_import
from benchmarks.usage import cpu_seconds
from gpufleet_proto.agent_pb2 import Token
from gpufleet_proto.tokens import encode_token
from gpufleet_server.data_dir import DataDir
from gpufleet_server.notify.alert_kinds import UPGRADE
from gpufleet_server.store.tables import alerts, hosts, snapshots
from tests.support.services import free_address
from tests.support.varied_fleet import VariedHost

_PLANS = ["plan", "plan --driver 590", "plan --driver 470"]
# With the seconds that each may take.
_QUERIES = {"find torch==2.5.1 --memory 16G": 1, "hosts": 2, "status": 2}
_PARTS = ("plans", "json", "steady", "queries", "scrape", "prometheus", "upgrade", "rules")


def measure(
    work: Path,
    quick: bool,
    sizes: Sequence[int] = (),
    database: str = "",
    skip: Collection[str] = (),
) -> Iterator[Figure]:
    assert set(skip) <= set(_PARTS), f"The parts are: {', '.join(_PARTS)}"
    yield Figure("import tensorflow", str(tensorflow_import(work)))
    for size in sizes or ((20,) if quick else (100, 1000, 10_000)):
        yield from titled(f"{size:,} hosts", _first_reports(work, size))
        if "steady" not in skip:
            yield from titled(f"{size:,} hosts", _doing_nothing(work, size))
        for name in [database] if database else ["sqlite", "postgresql"]:
            yield from titled(f"{size:,} hosts, {name}", _parts(work, size, name, skip))


def _first_reports(work: Path, size: int) -> Iterator[Figure]:
    fleet = kept_fleet(work, size)
    count = sum(len(host.recipes) for host in fleet.hosts)
    distinct = len({recipe for host in fleet.hosts for recipe in host.recipes})
    megabytes = sum(path.stat().st_size for path in fleet.data.glob("gpufleet.db*")) / 1e6
    yield Figure(
        f"first reports of {count:,} environments, {distinct:,} of them distinct",
        f"{fleet.cpu_seconds:,.0f} s of CPU, {1000 * fleet.cpu_seconds / count:.1f} ms each; "
        f"{megabytes:,.0f} MB stored",
    )


def _parts(work: Path, size: int, database: str, skip: Collection[str]) -> Iterator[Figure]:
    with running_rig(work, kept_fleet(work, size), database) as rig:
        # One import is the target up to 1,000 hosts, and it grows with the fleet from there.
        imports = max(size // 1000, 1)
        in_imports = partial(_in_imports, tensorflow_import(work).wall, imports)

        def run(parts: dict[str, Iterator[Figure]]) -> Iterator[Figure]:
            for name, figures in parts.items():
                yield from () if name in skip else titled(name, figures)

        def restart_and_run(lines: list[str]) -> Iterator[Figure]:
            restarts = []
            for line in lines:
                restarts.append(rig.server.restart())
                yield in_imports(line, rig.server.cost_of(line))
            yield in_imports("a restart until a query answers, median", sorted(restarts)[1])

        def with_new_rules() -> Iterator[Figure]:
            _change_rules(rig)
            yield in_imports("a restart until a query answers", rig.server.restart())

        as_json = [f"{line} --json" for line in _PLANS]
        yield from run({"plans": restart_and_run(_PLANS), "json": restart_and_run(as_json)})
        under_load = {
            "steady": _steady(rig),
            "queries": _queries(rig),
            "scrape": scrape(rig),
            "prometheus": beside_prometheus(rig),
            "upgrade": _mass_upgrade(rig),
        }
        if under_load.keys() - set(skip):
            yield Figure("every agent has connected", f"{rig.load.connect():.0f} s")
            yield from run(under_load)
            yield _nothing_lost(rig)
        yield from run({"rules": with_new_rules()})


def _in_imports(import_seconds: float, allowed: int, what: str, cost: Cost) -> Figure:
    imports = cost.seconds / import_seconds
    is_met = cost.is_answered and imports < allowed
    return Figure(what, str(cost), f"{imports:.2f} imports", f"under {allowed}", is_met)


def _change_rules(rig: Rig) -> None:
    folder = rig.server.station.folder / "newer"
    package = shutil.copytree(gpufleet_compat.__path__[0], folder / "gpufleet_compat")
    with (package / "rules/__init__.py").open("a") as file:
        file.write("# A later release.\n")
    rig.server.variables = rig.server.variables | {"PYTHONPATH": str(folder)}


def _doing_nothing(work: Path, size: int) -> Iterator[Figure]:
    folder, address = DataDir(work / "do-nothing"), free_address()
    pin = folder.authority.fingerprint
    token = encode_token(Token(secret="any", addresses=[address], ca_sha256=pin, role="join"))
    joined = ((VariedHost(number), "any") for number in range(size))
    with (
        running_peer("do-nothing", folder.path, address) as pid,
        closing(Load(token, joined)) as load,
    ):
        load.connect()
        yield Figure("steady: a gRPC server that does nothing", str(steady(load, pid)))


def _steady(rig: Rig) -> Iterator[Figure]:
    started, before = time.monotonic(), _postgresql_cpu(rig)
    ours = steady(rig.load, rig.server.pid)
    is_met = ours.cores <= 1 and ours.mebibytes <= 1536 and ours.p99 < 0.25
    target = "1 core, 1.5 GiB, 250 ms"
    yield Figure("the server", str(ours), "", target, is_met and not ours.failed_calls)
    if not rig.database.is_sqlite:
        cores = (_postgresql_cpu(rig) - before) / (time.monotonic() - started)
        yield Figure("PostgreSQL's own processes", f"{cores:.2f} core")


def _postgresql_cpu(rig: Rig) -> float:
    if rig.database.is_sqlite:
        return 0
    with rig.database.reading() as connection:
        own = connection.exec_driver_sql("SELECT pg_backend_pid()").scalar_one()
        return cpu_seconds(psutil.Process(own).ppid())


def _queries(rig: Rig) -> Iterator[Figure]:
    for line, limit in _QUERIES.items():
        cost = rig.server.cost_of(line)
        yield Figure(line, str(cost), "", f"{limit} s", cost.seconds <= limit)
    seconds = rig.server.page_seconds("/")
    yield Figure("the fleet page", f"{seconds * 1000:.0f} ms", "", "300 ms", seconds <= 0.3)


def _mass_upgrade(rig: Rig) -> Iterator[Figure]:
    # Every ninth, so that hosts with images or a shared home have their share.
    numbers = rig.breakable()[::9][: len(rig.load.agents) // 10]
    broken, pid = [rig.load.agents[number] for number in numbers], rig.server.pid
    cpu, started = cpu_seconds(pid), rig.load.give_drivers(dict.fromkeys(numbers, BREAKING_DRIVER))
    # A report's alerts are committed before it is acknowledged.
    rig.wait_until(lambda: not any(agent.has_changes for agent in broken))
    cost, p99 = Cost(time.monotonic() - started, cpu_seconds(pid) - cpu), rig.load.p99()
    ((raised,),) = rig.rows(select(func.count()).where(alerts.c.kind == UPGRADE))
    count = sum(len(agent.host.recipes) for agent in broken)
    yield Figure(
        f"a driver breaks {len(broken):,} hosts of {count:,} environments",
        f"{raised:,} alerts in {cost}",
        "",
        "all in 30 s",
        cost.seconds <= 30 and raised >= len(broken),
    )
    if beats := len(rig.load.latencies):
        meanwhile = f"{p99 * 1000:,.0f} ms of {beats:,}; {rig.load.errors.total()} calls repeated"
        yield Figure("heartbeats' p99 meanwhile", meanwhile, "", "1 s", p99 < 1)
    rig.wait_until(lambda: not rig.rows(UNSENT), 120)
    yield Figure("all at the webhook", f"{time.monotonic() - started:.0f} s")


def _nothing_lost(rig: Rig) -> Figure:
    rig.load.pause()
    by_host = select(hosts.c.name, func.count()).join(snapshots, snapshots.c.host_id == hosts.c.id)
    stored = dict(rig.rows(by_host.group_by(hosts.c.name)))
    sent = {agent.host.name: agent.acknowledged for agent in rig.load.agents}
    lost = sum(max(count - stored.get(name, 0), 0) for name, count in sent.items())
    return Figure("reports", f"{lost} lost of {sum(sent.values()):,}", "", "none lost", not lost)
