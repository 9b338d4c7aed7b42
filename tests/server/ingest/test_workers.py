"""A report that a worker takes in leaves what the server's own process would have left."""

import random
from contextlib import closing
from urllib.parse import urlsplit

import psutil
import pytest
from sqlalchemy import select
from sqlalchemy.exc import OperationalError

from gpufleet_proto.fleet_pb2 import Alert
from gpufleet_server.ingest import intake, reports
from gpufleet_server.maintenance.move_database import move
from gpufleet_server.store import health, tables
from gpufleet_server.store.database import Database
from tests.server.ingest.histories import history, outcome
from tests.server.maintenance.rig import BROKEN, Proxy, reaches, step, steps_in
from tests.server.stepped import SteppedServer
from tests.support.services import wait_until
from tests.support.snapshots import environment

VISION = environment()
CHANNELS = {
    "smtp": {"server": "localhost:25", "from": "gpufleet@lab.example"},
    "owners": {"user1": "user1@lab.example"},
    "channel": [
        {"type": "mail", "to": "admin@lab.example", "owners": True},
        {"type": "chat", "url": "https://chat.lab.example/hook"},
        {"type": "webhook", "url": "https://lab.example/hook"},
    ],
}


@pytest.fixture
def taken_here(monkeypatch):
    """Send every report to a worker. Return the steps that this process then takes itself."""
    steps, take = [], intake._Server.take

    def taking(server, host, received, if_large):
        steps.append(int(received.report.snapshot.host.kernel or 0))
        return take(server, host, received, if_large)

    monkeypatch.setattr(intake, "_AT_ONCE", 0)
    monkeypatch.setattr(intake._Server, "take", taking)
    return steps


def messages(server):
    with server.database.reading() as connection:
        rows = connection.execute(select(tables.outbox).order_by(tables.outbox.c.id))
        return [(r.channel, r.recipient, r.topic, Alert.FromString(r.body).summary) for r in rows]


def test_random_histories_leave_the_same(tmp_path_factory, monkeypatch, request, caplog):
    def left_behind():
        caplog.clear()
        server = SteppedServer(tmp_path_factory.mktemp("server"), monkeypatch, CHANNELS)
        with closing(server), closing(server.fleet.verdicts.pool):
            for seed in range(3):
                server.report(*history(random.Random(seed)))
            logged = [record.getMessage().partition(" on ")[2] for record in caplog.records]
            return outcome(server), messages(server), list(filter(None, logged))

    here = left_behind()
    assert all(here)
    assert "user1" in {recipient for _, recipient, *_ in here[1]}
    taken_here = request.getfixturevalue("taken_here")
    assert left_behind() == here
    assert not taken_here


def test_a_large_report_is_left_to_the_server(taken_here, lab):
    many = [environment(f"e{number}") for number in range(reports.LARGE_ENVIRONMENTS + 1)]
    host = lab.host(step(0, VISION), step(1, *many), step(2, *many, VISION))
    host.report(step(3, *many, environment("new"), driver=BROKEN), step(4, *many))
    assert (set(taken_here), len(lab.alerts())) == ({1, 3, 4}, 1)


def test_a_worker_of_another_release_stores_nothing(taken_here, new_lab, monkeypatch):
    monkeypatch.setattr(intake, "rules_version", lambda: "before the upgrade")
    new_lab().host(step(0, VISION))
    assert set(taken_here) == {0}


def test_a_killed_worker_is_replaced(taken_here, lab):
    earlier = psutil.Process().children()
    host = lab.host(step(0, VISION))
    for child in set(psutil.Process().children()).difference(earlier):
        if "spawn_main" in " ".join(child.cmdline()):
            child.kill()
    host.report(step(1, VISION, driver=BROKEN))
    assert (lab.states(), taken_here) == ([("incompatible-upgrade", "firing")], [])


def test_workers_follow_a_database_that_is_moved(taken_here, new_lab, new_postgresql_database):
    lab, url = new_lab(), new_postgresql_database()
    host = lab.host(step(0, VISION))
    move(lab.server.data_dir.path, url)
    wait_until(lambda: reaches(host, step(1, VISION, driver=BROKEN)))
    wait_until(lambda: not lab.server.database.problem())
    host.report(step(2, VISION))
    with closing(Database(url)) as database:
        assert steps_in(database, host.state.identity.host_id) == [0, 1, 2]
    assert 2 not in taken_here


def test_a_worker_gives_up_a_connection_that_has_gone_dead(
    new_postgresql_database, started, monkeypatch
):
    monkeypatch.setattr(health, "CUT_OFF_SECONDS", 0.2)
    url = new_postgresql_database()
    place = urlsplit(url).netloc.partition("@")[2]
    proxy = started(Proxy(place))
    Database(url).close()
    database = started(Database(url.replace(place, proxy.address), migrate=False))
    with database.cutting_off_long_waits(), database.reading() as connection:
        proxy.is_cut = True
        with pytest.raises(OperationalError):
            connection.exec_driver_sql("SELECT 1")
