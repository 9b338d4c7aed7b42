"""Long calls show their progress, and end when no one waits. Commands are real processes."""

import json
import signal
import socket
import subprocess
import threading
from contextlib import closing
from types import SimpleNamespace

import pytest

from gpufleet._internal import rpc
from gpufleet_common.work import Cancelled, Work, in_steps, step
from gpufleet_proto.errors import ServerError
from gpufleet_proto.fleet_pb2 import FindRequest, Selection
from gpufleet_proto.tokens import split_address
from gpufleet_server.fleet.cache import Fleet
from tests.support.services import wait_until
from tests.support.snapshots import environment, snapshot
from tests.support.terminal import Terminal
from tests.support.workstation import GPUFLEET


class Held:
    """Keeps a query at work until it is released or cancelled."""

    def __init__(self):
        self.started, self.released, self.cancelled = (threading.Event() for _ in range(3))
        self.advances = True

    def work(self):
        self.started.set()
        try:
            while not self.released.wait(0.01):
                if self.advances:
                    step("Judged {} hosts", 400, 1000)
        except Cancelled:
            self.cancelled.set()
            raise


@pytest.fixture
def lab(new_lab):
    lab = new_lab()
    lab.host(snapshot(environment()))
    return lab


@pytest.fixture
def held(lab, monkeypatch):
    held, select = Held(), Fleet.select

    def slow_select(*arguments):
        held.work()
        return select(*arguments)

    monkeypatch.setattr(Fleet, "select", slow_select)
    yield held
    held.released.set()


@pytest.fixture
def variables(lab, bare_station):
    return bare_station.variables | {"GPUFLEET_TOKEN": lab.admin}


def test_steps_are_counted():
    with Work().running() as work:
        texts = [work.text for _ in in_steps(range(1001), "Judged {} hosts")]
        assert (texts[400], work.text) == (
            "Judged 400 of 1,001 hosts",
            "Judged 1,001 of 1,001 hosts",
        )
        step("Reading /home/{user1}")
        assert work.text == "Reading /home/{user1}"


def test_progress_is_on_the_terminal_and_not_in_the_answer(held, variables, tmp_path):
    script = f'"{GPUFLEET}" hosts --json > "{tmp_path}/answer"'
    with closing(Terminal(["/bin/sh", "-c", script], variables)) as terminal:
        wait_until(lambda: "\rJudged 400 of 1,000 hosts (" in terminal.shown())
        held.released.set()
        *_, last, blank, after = terminal.shown_at_the_end().split("\r")
    assert (blank, after) == (" " * len(last.rstrip()), "")
    assert len(json.loads((tmp_path / "answer").read_text())["hosts"]) == 1


@pytest.mark.parametrize(
    ("command", "ending", "status"),
    [("plan", signal.SIGINT, 130), ("status", signal.SIGKILL, -9), ("find", None, 141)],
)
def test_a_command_that_ends_or_is_not_read_stops_the_server(
    held, variables, command, ending, status
):
    with subprocess.Popen(
        [GPUFLEET, command],
        env=variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        # A test run in the background would have it ignore Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            wait_until(held.started.is_set)
            process.send_signal(ending) if ending else process.stdout.close()
            wait_until(held.cancelled.is_set)
        finally:
            held.released.set()
        assert (process.stderr.read().strip(), process.wait()) == (b"", status)


def test_a_command_says_that_the_server_stopped(lab, held, variables):
    with subprocess.Popen([GPUFLEET, "hosts"], env=variables, stderr=subprocess.PIPE) as process:
        wait_until(held.started.is_set)
        lab.restart()
        message = process.stderr.read().decode()
    assert process.returncode == 3
    assert "it stopped, or the connection was lost, before it answered. Try again." in message


@pytest.mark.parametrize("path", ["/plan?driver=590", "/api/v1/envs"])
def test_a_closed_http_connection_stops_the_server(lab, held, path, caplog):
    address = lab.server.http_url.partition("://")[2]
    request = f"GET {path} HTTP/1.1\r\nHost: {address}\r\nAuthorization: Bearer {lab.admin}\r\n\r\n"
    with socket.create_connection(split_address(address)) as connection:
        connection.sendall(request.encode())
        wait_until(held.started.is_set)
    wait_until(held.cancelled.is_set)
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


def test_a_call_that_advances_has_no_deadline(lab, held, monkeypatch):
    monkeypatch.setattr(rpc, "_POLL_SECONDS", 0.01)
    monkeypatch.setattr(rpc, "STALL_SECONDS", 1)
    # Only the intervals count towards the limit, and not how slowly each poll is answered.
    monkeypatch.setattr(rpc, "time", SimpleNamespace(monotonic=lambda: 0))
    work = Work()

    def release_when_the_limit_has_passed():
        # Each of the client's steps stands for at least one interval.
        if work.steps > 110:
            monkeypatch.setattr(rpc, "STALL_SECONDS", 600)
            held.released.set()
        return held.started.wait(60)

    work.is_wanted = release_when_the_limit_has_passed
    assert len(rpc.call(lab.admin, "ListHosts", Selection(), work)) == 1


def test_a_call_that_does_not_advance_is_given_up(lab, held, monkeypatch):
    held.advances = False
    monkeypatch.setattr(rpc, "STALL_SECONDS", 0.1)
    # So that the call is not given up before the server has begun.
    work = Work(lambda: held.started.wait(60))
    with pytest.raises(ServerError, match="no progress"):
        rpc.call(lab.admin, "Find", FindRequest(), work)
    held.advances = True
    wait_until(held.cancelled.is_set)
