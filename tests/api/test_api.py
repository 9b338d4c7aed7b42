"""Each call of the public API gives what its command prints with --json."""

import datetime
import json
import os
import subprocess
import sys

import pytest

import gpufleet
from gpufleet_proto.facts_pb2 import GpuReading
from gpufleet_proto.fleet_pb2 import Selection
from tests.support.lab import Lab
from tests.support.services import wait_until
from tests.support.snapshots import OLD_CUDNN, TF, environment, gpu, snapshot
from tests.support.trees import working_env, write

STACK = {"gpu": "RTX 3060", "driver": "470", "packages": ["torch==2.5.1"]}
LOG = "C:\\Users\\Zoë> python run.py\nImportError: Could not find 'cudart64_90.dll'.\n"
# It fails if the call changes the process, and prints only the call's result.
CALLER = """
import gc, json, logging, os, signal, sys
def state():
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    collector = gc.isenabled(), gc.get_freeze_count(), gc.get_threshold()
    return handlers, collector, dict(os.environ), os.getcwd(), list(logging.root.handlers)
before = state()
import gpufleet
result = eval(sys.argv[1])
assert state() == before
assert not {"click", "rich", "gpufleet_cli", "gpufleet_server"} & sys.modules.keys()
print(json.dumps(result))
"""


def call(station, expression, **variables):
    command = [sys.executable, "-c", CALLER, expression]
    result = subprocess.run(command, env=station.variables | variables, capture_output=True)
    assert (result.returncode, result.stderr) == (0, b"")
    return json.loads(result.stdout)


@pytest.fixture
def lab(bare_station, started):
    lab = started(Lab(bare_station.folder))
    card = gpu("GTX 1080 Ti", "6.1")
    card.memory_bytes = 11 << 30
    idle = GpuReading(uuid=card.uuid, utilisation_ratio=0, memory_used_bytes=0, compute_processes=0)
    first = lab.host(snapshot(environment(), name="ws-01", gpus=[card]))
    upgrade = (environment("vision", TF), environment("vision", TF, OLD_CUDNN))
    lab.host(*(snapshot(state, name="ws-02", gpus=[gpu(slot=2)]) for state in upgrade))
    first.beat(readings=[idle])
    # Heartbeats are stored in batches, and answers differ until the last one is.
    wait_until(lambda: lab.ask("ListHosts", Selection())[0].readings)
    return lab


def test_importing_loads_no_library(bare_station):
    modules = call(bare_station, "list(sys.modules)")
    heavy = ("grpc", "google.protobuf", "gpufleet_agent", "gpufleet_compat", "charset_normalizer")
    assert not [name for name in modules if name.startswith(heavy)]


def test_check_reads_this_machine_with_the_settings(station):
    for name in ("vision", "old"):
        working_env(station.home / name)
    write(station.folder / "gpufleet.toml", 'exclude = ["old"]')
    printed = station.json("check", station.home)
    assert [verdict["environment"] for verdict in printed["verdicts"]] == [f"{station.home}/vision"]
    assert call(station, f"gpufleet.check(['{station.home}'])") == printed
    assert call(station, f"gpufleet.check('{station.home}')") == printed
    assert printed.keys() == gpufleet.types.CheckResult.__annotations__.keys()


def test_check_with_no_path_reads_every_environment(station):
    working_env(station.home / "vision")
    verdicts = call(station, "gpufleet.check()")["verdicts"]
    assert station.verdict() in verdicts


def test_check_judges_a_described_stack(bare_station):
    file = write(bare_station.folder / "stack.json", json.dumps(STACK))
    printed = bare_station.json("check", "--stack", file)
    assert printed["verdicts"][0]["status"] == "broken"
    assert call(bare_station, f"gpufleet.check(stack={STACK})") == printed
    assert gpufleet.check(stack=file) == printed


@pytest.mark.parametrize(
    "log", [LOG, json.dumps({"cells": [{"outputs": [{"text": LOG}]}]})], ids=["text", "notebook"]
)
def test_explain(bare_station, log):
    printed = bare_station.json("explain", input=log)
    assert printed["findings"]
    assert call(bare_station, f"gpufleet.explain({log!r})") == printed
    assert gpufleet.explain(log.encode("utf-16")) == printed


def test_the_client_answers_as_the_commands_do(bare_station, lab):
    token = lab.token("viewer")
    client = gpufleet.Client(token)
    answers = {
        "hosts": client.hosts(),
        "hosts --status broken --presence online": client.hosts(status="broken", presence="online"),
        "envs --host ws-01 --version driver>500": client.envs(host=["ws-01"], version="driver>500"),
        "alerts --since 7d": client.alerts(since="7d"),
        "history --since 2020-01-01 --limit 1": client.history(
            since=datetime.date(2020, 1, 1), limit=1
        ),
        "plan": client.plan(),
        "plan --driver 590": client.plan(driver="590"),
        "plan -p tensorflow==2.10.1 --environment vision": client.plan(
            packages="tensorflow==2.10.1", environment="vision"
        ),
        "find torch==2.5.1 --memory 8G": client.find("torch==2.5.1", memory="8G"),
    }
    for command, answer in answers.items():
        assert answer == bare_station.json(*command.split(), GPUFLEET_TOKEN=token), command
        assert next(iter(answer.values())), command
    keys = answers["plan"].keys() | answers["plan --driver 590"].keys()
    assert keys == gpufleet.types.PlanResult.__annotations__.keys()


def test_the_client_finds_a_token_as_the_commands_do(bare_station, lab):
    count = "len(gpufleet.Client().hosts()['hosts'])"
    assert call(bare_station, count, GPUFLEET_TOKEN=lab.admin) == 2
    settings = write(bare_station.folder / "other.toml", f'token = "{lab.admin}"')
    assert call(bare_station, count, GPUFLEET_CONFIG=os.fspath(settings)) == 2
    bare_station.json("login", input=lab.admin)
    assert call(bare_station, count) == 2


def test_bad_input_raises_input_error(bare_station, monkeypatch):
    monkeypatch.setenv("GPUFLEET_CONFIG", bare_station.variables["GPUFLEET_CONFIG"])
    for bad_call in (
        lambda: gpufleet.check([bare_station.home / "missing"]),
        lambda: gpufleet.check([bare_station.home], stack=STACK),
        lambda: gpufleet.check(stack={"driver": "newest-ish"}),
        lambda: gpufleet.explain(""),
        lambda: gpufleet.Client("no token").hosts(),
    ):
        with pytest.raises(gpufleet.InputError):
            bad_call()


def test_the_clients_errors(lab):
    client = gpufleet.Client(lab.admin)
    with pytest.raises(gpufleet.InputError, match="unit"):
        client.find(memory=16000)
    with pytest.raises(TypeError, match="status"):
        client.alerts(status="broken")
    with pytest.raises(gpufleet.ServerError, match="refuses"):
        gpufleet.Client(lab.token("join")).hosts()
