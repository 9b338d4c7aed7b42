import json
import os
import shutil
import sqlite3
import stat
import threading
import zipfile
from contextlib import closing, contextmanager

import pytest
from sqlalchemy import select

from gpufleet._internal.rpc import ask
from gpufleet_proto import fleet_pb2 as pb
from gpufleet_proto.errors import InputError
from gpufleet_server.data_dir import DataDir
from gpufleet_server.maintenance.backup import back_up
from gpufleet_server.maintenance.move_database import move
from gpufleet_server.maintenance.restore import restore
from gpufleet_server.store import tables
from gpufleet_server.store.database import Database, revision_of
from tests.server.maintenance.releases import RELEASES, Released, assert_answers_as_then
from tests.server.maintenance.rig import (
    BROKEN,
    distinct,
    filled,
    reaches,
    small_disk,
    sql,
    step,
    steps_in,
)
from tests.support.programs import require_root
from tests.support.services import wait_until
from tests.support.snapshots import environment
from tests.support.workstation import assert_one_line_error

VISION = environment()


@contextmanager
def reporting(host):
    """Report in the background, yielding the step numbers so far. The last is delivered on exit."""
    steps, stop = [0], threading.Event()

    def work():
        while not stop.wait(0.1):
            steps.append(len(steps))
            reaches(host, step(steps[-1], VISION))

    thread = threading.Thread(target=work)
    thread.start()
    try:
        yield steps
    finally:
        stop.set()
        thread.join()
    wait_until(lambda: reaches(host))


def actions(token):
    listed = ask(token, "ListActions", pb.ListActionsRequest())
    return [
        entry.action for entry in reversed(listed) if entry.action not in ("create-token", "join")
    ]


def every_row(database):
    with database.reading() as connection:
        return {
            table.name: connection.execute(select(table).order_by(*table.primary_key)).all()
            for table in tables.metadata.sorted_tables
        }


@pytest.fixture
def backup(new_lab, open_folder):
    """A backup of a server that has since stopped."""
    with closing(new_lab()) as lab:
        lab.host(step(0, VISION))
    return back_up(open_folder / "server", None, open_folder / "backup.zip")[0]


def test_a_busy_servers_backup_brings_its_fleet_to_a_new_machine_and_the_other_kind_of_database(
    new_server, new_postgresql_database, database_url, receiver, open_folder
):
    old = new_server("--webhook", receiver.url, database=database_url)
    admin, file = old.admin, open_folder / "fleet.zip"
    (old.data / "lab.key").write_text("a secret of the lab's")
    (old.data / "link.key").symlink_to(old.log)
    ailing = old.host(step(0, VISION, name="ailing"), step(1, VISION, name="ailing", driver=BROKEN))
    busy = old.host(step(0, VISION))
    with reporting(busy) as steps:
        wait_until(lambda: len(steps) > 2)
        done = old.admin_command("backup", file, "--json")
        in_backup = json.loads(done.stdout)["rows"]["snapshots"] - 2
        wait_until(lambda: len(steps) > in_backup + 1)
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert (old.steps(busy), actions(admin)) == (steps, ["backup"])
    old.stop()

    # It is already running, with a CA of its own.
    other_kind = None if database_url else new_postgresql_database()
    new = new_server(
        "--webhook", receiver.url, name="two", address=old.address, database=other_kind
    )
    done = new.admin_command("restore", file)
    assert done.returncode == 0, done.stderr
    assert (new.data / "lab.key").read_text() == "a secret of the lab's"
    assert not (new.data / "link.key").exists()
    assert actions(new.token("admin")) == ["restore"]
    wait_until(lambda: reaches(busy))
    assert new.steps(busy) == [*steps[:in_backup], steps[-1]]
    reaches(ailing, step(2, VISION, name="ailing"))
    wait_until(lambda: reaches(ailing) and len(distinct(receiver.bodies)) == 2)
    firing, resolved = distinct(receiver.bodies)
    assert (resolved["id"], resolved["state"]) == (firing["id"], "resolved")


@pytest.mark.parametrize("command", ["backup", "move-database"])
def test_only_the_hosts_that_are_listed_are_counted(new_lab, bare_station, request, command):
    lab = new_lab()
    for name in ("kept", "retired"):
        lab.host(step(0, name=name))
    lab.ask("RetireHost", pb.RetireHostRequest(host="retired"))
    lab.host()  # It has joined, and never reported.
    assert len(lab.ask("ListHosts", pb.Selection())) == 1
    to = lab.folder if command == "backup" else request.getfixturevalue("new_postgresql_database")()
    done = bare_station.run(command, to, "--data-dir", lab.server.data_dir.path)
    assert " 1 host " in done.stdout, done.stderr


def test_a_restore_under_a_running_server_takes_a_flag_and_can_be_undone(lab, database_url):
    def drivers():
        return [(row.name, row.driver_version) for row in lab.ask("ListHosts", pb.Selection())]

    data, host = lab.server.data_dir.path, lab.host(step(0, VISION))
    file, _ = back_up(data, None, lab.folder)
    host.report(step(1, VISION, driver="570.133.07"))
    lab.host(step(0, name="newcomer"))
    later = drivers()
    with pytest.raises(InputError, match="Give --replace"):
        restore(file, data, None, replace=False)
    assert drivers() == later
    replaced = restore(file, data, None, replace=True).replaced
    assert drivers() == [("ws-07", "550.120")]
    restore(replaced, data, None, replace=True)
    assert drivers() == later
    assert actions(lab.admin) == ["backup", "restore", "restore"]


def test_a_restore_does_not_make_a_running_server_call_hosts_silent(new_lab, sweep):
    lab = new_lab(silent_after=0.4)
    host = lab.host(step(0))
    wait_until(lambda: sweep() or lab.alerts())
    host.beat(interval_seconds=10)
    sweep()
    with lab.server.database.writing() as connection:
        connection.execute(tables.hosts.update().values(last_seen=1, goodbye="for the backup"))
    file, _ = back_up(lab.server.data_dir.path, None, lab.folder)
    rewrite(file, "UPDATE hosts SET goodbye = NULL; DELETE FROM alerts")
    restore(file, lab.server.data_dir.path, None, replace=True)
    sweep()
    lab.host(step(0, name="stopped"))
    (alert,) = wait_until(lambda: sweep() or lab.alerts())
    assert alert.host == "stopped"


@pytest.mark.parametrize("damage", ["header", "pages"])
def test_a_restore_replaces_a_damaged_database_and_ca_and_keeps_them(backup, new_lab, damage):
    data = backup.parent / "server"
    whole = (data / "gpufleet.db").read_bytes()
    damaged = b"x" * len(whole) if damage == "header" else whole[:16384].ljust(len(whole), b"x")
    (data / "gpufleet.db").write_bytes(damaged)
    (data / "ca/ca.key").write_text("damaged")
    with pytest.raises(InputError, match="--replace"):
        restore(backup, data, None, replace=False)
    assert restore(backup, data, None, replace=True).replaced.read_bytes() == damaged
    assert (data / "ca/ca.key.replaced").read_text() == "damaged"
    assert [host.name for host in new_lab().ask("ListHosts", pb.Selection())] == ["ws-07"]


def test_root_restores_for_the_user_who_owns_the_folder(backup, open_folder):
    require_root()
    (data := open_folder / "of-a-service").mkdir()
    os.chown(data, 4321, 4321)
    restore(backup, data, None, replace=False)
    assert {path.name for path in data.iterdir()} == {"ca", "gpufleet.db", "server.json"}
    modes = {(path.stat().st_uid, stat.S_IMODE(path.stat().st_mode)) for path in data.rglob("*")}
    assert modes == {(4321, 0o600), (4321, 0o700)}


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_an_earlier_releases_database_is_backed_up_as_it_is_and_restored_whole(
    release, open_folder, database_url, new_lab
):
    def revision():
        url = database_url or f"sqlite:///{released.folder}/server/gpufleet.db"
        with closing(Database(url, migrate=False)) as database, database.reading() as connection:
            return revision_of(connection)

    released = Released(release, open_folder / "old", database_url)
    before = revision()
    file, _ = back_up(released.folder / "server", None, open_folder)
    assert revision() == before
    restore(file, open_folder / "server", None, replace=False)
    lab = new_lab()
    assert_answers_as_then(released, lab.server.grpc_address, lab.admin)


def rewrite(file, script="", **members):
    with zipfile.ZipFile(file) as archive:
        content = {name: archive.read(name) for name in archive.namelist()}
    (scratch := file.with_suffix(".db")).write_bytes(content["gpufleet.db"])
    with closing(sqlite3.connect(scratch)) as connection:
        connection.executescript(script)
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in (content | {"gpufleet.db": scratch.read_bytes()} | members).items():
            if data is not None:
                archive.writestr(name, data)


def flip_a_byte(file):
    content = bytearray(file.read_bytes())
    with zipfile.ZipFile(file) as archive:
        member = archive.getinfo("gpufleet.db")
    content[member.header_offset + member.compress_size // 2] ^= 0xFF
    file.write_bytes(content)


def test_a_bad_backup_is_refused_and_changes_nothing(backup):
    data, bad = backup.parent / "server", backup.with_name("bad.zip")
    before = {path: path.read_bytes() for path in data.rglob("*") if path.is_file()}
    for spoil, complaint in [
        (lambda: bad.write_text(""), "not a file that `gpufleet backup` wrote"),
        (lambda: os.truncate(bad, bad.stat().st_size // 2), "damaged"),
        (lambda: flip_a_byte(bad), "damaged"),
        (lambda: rewrite(bad, **{"ca/ca.key": None}), "damaged"),
        (lambda: rewrite(bad, **{"ca/ca.key": "no key"}), "damaged"),
        (lambda: rewrite(bad, **{"gpufleet.db": "no database" * 100}), "damaged"),
        (lambda: rewrite(bad, **{"gpufleet.db": ""}), "damaged"),
        (lambda: rewrite(bad, **{"gpufleet-backup.json": "[]"}), "damaged"),
        (lambda: rewrite(bad, **{"gpufleet-backup.json": '{"format": 2}'}), "newer gpufleet"),
        (lambda: rewrite(bad, "UPDATE alembic_version SET version_num = '9999'"), "newer gpufleet"),
    ]:
        shutil.copy(backup, bad)
        spoil()
        with pytest.raises(InputError, match=complaint):
            restore(bad, data, None, replace=True)
        assert {path: path.read_bytes() for path in data.rglob("*") if path.is_file()} == before


def test_a_restore_writes_nothing_outside_the_servers_folder(backup, open_folder):
    rewrite(backup, **dict.fromkeys(["../stray", "../../stray", "ca/../../stray"], "text"))
    restore(backup, open_folder / "new/server", None, replace=False)
    assert not list(open_folder.rglob("stray"))


def test_mistakes_get_one_line_and_make_nothing(backup, bare_station):
    data, nowhere = backup.parent / "server", backup.parent / "nowhere"
    done = bare_station.run("backup", backup, "--data-dir", nowhere)
    assert_one_line_error(done, 2, "No server has run in", "--data-dir")
    assert_one_line_error(bare_station.run("restore", nowhere, "--data-dir", data), 2, "nowhere")
    for attempt, complaint in [
        (lambda: back_up(data, None, data / "gpufleet.db"), "exists, and is no backup"),
        (lambda: back_up(data, None, nowhere / "backup.zip"), "Cannot write in"),
        (lambda: back_up(data, f"sqlite:///{nowhere}", backup), "No server has used"),
        (lambda: restore(data, data, None, replace=True), "is not a file"),
        (lambda: move(data, "db.lab.example"), "not a URL"),
        (lambda: move(data, f"sqlite:///{nowhere}"), "must be postgresql://"),
    ]:
        with pytest.raises(InputError, match=complaint):
            attempt()
    assert not nowhere.exists()


def test_a_backup_to_a_full_disk_leaves_the_last_one_whole(backup, open_folder):
    with small_disk(open_folder / "disk") as disk:
        shutil.copy(backup, disk)
        with filled(disk), pytest.raises(InputError, match="disk is full"):
            back_up(open_folder / "server", None, disk / backup.name)
        assert [path.read_bytes() for path in disk.iterdir()] == [backup.read_bytes()]


def test_a_running_server_moves_to_postgresql_and_loses_no_report(
    new_server, new_postgresql_database
):
    server, url = new_server(), new_postgresql_database()
    host, admin = server.host(step(0, VISION)), server.admin
    with reporting(host) as steps:
        done = server.admin_command("move-database", url)
        assert done.returncode == 0, done.stderr
        moved_at = len(steps)
        wait_until(lambda: len(steps) > moved_at + 2)
    with closing(Database(url)) as database:
        assert steps_in(database, host.state.identity.host_id) == steps
    assert "The database has been moved" in server.output()
    # With the flags that it had before.
    server.stop()
    server.start()
    server.host(step(0, name="newcomer"))
    assert (sql(url, "SELECT count(*) FROM hosts"), actions(admin)) == ([(2,)], ["move-database"])


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_move_copies_every_value_and_only_into_an_empty_database(
    release, open_folder, new_postgresql_database
):
    data = Released(release, open_folder, None).folder / "server"
    with closing(DataDir(data).open_database(None)) as old:
        before = every_row(old)
    taken = Released(release, open_folder / "other", new_postgresql_database()).database
    with pytest.raises(InputError, match="Name an empty one"):
        move(data, taken)
    move(data, url := new_postgresql_database())
    with closing(Database(url)) as new:
        after = every_row(new)
    assert after["actions"].pop().action == "move-database"
    assert after == before
    with pytest.raises(InputError, match="already"):
        move(data, new_postgresql_database())
