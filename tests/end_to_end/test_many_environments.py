"""A host with more environments than a report holds."""

import sys

import pytest

from gpufleet_agent.scanning import quota
from gpufleet_agent.scanning.scanner import Scanner
from gpufleet_agent.scanning.scope import Scope
from gpufleet_compat.judge.snapshot import judge
from gpufleet_proto import limits
from gpufleet_proto.facts_pb2 import Probe, Snapshot
from gpufleet_proto.fleet_pb2 import Selection
from gpufleet_proto.scan_pb2 import AgentMemory
from tests.support.lab import Lab
from tests.support.services import Server
from tests.support.snapshots import TF, environment, snapshot
from tests.support.trees import Env, cudnn_wheel, working_env, write

# The real command, with reports that hold few environments.
WITH_SMALL_REPORTS = """#!{python}
from gpufleet_agent.scanning import quota
from gpufleet_cli.main import main
from gpufleet_proto import limits
quota.MAX_ENVIRONMENTS, limits.MAX_ENVIRONMENTS = {whole}, {listed}
main()
"""


def test_an_alert_stays_open_when_its_environment_no_longer_fits(station, started, receiver):
    server = started(Server(station, "--webhook", receiver.url))
    token, gpufleet = server.token(), station.program

    def report(whole, listed):
        script = WITH_SMALL_REPORTS.format(python=sys.executable, whole=whole, listed=listed)
        station.program = write(station.folder / "small", script)
        station.program.chmod(0o755)
        places = ["--state-dir", station.folder / "agent", "--scan", station.home]
        done = station.run("agent", *places, "--once", GPUFLEET_JOIN=token)
        station.program = gpufleet
        assert done.returncode == 0, done.stderr
        return {v["environment_name"]: v["status"] for v in server.ask("envs")["verdicts"]}

    working_env(station.home / "m")
    last = working_env(station.home / "z")
    report(2, 3)
    last.remove("nvidia-cudnn-cu12").add(cudnn_wheel("9.1.0.70"))
    assert report(2, 3) == {"m": "ok", "z": "broken"}
    working_env(station.home / "a")
    assert report(2, 3) == {"a": "unknown", "m": "ok", "z": "broken"}
    assert report(1, 3) == {"a": "unknown", "m": "ok", "z": "unknown"}
    assert "z" not in report(1, 1)
    assert [alert["state"] for alert in server.ask("alerts")["alerts"]] == ["firing"]
    assert [body["state"] for body in receiver.wait_for(1)] == ["firing"]


@pytest.mark.parametrize(("gpus", "listed"), [(1, 5), (2, 4), (8, 1)])
def test_a_report_keeps_within_the_servers_limits_and_says_if_it_is_cut(
    open_folder, monkeypatch, gpus, listed
):
    monkeypatch.setattr(quota, "MAX_ENVIRONMENTS", 2)
    monkeypatch.setattr(limits, "MAX_PAIRS", 8)
    for number in range(5):
        Env.venv(open_folder / f"env{number}").tensorflow()
    scanner = Scanner(Scope((str(open_folder),), host_root=str(open_folder)), AgentMemory())
    scanner.scan()
    scanner.fill(report := Snapshot(gpus=[{}] * gpus))
    states = [environment.probe.state for environment in report.environments]
    assert states == [Probe.READ, Probe.READ, *[Probe.UNREADABLE] * 3][:listed]
    assert (report.environments_probe.state == Probe.READ) == (listed == 5)


def test_a_host_whose_list_of_environments_is_cut_is_not_ok(started, open_folder):
    cut = snapshot(environment("vision", TF))
    cut.environments_probe.CopyFrom(Probe(state=Probe.UNREADABLE, detail="5 are not listed"))
    lab = started(Lab(open_folder))
    lab.host(cut)
    assert [host.status for host in lab.ask("ListHosts", Selection())] == ["unknown"]
    for verdicts in (judge(cut), lab.ask("ListVerdicts", Selection())):
        statuses = {verdict.environment_name: verdict.status for verdict in verdicts}
        assert statuses == {"vision": "ok", "": "unknown"}
