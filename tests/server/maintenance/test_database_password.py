"""Neither `move-database` nor a backup stores PostgreSQL's password."""

import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import pytest

from gpufleet_proto.errors import InputError
from gpufleet_server.data_dir import DataDir
from gpufleet_server.maintenance.backup import back_up
from gpufleet_server.maintenance.move_database import move
from gpufleet_server.store.engines import parse_url, redacted_url
from tests.server.maintenance.rig import reaches, sql, step
from tests.support.lab import Lab
from tests.support.services import wait_until
from tests.support.workstation import assert_one_line_error

PASSWORD = "hidden-word"


@pytest.fixture
def guarded(new_postgresql_database):
    """The URL, with no password, of a database that asks for one."""
    url = new_postgresql_database()
    name = url.rpartition("/")[2]
    sql(url, f"CREATE ROLE {name} LOGIN SUPERUSER PASSWORD '{PASSWORD}'")
    rules = Path(sql(url, "SHOW hba_file")[0][0])
    rules.write_text(f"host all {name} 127.0.0.1/32 scram-sha-256\n{rules.read_text()}")
    loaded = sql(url, "SELECT pg_conf_load_time()")
    sql(url, "SELECT pg_reload_conf()")
    wait_until(lambda: sql(url, "SELECT pg_conf_load_time()") != loaded)
    return url.replace("postgres@", f"{name}@")


def with_password(url):
    return url.replace("@", f":{PASSWORD}@")


def files_with_the_password(folder):
    files = filter(Path.is_file, folder.rglob("*"))
    return [file.name for file in files if PASSWORD.encode() in file.read_bytes()]


def test_a_move_takes_the_password_from_libpq_and_stores_it_nowhere(new_server, guarded):
    server = new_server()
    host, passfile = server.host(step(0)), server.station.folder / "passwords"
    for url in (with_password(guarded), f"{guarded}?password={PASSWORD}", guarded):
        done = server.admin_command("move-database", url)
        assert_one_line_error(done, 2, "~/.pgpass", "PGPASSWORD")
        assert PASSWORD not in done.stderr

    url = f"{guarded}?passfile={passfile}"
    done = server.station.run("move-database", url, "--data-dir", server.data, PGPASSWORD=PASSWORD)
    assert "The password was not stored" in " ".join(done.stdout.split()), done.stderr
    assert not reaches(host, step(1))
    passfile.touch(0o600)
    passfile.write_text(f"*:*:*:*:{PASSWORD}\n")
    wait_until(lambda: reaches(host))
    assert sql(with_password(guarded), "SELECT count(*) FROM snapshots") == [(2,)]
    assert files_with_the_password(server.data) == []


def test_a_database_that_an_earlier_release_moved_still_opens(open_folder, guarded, monkeypatch):
    with closing(Lab(open_folder)) as lab:
        lab.host(step(0))
    with monkeypatch.context() as patch:
        patch.setenv("PGPASSWORD", PASSWORD)
        move(open_folder / "server", guarded)
    with closing(sqlite3.connect(open_folder / "server/gpufleet.db")) as old, old:
        old.execute("UPDATE moved_to SET url = ?", (with_password(guarded),))
    database = DataDir(open_folder / "server").open_database(None)
    with closing(database), database.reading() as connection:
        assert connection.exec_driver_sql("SELECT name FROM hosts").all() == [("ws-07",)]


def test_a_backup_lacks_the_password_that_the_server_was_given(new_lab, guarded):
    lab = new_lab(database=with_password(guarded))
    file, _ = back_up(lab.server.data_dir.path, None, lab.folder)
    with zipfile.ZipFile(file) as archive:
        archive.extractall(lab.folder / "unpacked")
    assert files_with_the_password(lab.folder / "unpacked") == []
    folder = lab.server.data_dir.path
    assert files_with_the_password(folder) == ["server.json"]
    assert (folder / "server.json").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    "url",
    [
        f"postgresql://lab:a@{PASSWORD}@db/fleet",
        f"postgresql://lab:a@{PASSWORD}/b?c@db/fleet",
        f"postgresql://db:5432/fleet?user=lab&password=a@{PASSWORD}",
    ],
)
def test_a_password_with_an_at_sign_is_not_shown_as_the_host(url):
    with pytest.raises(InputError, match="%40") as refusal:
        parse_url(url)
    assert PASSWORD not in str(refusal.value)
    assert PASSWORD not in redacted_url(parse_url(url.replace("a@", "a%40")))


def test_an_at_sign_outside_the_password_is_taken():
    url = parse_url("postgresql://lab@site:word@db/fleet?application_name=a@b")
    assert (url.username, url.password, url.host) == ("lab@site", "word", "db")
