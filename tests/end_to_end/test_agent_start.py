"""A real agent's start: how it gets its token, finds its server, and dates what it missed."""

import json
import subprocess
import time
from contextlib import closing

import pytest

from gpufleet_agent.daemon.timed_snapshot import TimedSnapshot
from gpufleet_proto.facts_pb2 import Snapshot, Transaction
from gpufleet_proto.tokens import decode_token, encode_token
from tests.support.programs import require
from tests.support.services import Server, wait_until
from tests.support.terminal import Terminal
from tests.support.trees import elf, write
from tests.support.workstation import assert_one_line_error

# Gives 127.0.0.1 for every name.
NSS_MODULE = """#include <netdb.h>
#include <nss.h>
static char address[] = {127, 0, 0, 1}, *addresses[] = {address, 0}, *aliases[] = {0};
enum nss_status _nss_lab_gethostbyname2_r(const char *name, int family, struct hostent *host,
        char *buffer, size_t size, int *error, int *host_error) {
    if (family != AF_INET) { *host_error = HOST_NOT_FOUND; return NSS_STATUS_NOTFOUND; }
    *host = (struct hostent){(char *)name, aliases, AF_INET, 4, addresses};
    return NSS_STATUS_SUCCESS;
}"""


@pytest.fixture
def server(station, started):
    return started(Server(station))


def agent(station, *flags):
    return ["agent", "--state-dir", station.folder / "agent", "--scan", station.home, *flags]


def run_after(station, prefix, arguments, **variables):
    command = map(str, [*prefix, station.program, *arguments])
    variables = station.variables | variables
    return subprocess.run(list(command), env=variables, capture_output=True, text=True, timeout=120)


def test_a_name_that_only_nss_knows_reaches_the_server(station, server):
    if subprocess.run([require("unshare"), "--mount", "true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace")
    write(station.driver.folder / "libnss_lab.so.2", elf("libnss_lab.so.2", code=NSS_MODULE))
    settings = write(station.folder / "nsswitch.conf", "hosts: lab\n")
    script = f'mount --bind {settings} /etc/nsswitch.conf && exec "$@"'
    inside = ["unshare", "--mount", "sh", "-c", script, "sh"]

    def by_name(text):
        token = decode_token(text)
        token.addresses[:] = [server.address.replace("127.0.0.1", "gpus.local")]
        return encode_token(token)

    done = run_after(
        station, inside, agent(station, "--once"), GPUFLEET_JOIN=by_name(server.token())
    )
    assert done.returncode == 0, done.stderr
    done = run_after(station, inside, ["hosts", "--json"], GPUFLEET_TOKEN=by_name(server.admin))
    assert len(json.loads(done.stdout)["hosts"]) == 1


def test_an_identity_that_cannot_be_stored_is_never_asked_for(station, server):
    token, no_room = server.token(), [require("prlimit"), "--fsize=0"]
    done = run_after(station, no_room, agent(station, "--once"), GPUFLEET_JOIN=token)
    assert_one_line_error(done, 2, "Cannot store this host's identity", "--state-dir")
    assert server.ask("hosts")["hosts"] == []
    assert station.run(*agent(station, "--once", "--join-file", "-"), input=token).returncode == 0
    # Once it has joined, it needs neither room nor a token.
    assert run_after(station, no_room, agent(station, "--once")).returncode == 0
    assert station.run(*agent(station, "--once", "--join-file", "-")).returncode == 0
    assert len(server.ask("hosts")["hosts"]) == 1


def test_a_terminal_is_asked_for_the_token_and_told_that_reading_has_begun(station, server):
    token, command = server.token(), [station.program, *agent(station, "--join-file", "-")]
    with closing(Terminal(list(map(str, command)), station.variables)) as terminal:
        wait_until(lambda: "Join token:" in terminal.shown())
        # Echo goes off after the prompt, and drops what was typed before.
        wait_until(lambda: not terminal.echoes())
        terminal.type(f"{token}\n")
        wait_until(lambda: "Watching" in terminal.shown())
        assert "Reading this machine" in terminal.shown()
        assert token not in terminal.shown()


def test_a_change_made_while_the_agent_was_stopped_has_apts_time(station, server):
    assert station.run(*agent(station, "--once"), GPUFLEET_JOIN=server.token()).returncode == 0
    ended = int(time.time()) + 1
    run = time.strftime("%Y-%m-%d  %H:%M:%S", time.localtime(ended))
    entry = f"Commandline: apt install nvidia-driver-570\nEnd-Date: {run}\n"
    write(station.root / "var/log/apt/history.log", entry)
    station.install_driver("570.86.15")
    time.sleep(6)
    assert station.run(*agent(station, "--once")).returncode == 0
    change = server.ask("history")["history"][0]
    # A slow call adds to it, but the time of the report is at least 5 s later.
    assert ended - 1 <= change["time"] < server.ask("hosts")["hosts"][0]["last_seen"] - 3


@pytest.mark.parametrize(
    ("apt_run", "pip_run", "age"),
    [(5000, 0, 4000), (5000, 7000, 2000), (500, 600, 0), (9500, 0, 0)],
    ids=["apt", "the later of two", "both were watched", "a clock that was ahead"],
)
def test_a_change_missed_while_stopped_is_dated_by_the_last_install(apt_run, pip_run, age):
    snapshot = Snapshot(environments=[{"last_changed": pip_run}])
    timed = TimedSnapshot(snapshot, [Transaction(time=apt_run)])
    timed.wall_time, timed.monotonic_time = 9000, 0
    timed.date_by_installers(since=1000)
    assert timed.monotonic_time == -age
