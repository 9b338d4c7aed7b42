"""An agent sends only the environments that the server lacks, whichever server that is."""

import json
import shutil
import zlib

import grpc
import pytest

from gpufleet_agent.daemon import reporter
from gpufleet_agent.daemon.timed_snapshot import TimedSnapshot
from gpufleet_agent.scanning import quota
from gpufleet_proto.facts_pb2 import Environment, Probe
from gpufleet_server.rpc.agent_service import AgentService
from tests.server.maintenance.rig import step, stored
from tests.support.snapshots import environment

A, B, C, D = (environment(name) for name in "abcd")


class Calls:
    """Records the environments that each partial report carries, and can play an older server."""

    def __init__(self, monkeypatch):
        self.carried, self.is_old, self.old_after = [], False, None
        partial, heartbeat = AgentService.ReportPartial, AgentService.Heartbeat

        def report_partial(service, requests, context):
            if self.is_old:
                context.abort(grpc.StatusCode.UNIMPLEMENTED, "Method not found!")
            body = next(requests)
            packed = reporter.PartialReportRequest.FromString(body).environments
            paths = (Environment.FromString(zlib.decompress(one)).path for one in packed)
            self.carried.append("".join(sorted(path[-1] for path in paths)))
            self.is_old = len(self.carried) == self.old_after
            return partial(service, iter([body]), context)

        def beat(service, request, context):
            reply = heartbeat(service, request, context)
            reply.takes_partial_reports = not self.is_old
            return reply

        monkeypatch.setattr(AgentService, "ReportPartial", report_partial)
        monkeypatch.setattr(AgentService, "Heartbeat", beat)


@pytest.fixture
def calls(monkeypatch):
    return Calls(monkeypatch)


def history(lab, host):
    return [row.report.snapshot for row in stored(lab.server.database, host.state.identity.host_id)]


def restart(host):
    host.reporter.close()
    host.boot("first")


def test_each_environment_goes_once_even_from_two_hosts_of_a_shared_home(calls, new_lab):
    lab, steps = new_lab(), [step(0, A, B), step(1, A, C), step(2, C)]
    first = lab.host(*steps)
    assert calls.carried == ["", "ab", "c", ""]
    second = lab.host(shared := step(0, A, B, D, name="ws-02"))
    assert calls.carried[4:] == ["", "d"]
    assert (history(lab, first), history(lab, second)) == (steps, [shared])


def test_the_server_is_asked_before_many_environments_are_sent(calls, new_lab, monkeypatch):
    monkeypatch.setattr(reporter, "MAX_UNASKED_BYTES", 10)
    lab = new_lab()
    lab.host(step(0, A, B, C))
    lab.host(step(0, A, name="ws-02"), step(1, A, B, C, D, name="ws-02"))
    assert calls.carried[2:] == ["", "", "d"]


def test_a_server_that_is_downgraded_between_two_calls_gets_a_whole_report(calls, new_lab):
    lab, calls.old_after = new_lab(), 1
    host = lab.host(*(steps := [step(0, A, B), step(1, A, C)]))
    assert (calls.carried, history(lab, host)) == ([""], steps)


def test_what_an_older_server_has_no_room_for_is_unknown_until_its_upgrade(
    calls, new_lab, monkeypatch
):
    monkeypatch.setattr(quota, "MAX_BYTES", 2 * A.ByteSize() + 10)
    monkeypatch.setattr(quota, "MAX_BYTES_OF_NAMES", 0)
    lab, calls.is_old = new_lab(), True
    host = lab.host(whole := step(0, A, B, C))
    restart(host)
    host.beat()
    (cut,) = history(lab, host)
    assert [one.probe.state for one in cut.environments] == [Probe.READ] * 2 + [Probe.UNREADABLE]
    assert "upgrade the server" in cut.environments[2].probe.detail
    calls.is_old = False
    host.beat()
    host.beat()
    assert history(lab, host) == [cut, whole]


@pytest.mark.parametrize("is_old", [False, True], ids=["restored", "restored and older"])
def test_the_queue_has_all_that_a_restored_server_lacks(calls, new_lab, open_folder, is_old):
    lab = new_lab()
    host = lab.host(step(0))
    lab._running.close()
    backup = shutil.copytree(open_folder / "server", open_folder / "backup")
    lab.restart()
    host.report(step(1, A, B))
    for queued in (steps := [step(2, A, C), step(3, D)]):
        host.reporter.enqueue(TimedSnapshot(queued))
    lab.restart(data_dir=backup)
    restart(host)
    calls.is_old = is_old
    host.report(steps[-1])
    assert history(lab, host) == [step(0), *steps]
    assert len(list(host.state.folder.glob("environments/*"))) == 1


def test_a_damaged_environment_costs_only_the_earlier_change_that_needs_it(new_lab):
    lab = new_lab()
    host = lab.host(step(0, A))
    for queued in (step(1, A, B), step(2, A), step(3, A, C)):
        host.reporter.enqueue(TimedSnapshot(queued))
    for file in host.state.folder.glob("environments/*"):
        file.write_bytes(file.read_bytes()[:-5])
    restart(host)
    host.report(step(3, A, C))
    assert history(lab, host) == [step(0, A), step(2, A), step(3, A, C)]


def test_a_queued_change_writes_only_its_new_environment_in_a_form_of_its_own(new_lab):
    host = new_lab().host(step(0, A, B))
    before = {file: file.stat().st_ino for file in host.state.folder.glob("environments/*")}
    host.reporter.enqueue(TimedSnapshot(step(1, A, B, C)))
    after = {file: file.stat().st_ino for file in host.state.folder.glob("environments/*")}
    assert (len(after), before.items() < after.items()) == (3, True)
    # Earlier releases drop a file unless its header has four items, and send the others as whole.
    (entry,) = host.state.folder.glob("queue/*")
    assert len(json.loads(entry.read_bytes().partition(b"\n")[0])) != 4
