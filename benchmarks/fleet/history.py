"""Everyday queries on 1,000 varied hosts, before and after they are given a year of history.

Each Linux host really breaks and is fixed once. Copies of those rows then make a change for each
day and an ended alert, with its sent messages, for each week.
"""

import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from sqlalchemy import text

from benchmarks.figures import Figure
from benchmarks.fleet.kept import kept_fleet
from benchmarks.fleet.rig import BREAKING_DRIVER, UNSENT, Rig, running_rig

_COMMANDS = ["hosts", "alerts", "envs --host ws-00007", "history ws-00007 --limit 1", "find"]
_PAGES = ["/", "/alerts", "/host?name=ws-00007&changes=2", "/metrics"]
_DAY = 86400
_COPIES = """
INSERT INTO snapshots (id, host_id, taken_at, report, environment_digests)
    SELECT id - :n * :ids, host_id, taken_at - :n * 3 * 86400, report, environment_digests
    FROM snapshots WHERE id > 0;
INSERT INTO verdict_changes (snapshot_id, verdict)
    SELECT snapshot_id - :n * :ids, verdict FROM verdict_changes WHERE snapshot_id > 0 AND :weekly;
INSERT INTO alerts (id, host_id, kind, pending, started_at, ended_at, body)
    SELECT id || :n, host_id, kind, pending, started_at - :n * 3 * 86400,
        ended_at - :n * 3 * 86400, body
    FROM alerts WHERE ended_at > :today AND :weekly;
INSERT INTO outbox
    (alert_id, channel, recipient, topic, body, created_at, due_at, attempts, sent_at)
    SELECT alert_id || :n, channel, recipient, topic, X'', 0, 0, 1, sent_at - :n * 3 * 86400
    FROM outbox WHERE :weekly AND alert_id IN (SELECT id FROM alerts WHERE ended_at > :today)
"""


def measure(work: Path, quick: bool, sizes: Sequence[int] = ()) -> Iterator[Figure]:
    for size in sizes or [20 if quick else 1000]:
        yield from _before_and_after(work, size)


def _before_and_after(work: Path, size: int) -> Iterator[Figure]:
    with running_rig(work, kept_fleet(work, size), changing_a_minute=0) as rig:
        rig.load.connect()
        drivers = {number: rig.load.agents[number].host.driver for number in rig.breakable()}
        _move_to(rig, dict.fromkeys(drivers, BREAKING_DRIVER))
        _move_to(rig, drivers)
        rig.wait_until(lambda: not rig.rows(UNSENT))
        rig.load.pause()
        rig.server.wait_until_idle()
        before = _seconds(rig)
        _age(rig, 3 * size)
        after = _seconds(rig)
        [(changes, ended)] = rig.rows(
            text("SELECT (SELECT count(*) FROM snapshots), count(*) FROM alerts")
        )
    for query, seconds in after.items():
        yield Figure(
            f"{size:,} hosts, {changes:,} changes, {ended:,} alerts: {query}",
            f"{seconds * 1000:,.0f} ms",
            f"on the first day: {before[query] * 1000:,.0f} ms",
            "no slower, within 25% or 10 ms",
            seconds <= max(before[query] * 1.25, before[query] + 0.01),
        )


def _move_to(rig: Rig, drivers: Mapping[int, str]) -> None:
    rig.load.give_drivers(drivers)
    rig.wait_until(rig.all_reported)


def _seconds(rig: Rig) -> dict[str, float]:
    commands = {line: min(rig.server.cost_of(line).seconds for _ in range(3)) for line in _COMMANDS}
    return commands | {path: rig.server.page_seconds(path) for path in _PAGES}


def _age(rig: Rig, ids: int) -> None:
    """Insert a year of copied rows. Older Snapshots have lower ids, so these run down from 0."""
    today = time.time() - _DAY
    for n in range(1, 122):
        weekly = n * 3 // 7 > (n - 1) * 3 // 7
        with rig.database.writing() as connection:
            for statement in _COPIES.split(";"):
                connection.execute(
                    text(statement), {"n": n, "ids": ids, "weekly": weekly, "today": today}
                )
