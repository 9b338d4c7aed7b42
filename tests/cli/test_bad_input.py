"""Each mistake gets one line that names it, and the exit status for its kind."""

import socket

import pytest

from gpufleet_proto.tokens import decode_token, encode_token
from tests.support.services import Server, free_address
from tests.support.trees import write
from tests.support.workstation import assert_one_line_error

LOOPBACK = ("--listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0")


@pytest.mark.parametrize(
    ("arguments", "word"),
    [
        (["chekc"], "chekc"),
        (["check", "--jsno"], "--json"),
        (["check", "/nonexistent"], "No such file"),
        (["check", "/etc/passwd"], "/etc/passwd: "),
        (["check", "--stack", "/nonexistent"], "Cannot read"),
        (["check", "--gpu", "RTX", "3060"], "quote"),
        (["explain", "/"], "directory"),
        (["explain", "/dev/null"], "empty"),
        (["verify", "/nonexistent"], "No such file"),
        (["agent", "--once"], "--join"),
        (["agent", "--join", "nonsense"], "not a gpufleet token"),
        (["agent", "--state-dir", "/etc/passwd/state"], "--state-dir"),
        (["agent", "--heartbeat", "often"], "30s"),
        (["agent", "--heartbeat", "500ms"], "30s"),
        (["server", "--listen", "7440"], "HOST:PORT"),
        (["server", *LOOPBACK, "--data-dir", "/etc/passwd"], "--data-dir"),
        (["server", *LOOPBACK, "--database", "mysql://host/db"], "postgresql://"),
        (["server", *LOOPBACK, "--webhook", "localhost"], "https://"),
        (["hosts"], "GPUFLEET_TOKEN"),
        (["silence", "add", "--host", "a", "--reason", "b"], "--for"),
        (["history", "--from", "yesterday-ish"], "2026-03-01"),
        (["up", "--demo", "-1"], "--demo"),
    ],
)
def test_bad_usage(bare_station, arguments, word):
    assert_one_line_error(bare_station.run(*arguments), 2, word)


@pytest.mark.parametrize("flag", ["--listen", "--http-listen"])
def test_a_port_in_use(bare_station, flag):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        assert_one_line_error(
            bare_station.run("server", *LOOPBACK, flag, address), 2, address, "in use", flag
        )


def test_a_database_that_cannot_be_reached_is_named_without_its_password(bare_station):
    result = bare_station.run(
        "server", *LOOPBACK, "--database", f"postgresql://user:hunter2@{free_address()}/db"
    )
    assert_one_line_error(result, 2, "Cannot open the database")
    assert "hunter2" not in result.stderr


@pytest.mark.parametrize("file", ["gpufleet.db", "ca/ca.key"])
def test_a_damaged_data_folder_is_reported_and_left_as_it_is(bare_station, file):
    folder = bare_station.folder / "data"
    assert bare_station.run("token", "create", "--data-dir", folder).returncode == 0
    damaged = write(folder / file, "damaged " * 100)
    assert_one_line_error(
        bare_station.run("server", *LOOPBACK, "--data-dir", folder), 2, str(folder)
    )
    assert damaged.read_text() == "damaged " * 100


@pytest.mark.parametrize(("flag", "prefix"), [("--data-dir", ""), ("--database", "sqlite:///")])
def test_listing_the_tokens_of_a_mistyped_folder_or_database_creates_nothing(
    bare_station, flag, prefix
):
    folder, typo = bare_station.folder / "data", bare_station.folder / "slip"
    assert bare_station.run("token", "create", "--data-dir", folder).returncode == 0
    result = bare_station.run("token", "list", "--data-dir", folder, flag, f"{prefix}{typo}")
    assert_one_line_error(result, 2, "No server has", flag)
    assert not typo.exists()


def test_a_server_that_refuses_or_is_not_there_gives_status_3(bare_station, started):
    def join(token):
        return bare_station.run("agent", "--once", "--scan", bare_station.home, "--join", token)

    server = started(Server(bare_station))
    good, viewer = server.token(), server.token("viewer")
    forged = decode_token(good)
    forged.secret = "0" * 48
    assert_one_line_error(join(encode_token(forged)), 3, "does not know this token")
    assert_one_line_error(join(viewer), 3, "viewer")
    assert_one_line_error(bare_station.run("hosts", GPUFLEET_TOKEN=good), 3, "--role viewer")
    assert_one_line_error(
        bare_station.run("alerts", "accept", "x", GPUFLEET_TOKEN=viewer), 3, "--role admin"
    )
    assert_one_line_error(
        bare_station.run("envs", "--host", "x", GPUFLEET_TOKEN=viewer), 2, "No host"
    )
    server.stop()
    assert_one_line_error(join(good), 3, server.address, "refused")


@pytest.mark.parametrize("kept", ["30", "6m", "6 M"])
def test_a_time_to_keep_history_that_could_be_misread_is_refused(bare_station, kept):
    assert_one_line_error(bare_station.run("server", "--keep-history", kept), 2, "90d")


@pytest.mark.parametrize("name", ["backups", "backups.d/"])
def test_a_backup_into_a_folder_that_is_not_there_writes_no_file_of_that_name(bare_station, name):
    result = bare_station.run("backup", f"{bare_station.folder}/{name}")
    assert_one_line_error(result, 2, "There is no folder")


def test_a_token_and_its_file_are_told_apart_and_the_token_is_not_repeated(bare_station):
    token = "gpufleet1_" + "A" * 100
    result = bare_station.run("agent", "--join-file", token)
    assert_one_line_error(result, 2, "--join-file -")
    assert token not in result.stderr
    file = bare_station.variables["GPUFLEET_CONFIG"]
    assert_one_line_error(bare_station.run("agent", "--join", file), 2, "to --join-file")


@pytest.mark.parametrize("path", [r"D:\datasets", r"C:\Users"])
def test_a_windows_path_in_double_quotes_gets_the_advice_that_helps(bare_station, path):
    file = bare_station.folder / "gpufleet.toml"
    file.write_text(f'exclude = ["{path}"]')
    assert_one_line_error(bare_station.run("check"), 2, "single quotes")


def test_a_wildcard_that_the_shell_left_must_match_one_log(bare_station):
    folder = bare_station.folder
    assert_one_line_error(bare_station.run("explain", folder / "*.log"), 2, "Cannot read")
    log = write(folder / "run[1].log", "CUDA out of memory")
    assert "ran out of memory" in bare_station.run("explain", folder / "*.log").stdout
    write(folder / "run1.log", "All is well")
    assert "ran out of memory" in bare_station.run("explain", log).stdout
    assert_one_line_error(bare_station.run("explain", folder / "*.log"), 2, "matches 2 files")
