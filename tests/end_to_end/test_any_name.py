"""Whatever a host or an environment is called, every view shows that text."""

import csv
import io
import subprocess
import sys
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest

from gpufleet_proto.facts_pb2 import GpuReading
from gpufleet_proto.fleet_pb2 import Selection
from tests.support.lab import Lab
from tests.support.programs import missing, require
from tests.support.services import Process, Prometheus, wait_until
from tests.support.snapshots import TF, environment, gpu, snapshot
from tests.support.trees import working_env
from tests.support.workstation import Workstation
from tools.stand_in import Card

# The name of a real agent's host, and of a real folder on it.
ALL_AT_ONCE = "=2+2<script>\"a\" 'b'\n实验室[red]\\"
# Each names a simulated host, its environment and that environment's owner.
SINGLE = ["<script>", "=1+1", 'say "hi", it\'s', "two\nlines", "视觉-07"]
NAMES = [ALL_AT_ONCE, *SINGLE]
_RENAME = (
    "import os, socket, sys; socket.sethostname(sys.argv[1]); os.execv(sys.argv[2], sys.argv[2:])"
)


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """A fleet in which a driver change has broken each host's only environment."""
    unshare = [require("unshare"), "--uts"]
    if subprocess.run([*unshare, "true"]).returncode:
        missing("The right to give a process its own host name")
    station = Workstation(tmp_path_factory.mktemp("names"))
    working_env(station.home / ALL_AT_ONCE)
    with closing(Lab(station.folder)) as lab, ExitStack() as stack:
        agent = [*unshare, sys.executable, "-c", _RENAME, ALL_AT_ONCE, station.program, "agent"]
        agent += ["--join", lab.token("join"), "--scan", station.home]
        agent += ["--state-dir", station.folder / "real"]
        station.install_driver()
        subprocess.run([*agent, "--once"], env=station.variables, check=True)
        station.install_driver("470.256.02", [Card(values={"percent": 0})])
        stack.callback(Process(agent, station.folder / "agent.log", station.variables).close)
        for name in SINGLE:
            env = environment(name, TF, owner=name)
            host = lab.host(snapshot(env, name=name), snapshot(env, name=name, driver="470.256.02"))
            host.beat(
                readings=[GpuReading(uuid=gpu().uuid, utilisation_ratio=0, memory_used_bytes=0)]
            )
        wait_until(lambda: all(host.readings for host in lab.ask("ListHosts", Selection())))
        station.variables["GPUFLEET_TOKEN"] = lab.admin
        yield SimpleNamespace(station=station, lab=lab)


def in_a_table(name):
    """Return a name as tables show it: newlines are escaped, so it cannot forge a row."""
    return name.replace("\n", "\\n")


def values_of(key, content):
    """Return every value of `key` in JSON content, at any depth."""
    if isinstance(content, list):
        return {value for item in content for value in values_of(key, item)}
    if isinstance(content, dict):
        return ({content[key]} if key in content else set()) | values_of(key, [*content.values()])
    return set()


@pytest.mark.parametrize(
    ("command", "keys"),
    [
        ("hosts", ["name"]),
        ("envs", ["host", "environment_name"]),
        ("alerts", ["host", "environment_name"]),
        ("history", ["host", "environment_name"]),
        ("plan --driver 580", ["host", "environment_name"]),
        ("find", ["host"]),
    ],
)
def test_in_a_commands_table_and_json(fleet, command, keys):
    content = fleet.station.json(*command.split())
    for key in keys:
        assert values_of(key, content) >= set(NAMES), (key, content)
    shown = fleet.station.run(*command.split()).stdout
    for name in NAMES:
        assert shown.count(in_a_table(name)) >= len(keys), shown


def test_in_check(fleet):
    assert fleet.station.verdict()["environment"] == str(fleet.station.home / ALL_AT_ONCE)
    assert in_a_table(ALL_AT_ONCE) in fleet.station.run("check", fleet.station.home).stdout


def test_in_an_export_where_a_formula_gets_an_apostrophe(fleet):
    rows = csv.DictReader(io.StringIO(fleet.station.run("export").stdout))
    expected = [f"'{name}" if name.startswith("=") else name for name in NAMES]
    expected = [name.replace("\n", "\\n") for name in expected]
    assert sorted((row["host"], row["environment_name"]) for row in rows) == sorted(
        (name, name) for name in expected
    )
    verdicts = fleet.station.json("export")["verdicts"]
    assert values_of("host", verdicts) == values_of("environment_name", verdicts) == set(NAMES)


def test_in_metrics_and_in_prometheus(fleet, started, tmp_path):
    target = fleet.lab.server.http_url.removeprefix("http://")
    prometheus = started(Prometheus(tmp_path, target))
    family = "gpufleet_environment_status"
    for rows in (fleet.lab.series(family), prometheus.wait_for(family)):
        assert sorted((row["hostname"], row["environment"]) for row in rows) == sorted(
            (name, name) for name in NAMES
        )
    prometheus.wait_for(f"count(ALERTS) == {len(NAMES)}")
    assert {row["hostname"] for row in prometheus.query("ALERTS")} == set(NAMES)


def test_as_an_argument_it_selects_that_host_alone(fleet):
    """This test must run last, because it retires the host."""
    run, as_json, name = fleet.station.run, fleet.station.json, ALL_AT_ONCE
    assert values_of("host", as_json("envs", "--host", name)) == {name}
    assert run("silence", "add", "--host", name, "--reason", name, "--for", "1h").returncode == 0
    assert run("silence").stdout.count(in_a_table(name)) == 2
    assert values_of("host", as_json("silence")) == {name}
    assert [alert["host"] for alert in as_json("alerts")["alerts"] if alert["silenced"]] == [name]
    assert in_a_table(name) in run("retire", name).stdout
    assert {host["name"] for host in as_json("hosts")["hosts"]} == set(SINGLE)
    assert in_a_table(name) in run("audit").stdout
    assert any(name in detail for detail in values_of("detail", as_json("audit")))
