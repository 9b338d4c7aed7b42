"""How long the command `gpufleet usage` takes for the varied fleet, with a year of sums.

Each host has two users, who use it on every day. The sums are written straight into the database.
No agent calls meanwhile.
"""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from sqlalchemy import Connection, insert, select, update

from benchmarks.figures import Figure, titled
from benchmarks.fleet.kept import kept_fleet
from benchmarks.fleet.rig import running_rig
from gpufleet_common.usage_meter import DAY
from gpufleet_server.store import usage_sums
from gpufleet_server.store.usage_tables import usage_hosts, usage_series

_TARGET_SECONDS = 2
_COMMANDS = [
    "usage --since 1y",
    "usage --since 1y --by host",
    "usage --since 1y --by group",
    "usage --since 1y --host ws-00007",
    "usage --since 1y --timeline",
    "usage --month last --timeline",
]


def measure(
    work: Path, quick: bool, sizes: Sequence[int] = (), database: str = "sqlite"
) -> Iterator[Figure]:
    for size in sizes or ((20,) if quick else (100, 1000, 10_000)):
        yield from titled(f"{size:,} hosts, {database}", _commands(work, size, database))


def _commands(work: Path, size: int, database: str) -> Iterator[Figure]:
    with running_rig(work, kept_fleet(work, size), database) as rig:
        rig.server.stop()
        with rig.database.writing() as connection:
            _fill(connection, size)
        rig.server.restart()
        for line in _COMMANDS:
            cost = rig.server.cost_of(line)
            target = f"{_TARGET_SECONDS} s"
            yield Figure(line, str(cost), "", target, cost.seconds <= _TARGET_SECONDS)


def _fill(connection: Connection, size: int) -> None:
    today = int(time.time() // DAY)
    first = usage_sums.start_of(today - 366, usage_sums.SPANS[0])
    rows = connection.execute(select(usage_hosts.c.host_id, usage_hosts.c.cards)).all()
    assert len(rows) == size
    for number, (host_id, cards) in enumerate(rows):
        since = {"counted_since": first * DAY, "cards": [[*card[:2], 0, None] for card in cards]}
        connection.execute(update(usage_hosts).where(usage_hosts.c.host_id == host_id), since)
        users = ["", *(f"user{(number + n) % (size // 2):04}" for n in range(2))]
        series = [{"host_id": host_id, "model": cards[0][1], "user_name": user} for user in users]
        connection.execute(insert(usage_series), series)
    for span in sorted(usage_sums.SPANS):
        for day in range(first, today + 1, span):
            days = min(span, today + 1 - day)
            sums = ", ".join(f"{days} * {value}" for value in (9000.5, 3000.5, 15000.5, 4e6, 0))
            connection.exec_driver_sql(
                f"INSERT INTO usage_sums SELECT {span}, {day}, id, {sums} FROM usage_series"
            )
