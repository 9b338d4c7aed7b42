"""Simulated days of a lab, with the agent's real counter and a real database, against the truth."""

import random
import time
from collections import Counter
from types import SimpleNamespace

import pytest

from gpufleet_agent.daemon.usage import UsageCounter
from gpufleet_common.usage_meter import DAY
from gpufleet_proto.agent_pb2 import CountUsageRequest, HeartbeatRequest, UsageRecord
from gpufleet_proto.errors import ServerError
from gpufleet_proto.facts_pb2 import GpuReading
from gpufleet_proto.fleet_pb2 import UsageRequest
from gpufleet_server.ingest import usage as ingest
from gpufleet_server.ingest.heartbeat_usage import HeartbeatUsage
from gpufleet_server.ingest.usage_calls import UsageCalls
from gpufleet_server.maintenance.row_copy import copy_rows, delete_rows
from gpufleet_server.store import hosts, usage_sums
from gpufleet_server.store.database import Database
from gpufleet_server.usage.report import Report
from tests.server.stepped import SteppedServer
from tests.support.snapshots import gpu, snapshot

# Noon on 2026-03-30.
START = 20_542.5 * DAY
HOUR, TICK, HEARTBEAT = 3600, 40, 120
CARDS = [gpu(), gpu("RTX 4090", "8.9", slot=2)]


class World:
    """One host and its server. `step` is how far the wall clock is from the true time."""

    def __init__(self, folder, monkeypatch, url=None):
        self.folder, self.now, self.step = folder, START, 0
        self.server = SteppedServer(folder, monkeypatch, {}, url)
        monkeypatch.setattr(time, "time", lambda: self.now + self.step)
        self.database = self.server.database
        self.calls = UsageCalls(self.database, self.server.fleet.row_cache)
        self.host_id = self.report("ws-01", CARDS)

    def report(self, name, cards):
        self.server.report(snapshot(name=name, gpus=cards))
        ingest.note_cards(self.database)
        return self.server.fleet.host_named(name).row.id

    def agent(self, host_id=None):
        identity = SimpleNamespace(host_id=host_id or self.host_id)
        state = SimpleNamespace(folder=self.folder, identity=identity)
        return UsageCounter(state, HEARTBEAT, lambda: self.now)

    def call(self, request, host_id=None):
        return self.calls.count(host_id or self.host_id, request)

    def busy(self, day, hours, run="a"):
        sums = [{"uuid": CARDS[0].uuid, "user": "user1", "busy_seconds": hours * HOUR}]
        self.call(CountUsageRequest(records=[UsageRecord(run=run, day=day, sums=sums)]))

    def usage(self, by="user", **request):
        return Report(self.server.fleet, UsageRequest(**{"since": "9y", **request})).by(by)

    def close(self):
        self.server.close()


@pytest.fixture
def world(tmp_path, monkeypatch, started):
    return started(World(tmp_path, monkeypatch))


def jobs(rng, card):
    """Yield, for each tick, a reading, its state, and each user's share."""
    while True:
        state = rng.choice(["busy", "busy", "held", "free", "asleep"])
        users = rng.sample(["user1", "user2"], rng.choice([1, 1, 2]))
        sizes = {user: rng.randint(2, 9) << 30 for user in users if state in ("busy", "held")}
        reading = GpuReading(
            uuid=card.uuid,
            utilisation_ratio=0.9 if state == "busy" else 0.02,
            compute_processes=len(sizes),
            memory_bytes_by_user=sizes | {"gdm": 90 << 20},
            power_watts=250 if state == "busy" else 30,
        )
        if state == "asleep":
            reading, state = GpuReading(uuid=card.uuid, asleep=True), "free"
        shares = {user: size / sum(sizes.values()) for user, size in sizes.items()}
        yield from [(reading, state, shares)] * rng.randint(HOUR // TICK, 5 * HOUR // TICK)


def copy(source, target):
    with source.reading() as old, target.writing() as new:
        delete_rows(new)
        copy_rows(old, new)


def test_totals_are_within_one_per_cent(tmp_path, monkeypatch, started, database_url):
    world, rng = started(World(tmp_path, monkeypatch, database_url)), random.Random(1)
    backup = started(Database(f"sqlite:///{tmp_path}/backup.db"))
    truth, agent, file = Counter(), world.agent(), tmp_path / "usage"

    def unreliable(request):
        luck = rng.random()
        if 8 <= hour < 38 or luck < 0.1:
            raise ServerError("unreachable")
        reply = world.call(request)
        if luck < 0.3:
            raise ServerError("the reply is lost")
        return world.call(request) if luck < 0.4 else reply

    ticks = range(0, 96 * HOUR, TICK)
    for elapsed, *cards in zip(ticks, *(jobs(rng, card) for card in CARDS), strict=False):
        world.now, hour = START + elapsed, elapsed / HOUR
        world.step = {44: -5 * HOUR, 47: 3 * HOUR, 50: 0}.get(hour, world.step)
        if hour in (12, 20, 70):
            agent.save()
        # At 30.1 it is killed.
        if hour in (12, 26, 30.1, 70):
            agent = world.agent()
        if hour == 42:
            copy(world.database, backup)
            old_file = file.read_bytes()
        if hour == 66:
            copy(backup, world.database)
        if hour == 80:
            agent.save()
            agent.send(world.call)
            file.write_bytes(old_file)
            agent = world.agent()
        # Switched off, and then asleep.
        if 20 <= hour < 26 or 55 <= hour < 62:
            truth["unobserved"] += TICK * len(cards)
            continue
        for reading, state, shares in cards:
            truth.update({state: TICK, "kwh": TICK * reading.power_watts / 1000})
            truth.update({user: TICK * share for user, share in shares.items()})
        if elapsed % HEARTBEAT == 0:
            agent.sample([reading for reading, *_ in cards])
            agent.send(unreliable)
    agent.save()
    agent.send(world.call)

    reply = world.usage(with_timeline=True)
    states = ("busy", "held", "free", "unobserved")
    counted = {state: getattr(reply.total, f"{state}_hours") for state in states}
    counted |= {row.user: row.gpu_hours for row in reply.usage} | {"kwh": reply.total.energy_kwh}
    assert sum(counted[state] for state in states) == pytest.approx(96 * len(CARDS), rel=0.001)
    # Also unobserved: the last heartbeat before each of seven stops, and three before the kill.
    more = counted.pop("unobserved") - truth.pop("unobserved") / HOUR
    assert 0 <= more * HOUR <= len(CARDS) * (7 + 3) * HEARTBEAT
    assert counted == pytest.approx({key: value / HOUR for key, value in truth.items()}, rel=0.01)
    for rows in (reply.timeline, *(world.usage(by).usage for by in ("host", "group", "model"))):
        assert sum(row.gpu_hours for row in rows) == pytest.approx(reply.total.gpu_hours)


def test_any_period_is_the_sum_of_its_days(world):
    rng, first = random.Random(2), int(START // DAY)
    hours = {first + age: rng.randint(1, 24) for age in range(150)}
    for day, busy in hours.items():
        world.now = (day + 0.99) * DAY
        world.busy(day, busy)
    for _ in range(25):
        since, until = sorted(rng.choices(range(first - 9, first + 150), k=2))
        dates = [time.strftime("%Y-%m-%d", time.gmtime(day * DAY)) for day in (since, until)]
        reply = world.usage(since=dates[0], until=dates[1], with_timeline=True)
        expected = sum(hours.get(day, 0) for day in range(since, until + 1))
        assert reply.total.gpu_hours == sum(row.gpu_hours for row in reply.timeline) == expected
    april = world.usage(since="", month="2026-04").total
    assert april.gpu_hours == sum(hours[first + 2 + age] for age in range(30))
    assert april.unobserved_hours >= 2 * 30 * 24 - april.gpu_hours

    # A record that has been forgotten is not counted again.
    world.busy(first, 24)
    assert world.usage().total.gpu_hours == sum(hours.values())

    usage_sums.prune(world.database, world.now, DAY)
    assert world.usage().total.gpu_hours == sum(hours.values())
    usage_sums.prune(world.database, world.now + 2 * 366 * DAY, DAY)
    kept = usage_sums.start_of(first, 49) + 49
    reply = world.usage()
    assert reply.total.gpu_hours == sum(busy for day, busy in hours.items() if day >= kept)
    assert reply.counted_since == time.strftime("%Y-%m-%d", time.gmtime(kept * DAY))


@pytest.mark.parametrize("day", [3, 90_000])
def test_hours_from_an_impossible_day_count_once_on_today(world, day):
    world.busy(day, 1)
    world.busy(day, 1)
    assert world.usage(since="today").total.gpu_hours == world.usage().total.gpu_hours == 1


def test_users_beyond_a_hosts_limit_keep_their_hours(world, monkeypatch):
    monkeypatch.setattr(usage_sums, "MAX_SERIES_PER_HOST", 2)
    sums = [{"user": f"user{number}", "busy_seconds": HOUR} for number in range(1, 6)]
    for run in "ab":
        world.call(CountUsageRequest(records=[UsageRecord(run=run, sums=sums)]))
    by_user = {row.user: row.gpu_hours for row in world.usage().usage}
    assert by_user == {"user1": 2, "user2": 2, "(unknown)": 6}


def test_a_card_is_unobserved_only_while_a_host_has_it(world):
    world.now += 2 * HOUR
    world.report("ws-01", CARDS[:1])
    world.now += 3 * HOUR
    # Its other card moves, and ws-01 is never heard again.
    world.report("ws-02", CARDS[:1])
    world.now += 4 * HOUR
    by_host = {row.host: row.unobserved_hours for row in world.usage("host").usage}
    assert by_host == {"ws-01": 2 + 5, "ws-02": 4}
    assert world.usage().total.free_hours == 0


def test_a_clone_does_not_send_its_originals_hours(world):
    def work(agent, host_id):
        for _ in range(HOUR // HEARTBEAT + 1):
            agent.sample([GpuReading(uuid=CARDS[0].uuid, utilisation_ratio=1)])
            agent.send(lambda request: world.call(request, host_id))
            world.now += HEARTBEAT
        agent.save()
        agent.send(lambda request: world.call(request, host_id))

    work(world.agent(), world.host_id)
    clone = world.report("ws-02", [gpu(slot=3)])
    work(world.agent(clone), clone)
    assert [row.gpu_hours for row in world.usage("host").usage] == [1, 1]


def test_an_older_agent_that_moves_between_servers_is_counted_once(world, monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: world.now)
    rng, servers = random.Random(3), [HeartbeatUsage(world.database) for _ in range(2)]
    with world.database.reading() as connection:
        host = SimpleNamespace(**hosts.by_id(connection, world.host_id)._asdict())
    beat = HeartbeatRequest(readings=[GpuReading(uuid=CARDS[0].uuid, utilisation_ratio=1)])
    for number in range(1200):
        world.now += 30
        # Silent for an hour. Otherwise a few replies are lost, and the agent tries the other.
        for server in rng.sample(servers, rng.choice([1, 1, 2]) * (not 500 <= number < 620)):
            server.note(host, beat)
            host.last_seen = world.now
            server.store()
    for server in servers:
        server.store(everything=True)
    assert world.usage().total.busy_hours == pytest.approx(9, rel=0.01)
