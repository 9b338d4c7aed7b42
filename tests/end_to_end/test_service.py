"""`gpufleet service` on Linux. systemd cannot run here, so a stand-in for systemctl runs each
unit's command with the unit's capabilities and no others."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from gpufleet_cli.installers import systemd
from gpufleet_cli.installers.manager import AGENT, SERVER, Service
from gpufleet_proto.errors import InputError
from tests.support import systemctl
from tests.support.programs import require, require_root
from tests.support.services import Server, free_address, wait_until
from tests.support.trees import working_env, write
from tests.support.workstation import assert_one_line_error


class Machine:
    def __init__(self, station):
        self.station, self.units = station, station.folder / "units"
        self.units.mkdir()
        self.programs = station.folder / "programs"
        require("setpriv")
        for name in ("systemctl", "journalctl"):
            stand_in = f"{sys.executable} -I {systemctl.__file__} {self.units}"
            self.add_program(name, f'exec {stand_in} {name} "$@"')
        station.variables["PATH"] = f"{self.programs}:{station.variables['PATH']}"
        self.state = station.folder / "data/gpufleet/agent"

    def add_program(self, name, line):
        write(self.programs / name, f"#!/bin/sh\n{line}\n").chmod(0o755)

    def service(self, *arguments, **variables):
        return self.station.run("service", *arguments, "--unit-dir", self.units, **variables)

    def install_agent(self, *arguments, **variables):
        return self.service("install", "--scan", self.station.home, *arguments, **variables)

    def process(self, name=AGENT):
        pid_file = self.units / f"{name}.pid"
        return psutil.Process(int(pid_file.read_text())) if pid_file.exists() else None

    def close(self):
        for unit in self.units.glob("*.service"):
            systemctl.stop(unit)


@pytest.fixture
def machine(station, started):
    require_root()
    return started(Machine(station))


def verify(unit):
    command = [require("systemd-analyze"), "verify", "--recursive-errors=no", unit]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


def test_an_agent_is_installed_repeatedly_and_removed(machine, station, started):
    private = working_env(station.home / "user01/env")
    subprocess.run(["chown", "-R", "61001:61001", station.home / "user01"], check=True)
    (station.home / "user01").chmod(0o700)
    server = started(Server(station))
    token = server.token()

    done = machine.install_agent("--join", token, "--heartbeat", "1s")
    assert done.returncode == 0, done.stderr
    assert f"has reported 1 GPU and 1 environment to {server.address}" in done.stdout
    unit = machine.units / f"{AGENT}.service"
    verify(unit)
    assert (machine.units / f"{AGENT}.enabled").exists()
    running = machine.process()
    assert "--heartbeat=1" in running.cmdline()
    kept = [path.read_bytes() for path in (unit, *machine.state.rglob("*")) if path.is_file()]
    assert token not in str([kept, running.cmdline(), running.environ()])
    assert machine.state.stat().st_mode & 0o077 == 0

    # With no more than the unit's capabilities, it sees into a private home, and sees it change.
    wait_until(lambda: list(server.statuses().values()) == ["ok"])
    shutil.rmtree(private.site / "nvidia/cudnn")
    wait_until(lambda: "broken" in server.statuses().values())

    file = station.folder / "join.txt"
    file.write_text(f"{token}\r\n", encoding="utf-16")
    for flags in (["--join-file", file], []):
        done = machine.install_agent("--json", *flags)
        assert json.loads(done.stdout)["environments"] == 1
    assert len(server.ask("hosts")["hosts"]) == 1

    viewer = server.token("viewer")
    assert_one_line_error(machine.install_agent(GPUFLEET_JOIN=viewer), 3, "role is viewer")
    assert machine.process().is_running()

    for removed in (True, False):
        assert json.loads(machine.service("uninstall", "--json").stdout)["removed"] is removed
    assert [path.suffix for path in machine.units.iterdir()] == [".log"]
    assert (machine.state / "identity.json").exists()


def test_nothing_is_installed_without_a_server_to_join(machine, station, started):
    assert_one_line_error(machine.install_agent(), 2, "--join")
    server = started(Server(station))
    token = server.token()
    server.stop()
    assert_one_line_error(machine.install_agent(GPUFLEET_JOIN=token), 3, server.address)
    assert not list(machine.units.iterdir())


def test_a_service_that_stops_at_once_is_no_success(machine, station, started):
    token = started(Server(station)).token()
    write(machine.units / "fails", "The sandbox could not be made.")
    done = machine.install_agent("--join", token)
    assert_one_line_error(done, 2, "The sandbox could not be made.", "journalctl -u")


def test_what_others_can_change_is_refused(machine, station):
    loose = write(station.folder / "loose/module.py")
    loose.chmod(0o666)
    done = machine.install_agent(PYTHONPATH=loose.parent)
    assert_one_line_error(done, 2, f"others can change {loose}", "venv /opt/gpufleet")
    done = machine.install_agent("--config", loose)
    assert_one_line_error(done, 2, f"others can change {loose}")


def test_without_systemd_it_says_what_to_do(machine):
    machine.add_program("systemctl", "echo 'System has not been booted with systemd' >&2; exit 1")
    assert_one_line_error(machine.install_agent(), 2, "systemd is not running", "wsl.conf")


def test_a_flag_of_the_other_service_is_refused(machine):
    assert_one_line_error(machine.install_agent("--server"), 2, "--scan is for the agent")
    assert_one_line_error(machine.install_agent("--data-dir", "x"), 2, "Add --server")


def test_the_server_is_installed_for_a_user_of_its_own(machine, station):
    asked = station.folder / "asked"
    for name in ("useradd", "chown"):
        machine.add_program(name, f'echo {name} "$@" >> {asked}')
    data, address = station.folder / "server", free_address()
    settings = write(station.folder / "server.toml", f'http-listen = "{free_address()}"')
    flags = ("install", "--server", "--listen", address, "--config", settings)

    assert_one_line_error(machine.service(*flags, "--data-dir", station.folder), 2, "other things")
    assert not asked.exists()
    (data / "lost+found").mkdir(parents=True)
    machine.add_program("runuser", "echo 'python: Permission denied' >&2; exit 126")
    refused = machine.service(*flags, "--data-dir", data)
    assert_one_line_error(refused, 2, "runs as the user gpufleet", "Permission denied")
    machine.add_program("runuser", 'shift 3; exec "$@"')
    done = machine.service(*flags, "--data-dir", data)
    assert done.returncode == 0, done.stderr
    verify(machine.units / f"{SERVER}.service")
    assert f"chown -R -P gpufleet: {data}" in asked.read_text()
    token = station.run("token", "create", "--data-dir", data).stdout
    assert station.run("agent", "--once", "--scan", station.home, "--join", token).returncode == 0
    assert machine.service("uninstall", "--server").returncode == 0
    assert not machine.process(SERVER)


def test_ansible_accepts_the_play(tmp_path):
    play = Path(__file__).parents[2] / "deploy/ansible/agents.yml"
    inventory = write(tmp_path / "inventory", "[workstations]\nws-07\n")
    command = [require("ansible-playbook"), "--syntax-check", "-i", inventory, play]
    variables = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "LANG": "C.UTF-8"}
    done = subprocess.run(command, env=variables, input="", capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_systemd_reads_an_odd_path_as_it_was_meant(tmp_path):
    odd = "/srv/a \"b\" 'c' \\d %h $HOME; 实验室"
    unit = tmp_path / f"{AGENT}.service"
    unit.write_text(systemd.unit_text(AGENT, Service(["agent", f"--scan={odd}"], Path(odd))))
    verify(unit)
    dump = subprocess.run(
        ["systemd-analyze", "verify", unit],
        env=os.environ | {"SYSTEMD_LOG_LEVEL": "debug"},
        capture_output=True,
        text=True,
    ).stdout
    assert f"ReadWritePaths: {odd}\n" in dump
    with pytest.raises(InputError, match="plainer name"):
        systemd.unit_text(AGENT, Service(["agent", "--scan=/a\nUser=x"], Path("/srv")))


def test_a_folder_to_scan_that_is_not_there_installs_nothing(machine):
    assert_one_line_error(machine.service("install", "--scan", "/hom"), 2, "there is no /hom")
    assert not list(machine.units.iterdir())
