"""`verify` on a real venv whose `torch` is a few lines that simulate each outcome."""

import os
import subprocess
import sys

import psutil
import pytest

from tests.support.programs import require_root
from tests.support.services import wait_until
from tests.support.trees import Env, distribution, write
from tests.support.workstation import assert_one_line_error
from tools.stand_in import Card

TORCH = """
import os, types
{before}
class Tensor:
    def to(self, device): return self
    def mean(self): return {answer}
def anything(**parts): return types.SimpleNamespace(**parts)
def ones(*shape): return Tensor()
cuda = anything(is_available=lambda: {has_gpu}, device_count=lambda: 1)
cuda.get_device_name = lambda index: "RTX 3060"
backends = anything(cudnn=anything(version=lambda: 1))
nn = anything(functional=anything(conv2d=lambda image, kernel: image))
"""


@pytest.fixture
def verify(station):
    path = station.home / "env"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", path], check=True)
    env = Env(path, "{}.{}".format(*sys.version_info)).torch().pip_cuda()

    def run(*flags, before="", has_gpu=True, answer=27):
        write(
            env.site / "torch/__init__.py",
            TORCH.format(before=before, has_gpu=has_gpu, answer=answer),
        )
        (result,) = station.json("verify", path, *flags)["runs"]
        return result

    run.env = env
    return run


def summary(run):
    return run["outcome"], run["agrees"], run["is_broken"]


def test_a_run_on_the_gpu_confirms_ok_and_is_activated_first(verify):
    with (verify.env.path / "bin/activate").open("a") as script:
        script.write("export WAS_ACTIVATED=1\n")
    run = verify(before="os.environ['WAS_ACTIVATED']")
    assert (summary(run), run["devices"]) == (("gpu", True, False), ["RTX 3060"])


def test_a_silent_fall_back_to_the_cpu_disagrees_with_ok(verify, station):
    assert summary(verify(has_gpu=False)) == ("cpu", False, True)
    done = station.run("verify", verify.env.path)
    assert (done.returncode, "DISAGREES" in done.stdout) == (1, True)


def test_a_failure_is_explained(verify):
    run = verify(
        before="raise ImportError('libcudnn.so.9: cannot open shared object file: "
        "No such file or directory')"
    )
    assert (summary(run), run["findings"][0]["cause"]) == (("failed", False, True), "cudnn-missing")


def test_a_wrong_answer_and_a_crash_are_failures(verify):
    assert "gave 0.0, not 27" in verify(answer=0)["error"]
    assert "killed by SIGILL" in verify(before="os.kill(os.getpid(), 4)")["error"]


def test_a_run_that_hangs_is_ended_with_its_children(verify, station):
    pid_file = station.folder / "pid"
    hang = (
        f"import subprocess; child = subprocess.Popen(['sleep', '600']); open('{pid_file}', "
        "'w').write(str(child.pid)); child.wait()"
    )
    assert summary(verify("--timeout", "5s", before=hang)) == ("timed-out", None, True)
    pid = int(pid_file.read_text())
    wait_until(lambda: not psutil.pid_exists(pid) or psutil.Process(pid).status() == "zombie")


def test_root_is_refused_another_users_environment(verify, station):
    require_root()
    marker = station.folder / "ran"
    write(verify.env.site / "torch/__init__.py", f"open('{marker}', 'w')")
    os.chown(verify.env.path, 54321, 54321)
    assert_one_line_error(station.run("verify", verify.env.path), 2, "sudo -iu 54321")
    assert not marker.exists()


def test_a_broken_gpu_that_the_run_did_not_use_still_counts(verify, station):
    verify()
    assert station.run("verify", verify.env.path).returncode == 0
    station.install_driver(cards=[Card(), Card("Tesla K80", "3.7", slot=2)])
    assert station.run("verify", verify.env.path).returncode == 1


def add_on(verify, name, code=""):
    files = {f"{name}/__init__.py": f"import torch\n{code}", "tests/__init__.py": "1 / 0"}
    verify.env.add(distribution(name, "1.0", files, requires=["torch"]))


def runs_by_name(station, verify):
    runs = station.json("verify", verify.env.path)["runs"]
    return {run["distribution"] or run["framework"]: summary(run) for run in runs}


def test_each_add_on_is_imported_apart_and_compared_with_its_own_findings(verify, station):
    verify()
    add_on(verify, "sound")
    assert station.run("verify", verify.env.path).returncode == 0
    add_on(verify, "foreseen", "import not_installed")
    add_on(verify, "crashes", "import os; os.kill(os.getpid(), 4)")
    runs = runs_by_name(station, verify)
    assert (runs["torch"], runs["sound"]) == (("gpu", True, False), ("imported", True, False))
    assert runs["foreseen"] == ("failed", True, True)
    assert runs["crashes"] == ("failed", False, True)
