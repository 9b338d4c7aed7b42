"""While the server is away, the agent keeps its changes."""

import itertools
import json
import signal
import socket
import sys
import time
from contextlib import closing
from types import SimpleNamespace

import pytest

from gpufleet_agent.daemon import report_queue
from gpufleet_agent.daemon.agent import Agent, AgentSettings
from gpufleet_agent.daemon.timed_snapshot import TimedSnapshot
from gpufleet_agent.scanning.scope import Scope
from gpufleet_proto.errors import ServerError
from gpufleet_proto.tokens import MAX_BACK_OFF_SECONDS, decode_token
from gpufleet_server.alerts import rules
from gpufleet_server.store.database import after_commit
from tests.server.maintenance.rig import (
    BROKEN,
    Proxy,
    filled,
    reaches,
    small_disk,
    step,
    steps_in,
    stored,
)
from tests.support.lab import Host
from tests.support.services import Process, free_address, wait_until
from tests.support.trees import working_env

YEAR = 365 * 24 * 3600
WITH_A_WRONG_CLOCK = """import sys, time
true, error = time.time, float(sys.argv.pop(1))
time.time = lambda: true() + error
from gpufleet_cli.main import main
main()
"""


def steps_of(lab, host):
    return steps_in(lab.server.database, host.state.identity.host_id)


def restart(host, boot_id="first"):
    host.reporter.close()
    host.boot(boot_id)


def test_changes_outlast_the_agents_restarts_and_arrive_in_order_once_with_their_real_times(
    station, started, new_lab
):
    def start_agent(clock_error, *flags):
        places = ["--state-dir", state, "--scan", station.home, "--join", token, *flags]
        command = [sys.executable, "-c", WITH_A_WRONG_CLOCK, clock_error, "agent", *places]
        return started(Process(command, station.folder / "agent.log", station.variables))

    def change_to(driver, and_then):
        began, waiting = time.time(), len(list(state.glob("queue/0*")))
        station.install_driver(driver)
        agent = and_then()
        wait_until(lambda: len(list(state.glob("queue/0*"))) > waiting)
        spans[driver] = began, time.time()
        return agent

    proxy, state, spans = started(Proxy(free_address())), station.folder / "agent", {}
    lab = new_lab(listen=proxy.target, advertise=(proxy.address,))
    token, there = lab.token("join"), proxy.target
    working_env(station.home / "vision")
    assert start_agent(0, "--once").popen.wait(90) == 0

    nobody = started(socket.socket())
    nobody.bind(("127.0.0.1", 0))
    proxy.target = f"127.0.0.1:{nobody.getsockname()[1]}"
    assert change_to(BROKEN, lambda: start_agent(YEAR, "--once")).popen.wait(90) == 3
    proxy.callers.clear()
    agent = change_to("570.133.07", lambda: start_agent(-YEAR, "--heartbeat", "0.5s"))
    change_to("575.57.08", lambda: agent)
    wait_until(lambda: len(proxy.callers) >= 3)
    agent.stop(signal.SIGKILL)
    first, second = (b - a for a, b in itertools.pairwise(proxy.callers[:3]))
    assert first > 0.9
    assert second > 1.9
    assert agent.output().count("will keep trying") == 1

    proxy.target = there
    assert start_agent(0, "--once").popen.wait(90) == 0
    host_id = json.loads((state / "identity.json").read_text())["host_id"]
    history = stored(lab.server.database, host_id)[1:]
    assert [row.report.snapshot.driver.library_version for row in history] == list(spans)
    for row, (began, ended) in zip(history, spans.values(), strict=True):
        assert began < row.taken_at < ended + 3
    (alert,) = lab.alerts()
    assert (alert.started, alert.resolution) == (int(history[0].taken_at), "mended")
    assert not list(state.glob("queue/*"))


def test_pauses_double_up_to_a_limit_and_no_two_are_alike(bare_station, new_lab):
    with closing(new_lab()) as lab:
        scope = Scope(paths=(str(bare_station.home),), host_root=str(bare_station.root))
        join = decode_token(lab.token("join"))
        agent = Agent(AgentSettings(bare_station.folder / "agent", scope, join))
    agent._beat, pauses = agent._observer.heartbeat(), []

    def fail(*_):
        raise ServerError("Away.")

    agent._reporter.send = fail
    for _ in range(40):
        agent._next_try, before = 0, time.monotonic()
        agent._try_to_send()
        pauses.append((agent._next_try - before, agent._next_try - time.monotonic()))
    agent._reporter.close()
    agent._state.close()
    for failures, (at_most, at_least) in enumerate(pauses, 1):
        limit = min(2**failures, MAX_BACK_OFF_SECONDS)
        assert at_most >= limit / 2
        assert at_least <= limit
    assert len({round(pause) for pause, _ in pauses[10:]}) > 5


@pytest.mark.parametrize("errors", [(YEAR, 0, -YEAR), (-YEAR, YEAR, 0), (0, YEAR, YEAR)])
def test_a_clock_that_is_set_between_boots_cannot_reorder_history(new_lab, monkeypatch, errors):
    lab = new_lab()
    began, host = time.time(), lab.host(step(0))
    for number, error in enumerate(errors, 1):
        clock = SimpleNamespace(**vars(time) | {"time": lambda error=error: time.time() + error})
        monkeypatch.setattr(report_queue, "time", clock)
        restart(host, f"boot {number}")
        host.reporter.enqueue(TimedSnapshot(step(number)))
    host.report(step(len(errors)))
    times = [row.taken_at for row in stored(lab.server.database, host.state.identity.host_id)]
    assert steps_of(lab, host) == [0, 1, 2, 3]
    assert sorted([began, *times, time.time()])[1:-1] == times


def test_the_queue_is_bounded_and_keeps_its_first_and_its_latest(new_lab, monkeypatch, caplog):
    monkeypatch.setattr(report_queue, "MAX_CHANGES", 4)
    lab = new_lab()
    host = lab.host(step(0))
    for number in range(1, 10):
        host.reporter.enqueue(TimedSnapshot(step(number)))
    assert len(list(host.state.folder.glob("queue/*"))) == 4
    host.report(step(9))
    assert steps_of(lab, host) == [0, 1, 7, 8, 9]
    assert caplog.text.count("Too many changes") == 1


def test_a_damaged_entry_costs_only_itself(new_lab):
    lab = new_lab()
    host = lab.host(step(0))
    for number in range(1, 5):
        host.reporter.enqueue(TimedSnapshot(step(number)))
    _, second, third, _ = sorted(host.state.folder.glob("queue/*"))
    second.write_bytes(b"")
    third.write_bytes(third.read_bytes()[:-5])
    restart(host)
    host.report(step(4))
    assert steps_of(lab, host) == [0, 1, 4]


def test_a_change_whose_reply_was_lost_is_stored_once(new_lab, monkeypatch):
    lab, evaluate = new_lab(), rules.evaluate
    host = lab.host(step(0))

    def failing_after_the_commit(alerts, change):
        evaluate(alerts, change)
        after_commit(alerts.connection, lambda: 1 / 0)

    with monkeypatch.context() as patch:
        patch.setattr(rules, "evaluate", failing_after_the_commit)
        assert not reaches(host, step(1))
    restart(host)
    host.report(step(0))
    assert steps_of(lab, host) == [0, 1, 0]


def test_an_agent_with_a_full_disk_still_reports(new_lab, open_folder):
    lab = new_lab()
    with small_disk(open_folder / "disk", "1m") as disk, closing(Host(lab, disk / "agent")) as host:
        host.report(step(0))
        with filled(disk):
            host.reporter.enqueue(TimedSnapshot(step(1)))
            host.report(step(2))
        host.report(step(3))
        assert steps_of(lab, host) == [0, 1, 2, 3]
