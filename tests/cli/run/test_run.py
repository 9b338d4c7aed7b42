"""`gpufleet run`, as a real process in front of real Pythons."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.programs import require
from tests.support.trees import cudnn_files, distribution, write, write_all
from tests.support.workstation import assert_one_line_error
from tools.stand_in import GPU_IS_LOST, Card

JOB = ("-c", "import torch; print('ran')")


@pytest.fixture
def good(runnable):
    return runnable("good").torch().pip_cuda("12.4", "9.1.0.70")


@pytest.fixture
def bad(runnable):
    return runnable("bad").torch()


def assert_ran(done, *warning):
    assert (done.returncode, done.stdout) == (0, "ran\n"), done.stderr
    assert done.stderr.count("\n") == bool(warning), done.stderr
    assert all(word in done.stderr for word in warning), done.stderr


def assert_refused(done, *words):
    assert (done.returncode, done.stdout) == (1, ""), done.stderr
    assert all(word in done.stderr for word in ("not started", *words)), done.stderr


def test_it_becomes_the_command(station, good):
    code = (
        "import os, sys; print(os.getpid(), sys.argv[1:], input()); sys.stdout.flush();"
        "os.kill(os.getpid(), 15)"
    )
    command = [station.program, "run", "good/bin/python", "-c", code, "--json", "--", "a b"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, env=station.variables, text=True, **pipes) as job:
        assert job.communicate("typed\n") == (f"{job.pid} ['--json', '--', 'a b'] typed\n", "")
    assert job.returncode == -signal.SIGTERM


def test_variables_and_ignored_signals_are_as_without_it(station):
    for command in (["env"], ["grep", "^Sig[IB]", "/proc/self/status"]):
        alone = subprocess.run(command, env=station.variables, capture_output=True, text=True)
        done = station.run("run", "--", *command)
        assert done.stdout == alone.stdout
        assert_one_line_error(done, 0, "unknown", "not seen to start Python")


def test_it_refuses_with_the_cause_and_the_fix(station, bad, runnable):
    assert_refused(station.run("run", "--", "bad/bin/python", *JOB), "cuda-missing", "Fix:")
    runnable("cpu").torch(cuda=None)
    assert_refused(station.run("run", "--", "cpu/bin/python", *JOB), "cpu-build")
    runnable("empty")
    assert_refused(station.run("run", "--", "empty/bin/python", *JOB), "torch is not installed")
    assert_one_line_error(station.run("run", "--", "A=1", "python"), 2, "Put env before it")
    assert_one_line_error(station.run("run", "--", "train.py"), 2, "Put python before it")


def test_a_python_inside_an_unpacked_image_is_not_judged_as_the_hosts(station, runnable):
    runnable("sandbox/opt/env").torch().pip_cuda("12.4", "9.1.0.70")
    write_all(station.home / "sandbox", {".singularity.d/runscript": "", "usr/bin/sh": ""})
    (station.home / "link").symlink_to("sandbox/opt/env")
    for env in ("sandbox/opt/env", "link"):
        assert_ran(station.run("run", f"{env}/bin/python", *JOB), "unknown", "part of the image")
    assert_one_line_error(station.run("fix", "sandbox/opt/env"), 2, "holds an image")


def test_no_change_leaves_a_stale_ok(station, good):
    def run(**variables):
        return station.run("run", "--", "good/bin/python", "-B", *JOB, **variables)

    assert_ran(run())
    (entry, *_) = entries = list((station.home / ".cache/gpufleet/run").iterdir())
    written = [path.stat().st_mtime_ns for path in entries]
    assert_ran(run())
    assert [path.stat().st_mtime_ns for path in entries] == written
    assert_refused(run(CUDA_VISIBLE_DEVICES=""), "hides every GPU")
    station.driver.set_state("580.95.05", [Card(error=GPU_IS_LOST)])
    assert_refused(run())
    station.install_driver()
    entry.write_bytes(entry.read_bytes()[:-9])
    assert_ran(run())
    next(good.site.glob("nvidia/cudnn/lib/libcudnn.so.9")).unlink()
    assert_refused(run(), "cudnn-missing")


def test_no_activation_is_assumed(station, good):
    good.remove("nvidia-cudnn-cu12")
    write_all(station.home / "cudnn", cudnn_files("9.1.0"))
    setting = f"LD_LIBRARY_PATH=cudnn:{station.driver.folder}"
    write(good.path / "bin/activate", f"export LD_LIBRARY_PATH={station.home}/cudnn")
    assert_refused(station.run("run", "--", "good/bin/python", *JOB), "works after activation")
    assert_ran(station.run("run", "--", "env", setting, "good/bin/python", *JOB))


def test_only_the_gpus_that_the_job_sees_count(station, good):
    old = Card("Tesla K80", "3.7", slot=2)
    station.install_driver(cards=[Card(), old])
    assert_refused(station.run("run", "good/bin/python", *JOB), f"DEVICES={Card().uuid}")
    assert_ran(station.run("run", "good/bin/python", *JOB, CUDA_VISIBLE_DEVICES="0,7,1"))
    assert_refused(station.run("run", "good/bin/python", *JOB, CUDA_VISIBLE_DEVICES=old.uuid))
    # The stand-in's CUDA numbers the cards in this order, whatever their addresses.
    station.install_driver(cards=[old, Card()])
    assert_ran(station.run("run", "good/bin/python", *JOB, CUDA_VISIBLE_DEVICES="1"))
    by_bus = {"CUDA_VISIBLE_DEVICES": "1", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    assert_refused(station.run("run", "good/bin/python", *JOB, **by_bus), "K80")


def test_a_broken_framework_stops_only_the_jobs_that_may_import_it(station, good):
    good.tensorflow().numpy("2.6.0")
    write(station.home / "train.py", "import torch, helper; print('ran')")
    write(station.home / "helper.py", "'''import tensorflow'''")
    assert_ran(station.run("run", "good/bin/python", "train.py"))
    write(station.home / "helper.py", "def load():\n    import tensorflow.keras")
    assert_refused(station.run("run", "good/bin/python", "train.py"), "tensorflow")


def test_a_broken_add_on_stops_only_the_jobs_that_import_it(station, good):
    code = {"vision/__init__.py": "import torch\nimport PIL\n"}
    good.add(distribution("lab-vision", "1.0", code, ["torch", "pillow"]))
    assert_ran(station.run("run", "good/bin/python", *JOB))
    assert_refused(station.run("run", "good/bin/python", "-c", "import vision"), "lab-vision")


def test_a_scripts_helpers_and_tools_do_not_stop_its_job(station, good, runnable):
    tools = runnable("tools").path
    write(tools / "bin/tool", f"#!{tools}/bin/python\nimport subprocess").chmod(0o755)
    write(station.home / "train.py", JOB[1])
    script = "tools/bin/python -c 'import json'\ntools/bin/tool train.py\ngood/bin/python train.py"
    write(station.home / "job.sh", script).chmod(0o755)
    assert_ran(station.run("run", "./job.sh"))
    assert_refused(station.run("run", "./job.sh", CUDA_VISIBLE_DEVICES="-1"), "hides every GPU")


def test_uv_run_is_judged_in_the_environment_that_uv_picks(station, good, bad):
    uv = require("uv", Path(sys.executable).parent)
    write(station.home / "train.py", JOB[1])
    command = ("run", uv, "run", "--offline", "--no-project", "--python")
    assert_ran(station.run(*command, good.path, "train.py"))
    assert_refused(station.run(*command, bad.path, "-m", "train"), str(bad.path))


def test_micromamba_run_is_judged_after_its_activation(station, good):
    write(good.path / "conda-meta/history")
    command = ("run", require("micromamba"), "run", "-p", good.path, "python", *JOB)
    assert_ran(station.run(*command))
    write(good.path / "etc/conda/activate.d/a.sh", "export CUDA_VISIBLE_DEVICES=$(expr 0 - 1)")
    assert_refused(station.run(*command), "hides every GPU")


def test_check_can_require_a_gpu(station, good, runnable):
    cpu = runnable("cpu").torch(cuda=None)
    assert station.run("check", cpu.path).returncode == 0
    assert station.run("check", "--require-gpu", cpu.path).returncode == 1
    assert station.run("check", "--require-gpu", runnable("empty").path).returncode == 1
    done = station.run("check", "--require-gpu", "--json", PATH=good.path / "bin")
    assert [v["environment"] for v in json.loads(done.stdout)["verdicts"]] == [str(good.path)]
    assert done.returncode == 0
