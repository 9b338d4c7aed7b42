"""`service status` against a real server, with each thing broken in turn."""

import datetime
import json
import os
import socket
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from gpufleet_agent.daemon import diagnosis
from gpufleet_cli.commands import service
from gpufleet_cli.installers.manager import AGENT, Service
from gpufleet_cli.installers.systemd import unit_text
from gpufleet_proto import fleet_pb2 as pb
from gpufleet_proto.scan_pb2 import Identity
from gpufleet_proto.tokens import decode_token, encode_token
from gpufleet_server.security import ca
from tests.support import systemctl
from tests.support.lab import Lab
from tests.support.services import free_address
from tests.support.snapshots import snapshot


@pytest.fixture
def lab(open_folder, started):
    return started(Lab(open_folder))


@pytest.fixture
def host(lab):
    return lab.host(snapshot())


@pytest.fixture
def units(tmp_path, monkeypatch):
    """A folder of units for the stand-in systemctl, with none installed."""
    for name in ("systemctl", "journalctl"):
        script = (
            f'#!/bin/sh\nexec "{sys.executable}" "{systemctl.__file__}" "{tmp_path}" {name} "$@"\n'
        )
        (tmp_path / name).write_text(script)
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    return tmp_path


@pytest.fixture
def status(units, host):
    """Run it on a service that is running. Return its exit status, and the checks not "ok"."""
    unit = units / f"{AGENT}.service"
    folder = host.state.folder
    unit.write_text(unit_text(AGENT, Service(["agent", f"--state-dir={folder}"], folder)))
    unit.with_suffix(".pid").write_text(str(os.getpid()))

    def run():
        flags = ["status", "--json", "--unit-dir", units]
        result = CliRunner().invoke(
            service.command, list(map(str, flags)), standalone_mode=False, catch_exceptions=False
        )
        printed = json.loads(result.stdout)
        assert printed["reporting"] == (result.return_value == 0)
        faults = [c for c in printed["checks"] if c["status"] not in ("ok", "skipped")]
        assert all(fault["fix"] for fault in faults)
        return result.return_value, {fault["check"]: fault["status"] for fault in faults}

    return run


def change_token(host, **fields):
    token = decode_token(host.state.identity.token)
    for name in fields:
        token.ClearField(name)
    token.MergeFrom(type(token)(**fields))
    host.state.save_identity(Identity(token=encode_token(token)))


def test_a_host_that_reports_is_fine_and_nothing_changes(lab, host, status):
    def everything():
        files = {path: path.read_bytes() for path in host.state.folder.rglob("*") if path.is_file()}
        return files, lab.ask("ListActions", pb.ListActionsRequest(limit=9))

    change_token(host, addresses=[free_address(), lab.server.grpc_address])
    before = everything()
    assert status() == (0, {})
    assert everything() == before


def test_the_service(host, units, status):
    (units / f"{AGENT}.pid").unlink()
    (units / f"{AGENT}.log").write_text("Out of memory\n")
    assert status() == (1, {"service": "failed"})


def test_an_agent_that_is_run_by_hand(host, units):
    flags = ["status", "--unit-dir", str(units), "--state-dir", str(host.state.folder)]
    result = CliRunner().invoke(service.command, flags, standalone_mode=False)
    assert result.return_value == 0
    assert "is not installed" in result.stdout
    assert "knows this host as ws-07" in result.stdout


def test_an_agent_that_has_signed_off_stays_so(lab, host, status):
    host.reporter.goodbye("shutdown")
    assert status() == (1, {"reports": "failed"})
    assert lab.ask("ListHosts", pb.Selection())[0].presence == "off"


def test_the_name(host, status, monkeypatch):
    def resolve(*_arguments, **_options):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    assert status() == (3, {"name": "failed"})


def test_the_port(lab, status):
    lab.restart(listen=free_address())
    assert status() == (3, {"port": "failed"})


def test_the_certificate(lab, host, status):
    lab.restart(data_dir=lab.folder / "reinstalled")
    assert status() == (3, {"certificate": "failed"})


def test_a_clock_outside_the_certificates_dates(lab, status, monkeypatch):
    tomorrow = datetime.datetime.now(datetime.timezone.utc) + datetime.timedelta(days=1)
    monkeypatch.setattr(ca, "_NOT_BEFORE", tomorrow)
    lab.restart()
    assert status() == (3, {"clock": "failed"})


def test_a_clock_that_is_only_wrong(status, monkeypatch):
    monkeypatch.setattr(diagnosis, "time", SimpleNamespace(time=lambda: time.time() + 3600))
    assert status() == (0, {"clock": "warning"})


def test_the_token(lab, host, status):
    lab.ask("RetireHost", pb.RetireHostRequest(host="ws-07"))
    assert status() == (3, {"token": "failed"})
    change_token(host, secret="0" * 48)
    assert status() == (3, {"token": "failed"})
    Path(host.state.folder, "identity.json").unlink()
    assert status() == (3, {"token": "failed"})
