"""`check`: which machine its answer is for, and its exit status."""

import os
import re
import subprocess

import pytest

from tests.support.trees import Env, write
from tests.support.workstation import assert_one_line_error, outcome
from tools.stand_in import Card

TORCH = "-p", "torch==2.6.0"


@pytest.fixture
def blackwell(bare_station):
    return bare_station.install_driver(cards=[Card("NVIDIA GeForce RTX 5090", "12.0")])


def test_packages_alone_are_judged_on_this_machines_gpu(blackwell):
    result = blackwell.run("check", *TORCH)
    assert result.returncode == 1
    assert result.stdout.startswith("Using this machine's hardware: RTX 5090")
    (verdict,) = blackwell.json("check", *TORCH)["verdicts"]
    assert outcome(verdict) == "broken gpu-too-new"
    assert verdict["assumed"] == ["cuda", "cudnn", "python"]


@pytest.mark.parametrize("flags", [("--driver", "580"), ("--os", "windows"), ("--stack", "-")])
def test_a_described_machine_is_not_this_one(blackwell, flags):
    result = blackwell.run("check", *TORCH, *flags, input='{"python": "3.11"}')
    assert result.returncode == 0
    assert "this machine" not in result.stdout
    assert "on a GPU that is assumed to suit it" in result.stdout


def test_with_no_gpu_here_one_is_assumed(bare_station):
    result = bare_station.run("check", *TORCH, "-p", "pandas")
    assert result.returncode == 0
    assert "this machine" not in result.stdout
    assert (
        "Not judged: pandas.\nNot given, and assumed to be suitable: os, gpu, driver"
        in result.stdout
    )


def test_a_failed_driver_gets_a_row_alone_and_beside_a_cpu_build(bare_station):
    bare_station.add_pci_card()
    assert "No NVIDIA driver is installed." in bare_station.run("check", bare_station.home).stdout
    Env.venv(bare_station.home / "env").torch(cuda=None)
    result = bare_station.run("check", bare_station.home)
    assert result.returncode == 1
    assert re.search(r"broken +\(GPU and driver\).*driver-missing", result.stdout), result.stdout


def test_included_files_and_constraints_count(bare_station):
    write(bare_station.folder / "pins/base.txt", "torch==1.7.1\n")
    for text in ("-r pins/base.txt\ntorch>=1.5\n", "torch\n--constraint=pins/base.txt\n"):
        path = write(bare_station.folder / "dev.txt", text)
        assert bare_station.run("check", "--gpu", "RTX 3060", "-r", path).returncode == 1


def test_what_could_not_be_judged_exits_with_4(bare_station):
    result = bare_station.run("check", "-p", "sageattention", "--driver", "535")
    assert (result.returncode, result.stdout.split(":")[0]) == (4, "unknown")
    assert "Not judged: sageattention." in result.stdout


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--exclude", "old"), "--exclude cannot go with"),
        (("--host-root", "/"), "--host-root cannot go with"),
        (("--gpu", "A100"), "Give it once"),
        (("--driver", ""), "--driver is empty"),
        (("-p", "driver = 390"), "is not a package"),
    ],
)
def test_a_flag_that_would_be_dropped_is_refused(bare_station, flags, words):
    assert_one_line_error(bare_station.run("check", "--gpu", "T4", *TORCH, *flags), 2, words)


@pytest.mark.parametrize("flags", [(), ("--json",), ("--help",), ("--no-such-flag",)])
def test_a_closed_pipe_is_not_taken_for_a_broken_stack(bare_station, flags):
    reader, writer = os.pipe()
    os.close(reader)
    command = [bare_station.program, "check", "--gpu", "T4", *TORCH, *flags]
    status = subprocess.call(command, env=bare_station.variables, stdout=writer, stderr=writer)
    os.close(writer)
    assert status == 141


@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize("flags", [(), ("--json",)])
def test_a_pipe_that_closes_in_the_middle_of_a_write_is_noticed(bare_station, unbuffered, flags):
    with subprocess.Popen(
        [bare_station.program, "docs", "reference", *flags],
        env=bare_station.variables | {"PYTHONUNBUFFERED": unbuffered},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        bufsize=0,
        pipesize=4096,
    ) as process:
        assert process.stdout.read(1)
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)
