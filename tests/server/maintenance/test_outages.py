"""Each outage is logged once, shows on /healthz, loses nothing, and ends with no restart."""

import os
import shutil
import sqlite3
import time
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import pytest
from psycopg.errors import ConnectionTimeout
from sqlalchemy.exc import OperationalError

from gpufleet_agent.daemon import reporter
from gpufleet_common import connection as link
from gpufleet_proto.errors import InputError
from gpufleet_server.store import health
from gpufleet_server.store.database import Database
from tests.server.maintenance.rig import (
    BROKEN,
    Proxy,
    distinct,
    filled,
    postgresql_stopped,
    reaches,
    small_disk,
    sql,
    step,
    steps_in,
)
from tests.support.services import free_address, wait_until
from tests.support.snapshots import environment

VISION = environment()


def large(number, **facts):
    """Return a Snapshot too large for any room left inside the database's files."""
    made = step(number, VISION, **facts)
    made.host.cpu_model = os.urandom(100_000).hex()
    return made


@pytest.fixture
def comes_through(new_server, receiver):
    def run(trouble, *problems, database=None):
        server = new_server("--webhook", receiver.url, database=database)
        host, token = server.host(step(0, VISION)), server.admin
        assert (server.healthz(), server.serving(token)) == ((200, "ok"), "SERVING")
        with trouble(server):
            assert not reaches(host, large(1, driver=BROKEN))
            wait_until(lambda: server.healthz() in [(503, problem) for problem in problems])
            assert not reaches(host, step(2, VISION))
            wait_until(lambda: server.serving(token) == "NOT_SERVING")
        wait_until(lambda: server.healthz() == (200, "ok") and reaches(host))
        wait_until(lambda: server.serving(token) == "SERVING")
        assert server.steps(host) == [0, 1, 2]
        wait_until(lambda: len(distinct(receiver.bodies)) == 2)
        assert [body["state"] for body in distinct(receiver.bodies)] == ["firing", "resolved"]
        log = server.output()
        assert (
            max(log.count(problem) for problem in problems) == log.count("works again, after") == 1
        ), log
        assert "Traceback" not in log, log
        assert log.count("\n") < 10, log

    return run


def test_a_full_disk(comes_through, open_folder):
    with small_disk(open_folder / "one/server") as disk:
        comes_through(lambda _server: filled(disk), health.FULL)


def test_a_full_disk_under_postgresql(comes_through, open_folder, new_postgresql_database):
    url, name = new_postgresql_database(), f"small_{os.urandom(4).hex()}"
    with small_disk(open_folder / "disk") as disk:
        shutil.chown(disk, "postgres")
        sql(url, f"CREATE TABLESPACE {name} LOCATION '{disk}'")
        sql(url, f"CREATE DATABASE {name} TABLESPACE {name}")
        try:
            on_it = f"{url.rpartition('/')[0]}/{name}"
            comes_through(lambda _server: filled(disk), health.FULL, database=on_it)
        finally:
            sql(url, f"DROP DATABASE {name} WITH (FORCE)")
            sql(url, f"DROP TABLESPACE {name}")


def test_a_locked_sqlite_file(comes_through, monkeypatch):
    @contextmanager
    def locked(server):
        with (
            closing(sqlite3.connect(server.data / "gpufleet.db", timeout=60)) as other,
            monkeypatch.context() as patch,
        ):
            patch.setattr(reporter, "CALL_SECONDS", 1)
            other.execute("BEGIN EXCLUSIVE")
            yield

    comes_through(locked, health.LOCKED, health.STALLED)


def test_a_restart_of_postgresql(comes_through, new_postgresql_database):
    url = new_postgresql_database()
    comes_through(lambda _server: postgresql_stopped(url), health.UNREACHABLE, database=url)


@contextmanager
def cut(proxy):
    proxy.is_cut = True
    yield
    proxy.is_cut = False


def test_a_partition_between_the_server_and_postgresql(
    comes_through, new_postgresql_database, started, monkeypatch
):
    url = new_postgresql_database()
    place = urlsplit(url).netloc.partition("@")[2]
    proxy = started(Proxy(place))

    @contextmanager
    def partition(_server):
        with cut(proxy), monkeypatch.context() as patch:
            patch.setattr(reporter, "CALL_SECONDS", 1)
            yield

    through = url.replace(place, proxy.address)
    comes_through(partition, health.STALLED, health.UNREACHABLE, database=through)


def test_a_wait_that_outlasts_an_outage_is_no_second_one(monkeypatch):
    monkeypatch.setattr(health, "PROBE_SECONDS", 0.01)
    monkeypatch.setattr(health, "_QUIET_SECONDS", 0)
    timed_out = OperationalError(None, None, ConnectionTimeout("connection timeout expired"))
    watched, problem = health.Health(), [health.UNREACHABLE]
    with watched.watching(lambda _thoroughly: problem[0], lambda _before: None):
        wait_until(watched.problem)
        during, problem[0] = time.monotonic(), None
        wait_until(lambda: not watched.problem())
        monkeypatch.setattr(health, "_QUIET_SECONDS", 60)
        watched.failed(timed_out, during)
        assert watched.problem() is None
        watched.failed(timed_out, time.monotonic())
        assert watched.problem() == health.UNREACHABLE


def test_one_connection_that_goes_dead_holds_up_no_one_for_ever(
    new_postgresql_database, started, monkeypatch
):
    monkeypatch.setattr(health, "LONGEST_WAIT_SECONDS", 0.5)
    database = started(Database(new_postgresql_database()))
    with database.watched(), pytest.raises(OperationalError), database.reading() as connection:
        connection.exec_driver_sql("SELECT pg_sleep(60)")


def test_a_partition_between_an_agent_and_the_server(new_lab, started, monkeypatch):
    proxy = started(Proxy(free_address()))
    lab = new_lab(listen=proxy.target, advertise=(proxy.address,))
    host = lab.host(step(0, VISION))
    with cut(proxy), monkeypatch.context() as patch:
        patch.setattr(reporter, "CALL_SECONDS", 0.5)
        patch.setattr(link, "CONNECT_SECONDS", 0.5)
        assert not reaches(host, step(1, VISION, driver=BROKEN))
        assert not reaches(host, step(2, VISION))
    host.beat()
    assert steps_in(lab.server.database, host.state.identity.host_id) == [0, 1, 2]
    assert lab.states() == [("incompatible-upgrade", "mended")]


def test_a_server_whose_database_a_newer_release_has_upgraded_says_so_and_stops_writing(lab):
    host = lab.host(step(0))
    with lab.server.database.writing() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    wait_until(lambda: lab.server.database.problem() == health.NEWER)
    assert not reaches(host, step(1))
    with pytest.raises(InputError, match="newer gpufleet"):
        Database(lab.server.database.engine.url)


def test_a_newer_releases_file_is_untouched_whatever_its_journal(tmp_path):
    with closing(sqlite3.connect(file := tmp_path / "newer.db")) as connection:
        connection.executescript("CREATE TABLE alembic_version AS SELECT '9999' AS version_num")
    before = file.read_bytes()
    with pytest.raises(InputError, match="newer gpufleet"):
        Database(f"sqlite:///{file}")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_the_health_service_knows_each_service_and_no_other(new_server):
    server = new_server()
    names = "gpufleet.v1.AgentService", "gpufleet.v1.FleetService", "other"
    answers = [server.serving(server.admin, name) for name in names]
    assert answers == ["SERVING", "SERVING", "NOT_FOUND"]
