"""One server as its fleet grows to 10,000 hosts, beside a gRPC server that does nothing.

Each host has its own TLS connection, sends a heartbeat every 30 s, and changes an environment with
a chance of 1% a minute. The load runs on the same machine. Queries are timed while it runs.
It grows on SQLite. Then it is moved to PostgreSQL, and is cut down to each smaller size again.
"""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from sqlalchemy import func, select, update

from benchmarks.figures import Figure
from benchmarks.fleet.load import Load
from benchmarks.fleet.rig import Rig, Steady, running_rig, steady
from benchmarks.usage import MIB, cpu_seconds, resident_bytes
from gpufleet_proto.agent_pb2 import Token
from gpufleet_proto.tokens import encode_token
from gpufleet_server.data_dir import DataDir
from gpufleet_server.notify.alert_kinds import SILENT, UPGRADE
from gpufleet_server.store.database import Database
from gpufleet_server.store.tables import alerts, hosts, outbox, snapshots
from tests.support.lab import postgresql
from tests.support.services import Prometheus, free_address, get

_QUERIES = [
    ("plan --driver 590", 5),
    ("plan --driver 470", 5),
    ("find torch==2.5.1 --memory 16G", 1),
]
# These write out every row.
_LISTINGS = ["hosts", "plan --driver 590 --json"]
_UNSENT = select(outbox.c.id).where(outbox.c.sent_at.is_(None)).limit(1)


def measure(work: Path, quick: bool) -> Iterator[Figure]:
    sizes = (30, 100) if quick else (100, 1000, 10_000)
    idle = _measure_empty_server(work, sizes)
    with running_rig(work / "capacity") as rig, postgresql(durable=True) as new_database:
        for size in sizes:
            rig.load.grow_to(size)
            yield from _named(rig, _everyday(rig, idle[size]))
        yield from _named(rig, _scraped(rig))
        yield from _named(rig, _disruptions(rig, first=0))
        with closing(Database(_move_database(rig, new_database()))) as rig.database:
            yield from _named(rig, _everyday(rig, idle[size]))
            yield from _named(rig, _disruptions(rig, first=5))
            for size in reversed(sizes[:-1]):
                _cut_down(rig, size)
                yield from _named(rig, _everyday(rig, idle[size]))


def _named(rig: Rig, figures: Iterator[Figure]) -> Iterator[Figure]:
    fleet = (
        f"{'SQLite' if rig.database.is_sqlite else 'PostgreSQL'}, {len(rig.load.agents):,} hosts"
    )
    return (figure._replace(what=f"{fleet}: {figure.what}") for figure in figures)


def _move_database(rig: Rig, url: str) -> str:
    done = rig.server.station.run("move-database", url, "--data-dir", rig.server.data, timeout=600)
    assert done.returncode == 0, done.stderr
    rig.load.wait(5)
    rig.load.resume()
    # Until each host has called again.
    rig.load.wait(rig.load.interval)
    return url


def _cut_down(rig: Rig, size: int) -> None:
    """Shrink the fleet and restart the server, so that memory is that of the smaller fleet."""
    rig.load.pause()
    rig.server.stop()
    rig.load.shrink_to(size)
    with rig.database.writing() as connection:
        others = hosts.c.name > rig.load.agents[-1].station.name
        connection.execute(update(hosts).where(others).values(retired_at=time.time()))
    rig.server.start()
    rig.load.resume()
    rig.load.wait(rig.load.interval)


def _everyday(rig: Rig, idle: Steady) -> Iterator[Figure]:
    started, database = time.monotonic(), not rig.database.is_sqlite and rig.postgresql_cpu()
    yield _within_limits("at rest", steady(rig.load, rig.pid, _window(len(rig.load.agents))), idle)
    if database:
        cores = (rig.postgresql_cpu() - database) / (time.monotonic() - started)
        yield Figure("PostgreSQL's own processes", f"{cores:.2f} core")
    yield from _queries(rig)


def _scraped(rig: Rig) -> Iterator[Figure]:
    yield _scrape_cost(rig)
    yield from _while_scraped(rig)


def _disruptions(rig: Rig, first: int) -> Iterator[Figure]:
    """Measure a mass upgrade and a restart. Leave the fleet fixed, and the load paused."""
    a_tenth = range(first, len(rig.load.agents), 10)
    drivers = {number: rig.load.agents[number].station.driver for number in a_tenth}
    rig.load.wait(5)
    yield _mass_upgrade(rig, a_tenth)
    yield _restart(rig)
    rig.load.give_drivers(drivers)
    rig.wait_until(lambda: not any(rig.load.agents[number].has_changes for number in a_tenth))
    rig.wait_until(lambda: not rig.rows(_UNSENT))
    yield _nothing_lost(rig)


def _window(size: int) -> int:
    return 30 if size > 1000 else 15


def _within_limits(what: str, ours: Steady, idle: Steady | None = None) -> Figure:
    is_met = ours.cores <= 1 and ours.mebibytes <= 1536 and ours.p99 < 0.25
    peer = f"doing nothing: {idle}" if idle else ""
    return Figure(
        what, str(ours), peer, "1 core, 1.5 GiB, 250 ms", is_met and not ours.failed_calls
    )


def _measure_empty_server(work: Path, sizes: tuple[int, ...]) -> dict[int, Steady]:
    folder, address, results = DataDir(work / "do-nothing"), free_address(), {}
    pin = folder.authority.fingerprint
    join = encode_token(Token(secret="any", addresses=[address], ca_sha256=pin, role="join"))
    with _peer("do-nothing", folder.path, address) as pid, closing(Load(join)) as load:
        for size in sizes:
            load.grow_to(size)
            results[size] = steady(load, pid, _window(size))
    return results


@contextmanager
def _peer(*arguments: object) -> Iterator[int]:
    command = [sys.executable, "-m", "benchmarks.fleet.peers", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"ready\n"
            yield process.pid
        finally:
            process.kill()


def _queries(rig: Rig) -> Iterator[Figure]:
    for command, limit in _QUERIES:
        seconds = rig.command_seconds(*command.split())
        yield Figure(command, f"{seconds:.2f} s", "", f"{limit} s", seconds <= limit)
    seconds = rig.page_seconds("/")
    yield Figure("the fleet page", f"{seconds * 1000:.0f} ms", "", "300 ms", seconds <= 0.3)
    for command in _LISTINGS:
        yield Figure(command, f"{rig.command_seconds(*command.split()):.1f} s")


def _scrape_cost(rig: Rig) -> Figure:
    """Measure a scrape with the load paused, 15 s of heartbeats after the previous one."""
    url, file = f"http://{rig.server.http}/metrics", rig.server.station.folder / "metrics.txt"
    get(url)
    rig.load.wait(15)
    rig.load.pause()
    ours, text = _cpu_of_scrape(rig.pid, url)
    file.write_text(text, "utf-8")
    with _peer("gauges", file, address := free_address()) as pid:
        theirs, _ = _cpu_of_scrape(pid, f"http://{address}/metrics")
        memory = resident_bytes(pid) / MIB
    rig.load.resume()
    series = text.count("\n") - text.count("\n#") - 1
    return Figure(
        f"a scrape of {series:,} series, {len(text) / MIB:.0f} MiB",
        f"{ours:.2f} s of CPU",
        f"gauges: {theirs:.2f} s, {theirs / ours:.0f} times as much, in {memory:,.0f} MiB",
        "10 times cheaper",
        theirs >= 10 * ours,
    )


def _cpu_of_scrape(pid: int, url: str) -> tuple[float, str]:
    before, text = cpu_seconds(pid), get(url, seconds=120)
    # The kernel counts in hundredths.
    return max(cpu_seconds(pid) - before, 0.01), text


def _while_scraped(rig: Rig) -> Iterator[Figure]:
    size = len(rig.load.agents)
    with closing(Prometheus(rig.server.station.folder, rig.server.http, interval="15s")) as scraper:
        scraper.wait_for(f"count(gpufleet_host_info) == {size}")
        yield _within_limits("scraped every 15 s", steady(rig.load, rig.pid, _window(size)))
        (up,) = scraper.query("min_over_time(up[1m])")
        (longest,) = scraper.query("max_over_time(scrape_duration_seconds[1m])")
    yield Figure(
        "Prometheus's longest scrape",
        f"{longest['value']:.1f} s",
        "",
        "none fails",
        up["value"] == 1,
    )


def _count(rig: Rig, kind: str) -> int:
    return rig.rows(select(func.count()).where(alerts.c.kind == kind))[0][0]


def _mass_upgrade(rig: Rig, numbers: range) -> Figure:
    """Move these hosts to driver 470, under which CUDA 12 does not run, and time the alerts."""
    expected = _count(rig, UPGRADE) + len(numbers)
    started, delivered_before = time.monotonic(), len(rig.receiver.bodies)
    rig.load.latencies.clear()
    rig.load.give_drivers(dict.fromkeys(numbers, "470.256.02"))
    rig.wait_until(lambda: _count(rig, UPGRADE) >= expected)
    raised = time.monotonic() - started
    rig.wait_until(lambda: len(rig.receiver.bodies) >= delivered_before + len(numbers))
    summary = f"raised in {raised:.0f} s, all at the webhook in {time.monotonic() - started:.0f} s"
    if len(rig.load.latencies) > 1:
        summary += f"; heartbeats' p99 {rig.load.p99() * 1000:,.0f} ms"
    return Figure(
        f"an upgrade breaks {len(numbers):,}", summary, "", "raised in 30 s", raised <= 30
    )


def _restart(rig: Rig) -> Figure:
    """Time a restart, until each host has sent a heartbeat and a query has been answered."""
    rig.load.spread()
    started = time.monotonic()
    rig.server.stop()
    stopped = time.monotonic()
    rig.server.start()
    rig.wait_until(lambda: all(agent.last_heartbeat > stopped for agent in rig.load.agents))
    rig.command_seconds("find")
    seconds, silent = time.monotonic() - started, _count(rig, SILENT)
    summary = f"all current in {seconds:.0f} s, {silent} silent alerts"
    return Figure("a restart", summary, "", "120 s, none", seconds <= 120 and not silent)


def _nothing_lost(rig: Rig) -> Figure:
    rig.load.pause()
    by_host = select(hosts.c.name, func.count()).join(snapshots, snapshots.c.host_id == hosts.c.id)
    stored = dict(rig.rows(by_host.group_by(hosts.c.name)))
    sent = {agent.station.name: agent.acknowledged for agent in rig.load.agents}
    lost = sum(max(count - stored.get(name, 0), 0) for name, count in sent.items())
    return Figure("reports", f"{lost} lost of {sum(sent.values()):,}", "", "none lost", not lost)
