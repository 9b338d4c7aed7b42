"""Counts that are stored together give what each would give alone."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import select
from sqlalchemy.exc import OperationalError

from gpufleet_common.usage_meter import DAY
from gpufleet_proto.agent_pb2 import CountUsageRequest, UsageRecord
from gpufleet_proto.errors import InputError
from gpufleet_proto.fleet_pb2 import UsageRequest
from gpufleet_server.ingest import usage, usage_calls
from gpufleet_server.ingest.usage_calls import UsageCalls
from gpufleet_server.store import tables, usage_records
from gpufleet_server.usage.report import Report
from tests.server.stepped import SteppedServer
from tests.support.services import wait_until
from tests.support.snapshots import gpu, snapshot

NAMES = ("ws-1", "ws-2", "ws-3")


@pytest.fixture
def new_server(tmp_path_factory, monkeypatch, started):
    def new(url=None):
        server = started(SteppedServer(tmp_path_factory.mktemp("server"), monkeypatch, {}, url))
        server.report(*(snapshot(name=name) for name in NAMES))
        with server.database.writing() as connection:
            connection.execute(tables.hosts.update().values(enrolled_at=time.time() - 9 * DAY))
            ids = dict(connection.execute(select(*tables.hosts.c["name", "id"])).all())
        return server, ids

    return new


def record(run, users, seconds, age=1):
    sums = [{"uuid": gpu().uuid, "user": user, "busy_seconds": seconds} for user in users]
    return UsageRecord(run=run, day=int(time.time() // DAY) - age, sums=sums)


def hours(server, by):
    reply = Report(server.fleet, UsageRequest(since="1y", with_timeline=True)).by(by)
    return [(getattr(row, by), row.date, row.gpu_hours) for row in (*reply.usage, *reply.timeline)]


def test_random_counts_in_groups_and_alone(new_server, database_url, monkeypatch):
    monkeypatch.setattr(usage_records, "MAX_SUMS", 3)
    rng, users = random.Random(1), [f"user{number}" for number in range(4)]

    def any_record():
        some = rng.sample(users, rng.choice([1, 1, 2]))
        return record(rng.choice("abc"), some, 900 * rng.randint(0, 20), rng.randint(1, 6))

    sent = [
        (rng.choice([*NAMES, "gone"]), [any_record() for _ in range(rng.randint(0, 3))], str(n))
        for n in range(120)
    ]

    def stored(url, size):
        (server, ids), results = new_server(url), []
        counts = [usage.Count(ids.get(name, name), *rest) for name, *rest in sent]
        for start in range(0, len(counts), size):
            with server.database.writing() as connection:
                results += map(str, usage.store(connection, counts[start : start + size]))
        return results, hours(server, "user"), hours(server, "host")

    alone = stored(None, 1)
    assert any("may have 3 sums" in result for result in alone[0])
    assert len(alone[1]) > len(users)
    assert stored(database_url, 17) == alone


@pytest.mark.parametrize("fails", [False, True])
def test_calls_that_wait_share_a_transaction_and_its_outcome(new_server, monkeypatch, fails):
    (server, ids), sizes, release, store = new_server(), [], threading.Event(), usage.store
    calls = UsageCalls(server.database, server.fleet.row_cache)

    def storing(connection, counts):
        sizes.append(len(counts))
        release.wait(60)
        results = store(connection, counts)
        if fails and len(sizes) > 1:
            raise OperationalError(None, None, ConnectionError())
        return results

    monkeypatch.setattr(usage, "store", storing)
    request = CountUsageRequest(records=[record("a", ["user1"], 3600)])
    with ThreadPoolExecutor(4) as threads:
        sent = [threads.submit(calls.count, ids["ws-1"], request)]
        wait_until(lambda: sizes)
        sent += [
            threads.submit(calls.count, i, request) for i in (ids["ws-2"], "gone", ids["ws-3"])
        ]
        wait_until(lambda: len(calls._waiting) == 3)
        release.set()
    assert sizes == [1, 3]
    later = [OperationalError] * 3 if fails else [type(None), InputError, type(None)]
    assert [type(call.exception()) for call in sent] == [type(None), *later]
    assert hours(server, "user")[0] == ("user1", "", 1 if fails else 3)


def test_neither_a_large_call_nor_a_full_group_waits(new_server, monkeypatch):
    (server, ids), small = new_server(), record("a", ["user1"], 3600)
    monkeypatch.setattr(usage_calls, "MAX_GROUP", 2)
    for name in ("_SECONDS_PER_HOST", "_MAX_SECONDS"):
        monkeypatch.setattr(usage_calls, name, 120)
    assert server.fleet.hosts()
    calls = UsageCalls(server.database, server.fleet.row_cache)
    with ThreadPoolExecutor(2) as threads:
        first = threads.submit(calls.count, ids["ws-1"], CountUsageRequest(records=[small]))
        wait_until(lambda: calls._waiting)
        calls.count(ids["ws-2"], CountUsageRequest(records=[small] * 9))
        assert (first.done(), hours(server, "user")[0][2]) == (False, 1)
        threads.submit(calls.count, ids["ws-3"], CountUsageRequest(records=[small])).result(60)
    assert hours(server, "user")[0][2] == 3
