"""Each planning question, asked of the command, the page and the apt hook, has one answer."""

import json
import os
import re
import shlex
import time
from contextlib import closing

import pytest

from gpufleet_proto.errors import InputError
from gpufleet_proto.fleet_pb2 import PlanRequest
from tests.compat.rules.test_windows_facts import windows
from tests.server.web.visiting import address, ask
from tests.support.apt import Apt
from tests.support.lab import Lab
from tests.support.snapshots import UNREADABLE, environment, gpu, snapshot, unreadable
from tests.support.trees import Env, cudnn_files, toolkit, working_env, write, write_all
from tests.support.workstation import Workstation, assert_one_line_error
from tools.stand_in import Card

EXIT_STATUSES = {"ok": 0, "broken": 1, "unknown": 4}
CONDA_FILE = "dependencies:\n  - pytorch=2.3.1\n  - pytorch-cuda=12.1\n"


class Asker:
    def __init__(self, lab, station):
        self.lab, self.station = lab, station

    def command(self, fields, *words):
        flags = [
            word
            for key, value in fields.items()
            for word in {"branches": ["--safe-drivers"], "packages": ["-r", "-"]}.get(
                key, [f"--{key.replace('_', '-')}", value]
            )
        ]
        return self.station.run(
            "plan", *flags, *words, input=fields.get("packages", ""), GPUFLEET_TOKEN=self.lab.admin
        )

    def page(self, fields):
        return ask(self.lab, address("/plan", **fields))

    def every_way(self, fields):
        """Return the exit status and the sentences, once the text, JSON and page agree on them."""
        text, as_json, page = (
            self.command(fields),
            self.command(fields, "--json"),
            self.page(fields),
        )
        assert (text.stderr, page.status) == ("", 200)
        answer = json.loads(as_json.stdout)
        assert text.returncode == as_json.returncode == EXIT_STATUSES[answer["status"]]
        sentences = sentences_of(text.stdout)
        assumed = answer["summary"]["assumed"]
        assert assumed
        assert (next(iter(answer)), sentences[: len(assumed)]) == ("summary", assumed)
        assert [sentence for sentence in sentences if sentence not in page.text] == []
        if "hosts" in answer:
            assert sorted(page.rows) == sorted(host["host"] for host in answer["hosts"])
        else:
            names = {
                verdict["environment_name"] or verdict["host"] for verdict in answer["verdicts"]
            }
            assert set(page.rows) == names
        is_green = re.search(r'notice is-ok">.*?<span>(No verdict|Branch)', page.body)
        assert not is_green or (text.returncode == 0 and answer["summary"]["applies"])
        return text.returncode, " ".join(text.stdout.split())


def sentences_of(text):
    """Return the output's lines, without the heading and the tables."""
    lines = (line.strip() for line in text.splitlines()[1:])
    return [line for line in lines if line and "  " not in line]


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plans")
    pascal = [gpu("GTX 1080 Ti", "6.1")]
    torch = environment("speech", "torch==2.5.1", owner="user2")
    laptop = windows()
    laptop.host.name, laptop.environments[0].owner = "ws-win", "user3"
    unlisted = snapshot(name="ws-unlisted")
    unlisted.environments_probe.CopyFrom(UNREADABLE)
    cpu_builds = (environment(name, "tensorflow-cpu==2.18.1") for name in ("cpu1", "cpu2"))
    with closing(Lab(folder)) as lab:
        lab.host(snapshot(environment(), torch, name="ws-01", gpus=pascal))
        lab.host(snapshot(torch, name="ws-02"))
        lab.host(snapshot(environment(), unreadable("locked", "user4"), name="ws-03"))
        lab.host(snapshot(*cpu_builds, name="ws-cpu", gpus=pascal))
        lab.host(
            snapshot(environment("old", "torch==2.1.2+cu118"), name="ws-old", driver="470.256.02")
        )
        lab.host(laptop)
        lab.host(unlisted)
        yield Asker(lab, Workstation(folder / "station"))


@pytest.mark.parametrize(
    ("fields", "status", "words"),
    [
        (
            {"driver": "590"},
            1,
            "Would break 2 environments: user1 1, user2 1; and the driver of 1 host",
        ),
        ({"driver": "570", "host": "ws-01"}, 0, "No verdict would change, on 1 host"),
        ({"driver": "590", "gpu": "rtx3090", "host": "ws-01"}, 0, "Every GPU is replaced with"),
        ({"remove_cuda": "10.0"}, 4, "Could not be judged: 1 environment: user4 1; and 1 host"),
        ({"remove_cuda": "10.0", "host": "ws-01"}, 0, "That would touch nothing"),
        ({"packages": "torch>=2.0", "owner": "user2"}, 0, "That would touch nothing"),
        ({"packages": "# new\ntorch>2.5.1,<2.7\npandas", "host": "ws-02"}, 0, "torch 2.6.0"),
        ({"packages": "cupy-cuda13x", "host": "ws-02"}, 1, "needs driver 580"),
        ({"packages": "cugraph-cu12", "host": "ws-02"}, 4, "cugraph-cu12"),
        ({"packages": CONDA_FILE, "host": "ws-old"}, 1, "Would break 1 environment"),
        ({"packages": "tensorflow==2.11.0", "environment": "DL", "host": "ws-win"}, 1, "user3 1"),
        ({"branches": "1", "host": "ws-01"}, 0, "ws-01 550.120 525 to 580"),
        ({"branches": "1", "host": "ws-02", "gpu": "RTX 5090"}, 1, "ws-02 550.120 none"),
        ({"branches": "1", "owner": "user4"}, 4, "for the environments of user4 alone"),
    ],
    ids=str,
)
def test_the_command_and_the_page_give_one_answer(fleet, fields, status, words):
    exit_status, text = fleet.every_way(fields)
    assert (exit_status, words in text) == (status, True), text
    assert status == 0 or "No verdict would change" not in text


@pytest.mark.parametrize(
    ("fields", "label"),
    [
        ({"driver": "950"}, "Install driver"),
        ({"driver": "580,590"}, "Install driver"),
        ({"cuda": "99", "branches": "1"}, "Install CUDA"),
        ({"driver": "590", "branches": "1"}, "Install driver"),
        ({"gpu": "RTX 3061", "branches": "1"}, "Replace GPUs with"),
        ({"environment": "visoin", "packages": "numpy==2.1.0"}, "Into"),
        ({"owner": "usr1", "driver": "590"}, "Owner"),
    ],
    ids=str,
)
def test_they_refuse_alike_and_each_names_its_own_field(fleet, fields, label):
    key, done, page = next(iter(fields)), fleet.command(fields), fleet.page(fields)
    assert_one_line_error(done, 2)
    problem = done.stderr.strip().removeprefix("gpufleet: ").removeprefix(f"--{key}: ")
    assert (page.status, f"{label}: {problem}".replace("`", "") in page.text) == (400, True)
    assert re.findall(r'name="(\w+)"[^>]*aria-invalid', page.body) == [key]


def test_two_values_for_one_field_are_refused(fleet):
    assert_one_line_error(fleet.command({"driver": "590"}, "--driver", "580"), 2, "Give it once")
    assert ask(fleet.lab, "/plan?driver=590&driver=580").status == 400


def test_the_command_that_the_page_offers_carries_condas_packages(fleet):
    text = fleet.page({"packages": CONDA_FILE, "host": "ws-old"}).text
    words = shlex.split(text.partition("command line:")[2].removesuffix("Copy"))
    assert words[2].split() == CONDA_FILE.split()
    assert words[4:] == ["gpufleet", "plan", "--requirements", "-", "--host", "ws-old"]


def test_a_client_that_asks_for_no_summary_gets_no_answer_that_needs_one(fleet):
    with pytest.raises(InputError, match="cugraph-cu12"):
        fleet.lab.ask("Plan", PlanRequest(edit={"packages": ["cugraph-cu12"]}))
    assert all(
        plan.host for plan in fleet.lab.ask("Plan", PlanRequest(selection={"hosts": ["ws-02"]}))
    )


def test_the_hook_answers_as_the_server_does_for_its_machine(station, started):
    station.install_driver("580.95.05", [Card("NVIDIA GeForce GTX 1080 Ti", "6.1")])
    apt, lab = Apt(station), started(Lab(station.folder))
    working_env(station.home / "vision")
    # It finds its CUDA only through a library path that a past job had.
    lib64 = toolkit(station.root / "usr/local/cuda-11.8", "11.8") / "lib64"
    write_all(lib64, cudnn_files("8.8.0", "11.8"))
    by_hand = Env.venv(station.home / "by-hand", "3.9")
    by_hand.tensorflow("2.10.1", "11.2", "8.1.0", reaches=(), targets=["sm_60"])
    job = {
        "kind": "PROCESS",
        "variables": {"LD_LIBRARY_PATH": str(lib64)},
        "seen_at": int(time.time()),
    }
    known = {"uid": os.getuid(), "owner": "root", "kind": "venv", "processes": [job]}
    write(apt.agent_state / "memory.json", json.dumps({"environments": {str(by_hand.path): known}}))
    agent = ["agent", "--once", "--state-dir", apt.agent_state, "--scan", station.home]
    assert station.run(*agent, GPUFLEET_JOIN=lab.token("join")).returncode == 0
    apt.install("cuda-cudart-11-8", "11.8.89-1")
    apt.hook("install", "--refuse")

    for words, fields, broken in [
        (["remove", "cuda-cudart-11-8"], {"remove_cuda": "11.8"}, 1),
        (["install", apt.package("libcuda1", "590.48.01-1")], {"driver": "590.48.01"}, 2),
        (["install", apt.package("nvidia-dkms-580-open", "580.95.05-1")], {"module": "open"}, 2),
    ]:
        status, text = Asker(lab, station).every_way(fields)
        hook = apt.get(*words)
        assert (status, hook.returncode, f"Would break {broken} env" in text) == (1, 100, True)
        # A rollout's lists, which come last, are for a fleet.
        assert text.partition(" Safe now:")[0] in " ".join(hook.stderr.split())
