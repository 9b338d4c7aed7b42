import sqlite3
import stat
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import func, select

from gpufleet_proto.errors import InputError
from gpufleet_proto.fleet_pb2 import Selection
from gpufleet_proto.tokens import decode_token
from gpufleet_server.alerts import host_alerts
from gpufleet_server.data_dir import DataDir
from gpufleet_server.store import tables
from gpufleet_server.store.database import Database, revision_of, revisions
from tests.support.snapshots import environment, snapshot


def rows_in(lab, table):
    with lab.server.database.reading() as connection:
        return connection.scalar(select(func.count()).select_from(table))


def test_the_migrations_build_the_schema_that_the_code_uses(lab):
    with lab.server.database.reading() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []


def test_asking_for_the_revision_each_second_leaves_nothing_behind(lab):
    compiled = {}
    with lab.server.database.reading() as connection:
        connection.execution_options(compiled_cache=compiled)
        assert {revision_of(connection) for _ in range(10)} == {revisions()[-1]}
    assert len(compiled) <= 1


def test_each_distinct_environment_is_stored_once(lab):
    shared = environment()
    lab.host(snapshot(shared, name="a"), snapshot(shared, name="a", driver="570.133.07"))
    lab.host(snapshot(shared, environment("other"), name="b"))
    assert (rows_in(lab, tables.snapshots), rows_in(lab, tables.environments)) == (3, 2)


def test_a_snapshot_and_its_alert_commit_together_or_not_at_all(lab, monkeypatch):
    host = lab.host(snapshot(environment()))
    broken = snapshot(environment(), driver="470.256.02")
    monkeypatch.setattr(host_alerts.outbox, "enqueue", lambda *_: 1 / 0)
    with pytest.raises(Exception, match="failed"):
        host.report(broken)
    assert [
        rows_in(lab, table) for table in (tables.snapshots, tables.alerts, tables.verdict_changes)
    ] == [1, 0, 0]
    monkeypatch.undo()
    host.report(broken)
    assert [
        rows_in(lab, table) for table in (tables.snapshots, tables.alerts, tables.verdict_changes)
    ] == [2, 1, 1]


def test_everything_is_there_after_a_restart(lab):
    lab.host(snapshot(environment()), snapshot(environment(), driver="470.256.02"))
    before = lab.ask("ListVerdicts", Selection()), lab.alerts()
    lab.restart()
    assert (lab.ask("ListVerdicts", Selection()), lab.alerts()) == before


def test_no_secret_is_stored_and_no_file_is_open_to_others(new_lab):
    lab = new_lab()
    secrets = [
        decode_token(token).secret.encode()
        for token in (lab.admin, lab.host(snapshot()).state.identity.token)
    ]
    stored = [path for path in lab.server.data_dir.path.rglob("*") if path.is_file()]
    assert not [path for path in stored for secret in secrets if secret in path.read_bytes()]
    assert {stat.S_IMODE(path.stat().st_mode) for path in stored} == {0o600}


@pytest.mark.parametrize("name", ["which?", "lab%20data"])
def test_the_database_lies_in_the_folder_whatever_its_name(tmp_path, name):
    DataDir(tmp_path / name).open_database(None).close()
    assert [path.name for path in tmp_path.iterdir()] == [name]
    assert (tmp_path / name / "gpufleet.db").stat().st_size


def test_a_database_from_a_newer_release_is_refused_untouched(tmp_path):
    file = tmp_path / "newer.db"
    Database(f"sqlite:///{file}").close()
    with closing(sqlite3.connect(file)) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
    before = file.read_bytes()
    with pytest.raises(InputError, match="newer gpufleet"):
        Database(f"sqlite:///{file}")
    assert file.read_bytes() == before
