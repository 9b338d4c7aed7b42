"""How long `usage` takes for a large fleet with a year of sums, and what counting them costs."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from tempfile import mkdtemp

from sqlalchemy import Connection, insert

from benchmarks.figures import Figure
from gpufleet_common.usage_meter import DAY
from gpufleet_proto.agent_pb2 import CountUsageRequest, UsageRecord
from gpufleet_proto.fleet_pb2 import UsageRequest
from gpufleet_server.fleet.cache import Fleet
from gpufleet_server.ingest.usage import count
from gpufleet_server.security.pseudonyms import Privacy
from gpufleet_server.settings import Groups
from gpufleet_server.store import usage_sums
from gpufleet_server.store.database import Database
from gpufleet_server.store.tables import hosts
from gpufleet_server.store.usage_tables import usage_hosts, usage_series
from gpufleet_server.usage.report import usage

_USERS_PER_HOST = 2
_TARGET_SECONDS = 2
_CALLS = 200


def measure(work: Path, quick: bool) -> Iterator[Figure]:
    size, today = 500 if quick else 10_000, int(time.time() // DAY)
    with closing(Database(f"sqlite:///{mkdtemp(dir=work)}/gpufleet.db")) as database:
        with database.writing() as connection:
            _fill(connection, size, today)
        groups = Groups({f"room-{number}": [f"ws-*{number}"] for number in range(10)})
        fleet = Fleet(database, groups, 300, Privacy())
        for what, request in {
            "a year by user": UsageRequest(since="1y"),
            "a year by host": UsageRequest(since="1y", by="host"),
            "a year by group": UsageRequest(since="1y", by="group"),
            "a year of one host": UsageRequest(since="1y", selection={"hosts": ["ws-7"]}),
            "a year, with the page's chart": UsageRequest(since="1y", with_timeline=True),
            "last month, with the page's chart": UsageRequest(month="last", with_timeline=True),
        }.items():
            seconds = _processor_seconds(usage, fleet, request)
            target = f"{_TARGET_SECONDS} s"
            yield Figure(
                f"{size:,} hosts, {what}",
                f"{seconds:.2f} s",
                "",
                target,
                seconds <= _TARGET_SECONDS,
            )
        seconds = 0.0
        for number in range(_CALLS):
            sums = [{"uuid": "GPU-7-0", "user": "user7", "busy_seconds": number}]
            call = CountUsageRequest(records=[UsageRecord(run="run", day=today, sums=sums)])
            seconds += _processor_seconds(count, database, "7", call)
        yield Figure("storing one host's five minutes", f"{1000 * seconds / _CALLS:.1f} ms")


def _processor_seconds(function: Callable[..., object], *arguments: object) -> float:
    started = time.process_time()
    function(*arguments)
    return time.process_time() - started


def _fill(connection: Connection, size: int, today: int) -> None:
    """Give each host two cards, and every one of its users some use on every day."""
    first = usage_sums.start_of(today - 366, usage_sums.SPANS[0])
    host = {"enrolled_at": 0, "last_seen": 0, "sequence": 0, "environment_labels": {}}
    state = {"simulated": False, "counted_since": first * DAY, "counted_at": 0, "receipt": ""}
    for number in range(size):
        key, name, model = {"host_id": str(number)}, f"ws-{number}", f"model {number % 12}"
        cards = [[f"GPU-{number}-{slot}", model, 0, None] for slot in range(2)]
        users = ["", *(f"user{(number + n) % (size // 2)}" for n in range(_USERS_PER_HOST))]
        row = {"id": str(number), "name": name, "label": name, "last_running": {}}
        connection.execute(insert(hosts), host | row)
        connection.execute(insert(usage_hosts), state | key | {"cards": cards})
        series = [{**key, "model": model, "user_name": user} for user in users]
        connection.execute(insert(usage_series), series)
    for span in sorted(usage_sums.SPANS):
        for day in range(first, today + 1, span):
            days = min(span, today + 1 - day)
            sums = ", ".join(f"{days} * {value}" for value in (9000.5, 3000.5, 20000.5, 4e6, 0))
            connection.exec_driver_sql(
                f"INSERT INTO usage_sums SELECT {span}, {day}, id, {sums} FROM usage_series"
            )
