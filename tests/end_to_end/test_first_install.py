"""The whole path, from the built wheel to Prometheus, on a real TensorFlow."""

import shutil
import subprocess
import sys

import pytest

from tests.support.programs import require
from tests.support.services import Agent, Prometheus, Server, wait_until
from tests.support.wine import CACHE, CHECKOUT, uv
from tests.support.workstation import assert_one_line_error
from tools.stand_in import Card

SERVER_LIBRARIES = {
    "alembic",
    "cryptography",
    "flask",
    "prometheus_client",
    "psycopg",
    "sqlalchemy",
    "tornado",
}
OLD_CUDNN = "nvidia-cudnn-cu12==9.1.0.70"


def pip(environment, *arguments):
    command = [environment / "bin/python", "-m", "pip", "-q", *arguments]
    return subprocess.run(command, check=True, cwd="/", stdout=subprocess.PIPE, text=True).stdout


def venv_with(folder, *requirements):
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    pip(folder, "install", *requirements)
    return folder


def quick_venv_with(folder, requirement):
    """uv links the files from its cache, where pip would unpack and compile each."""
    uv("venv", "--no-project", "--python", sys.executable, folder)
    uv("pip", "install", "--python", folder, requirement)
    return folder


def installed(environment):
    (site,) = environment.glob("lib/python*/site-packages")
    return dict(path.stem.lower().split("-") for path in site.glob("*.dist-info"))


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    uv("build", "-o", folder)
    return next(folder.glob("*.whl"))


@pytest.fixture
def real_tensorflow(station):
    """A hard-linked copy of a cached install. pip replaces files, so the cache is safe."""
    cached = CACHE / f"tensorflow-and-cuda-python{sys.version_info.minor}"
    if not (cached / "complete").exists():
        shutil.rmtree(cached, ignore_errors=True)
        (
            venv_with(cached, "--no-compile", "--no-cache-dir", "tensorflow[and-cuda]") / "complete"
        ).touch()
    copy = station.home / "vision"
    is_same_disk = cached.stat().st_dev == station.home.stat().st_dev
    subprocess.run(["cp", "-al" if is_same_disk else "-a", cached, copy], check=True)
    return copy


@pytest.mark.real_wheels
def test_a_plain_install_from_git_checks_a_machine_and_brings_no_server_library(station, tmp_path):
    # A repository of the files as they are, committed or not.
    git = [
        require("git"),
        f"--git-dir={tmp_path}/repository",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@lab.example",
    ]
    for step in (
        ["init", "-q", "--bare"],
        [f"--work-tree={CHECKOUT}", "add", "."],
        [f"--work-tree={CHECKOUT}", "commit", "-qm", "test"],
    ):
        subprocess.run([*git, *step], check=True, cwd=CHECKOUT)
    plain = venv_with(tmp_path / "plain", f"git+file://{tmp_path}/repository")
    station.program = plain / "bin/gpufleet"
    assert not SERVER_LIBRARIES & installed(plain).keys()
    assert station.verdict()["gpu"] == Card().name
    assert (
        station.json("check", "--gpu", "T4", "-p", "torch==2.5.1")["verdicts"][0]["status"] == "ok"
    )
    assert "card this new" in station.run("docs", "gpu-too-new").stdout
    assert_one_line_error(station.run("server"), 2, "[server]")


@pytest.mark.real_wheels
def test_an_older_cudnn_over_a_real_tensorflow_alerts_and_resolves(
    station, started, receiver, wheel, real_tensorflow, tmp_path
):
    plain, full = (
        quick_venv_with(tmp_path / "plain", wheel),
        quick_venv_with(tmp_path / "full", f"{wheel}[server]"),
    )
    assert not SERVER_LIBRARIES & installed(plain).keys()
    station.program = full / "bin/gpufleet"
    server = started(Server(station, "--webhook", receiver.url))
    prometheus, token = (
        started(Prometheus(tmp_path, server.http, token=server.token("metrics"))),
        server.token(),
    )
    station.program = plain / "bin/gpufleet"
    started(Agent(station, token))

    versions = installed(real_tensorflow)
    (info,) = prometheus.wait_for("gpufleet_environment_info")
    assert info["framework_version"] == versions["tensorflow"]
    assert versions["nvidia_cuda_runtime_cu12"].startswith(f"{info['cuda_version']}.")
    assert versions["nvidia_cudnn_cu12"].startswith(f"{info['cudnn_version']}.")
    (gpu,) = prometheus.query("gpufleet_gpu_info")
    assert (gpu["name"], gpu["compute_capability"]) == (Card().name, "8.6")
    assert prometheus.query('gpufleet_host_info{driver_version="580.95.05"}')
    assert prometheus.query('gpufleet_environment_status{environment="vision", status="ok"} == 1')

    pip(real_tensorflow, "install", "--no-deps", OLD_CUDNN)
    (alert,) = receiver.wait_for(1)
    change = {"what": "nvidia-cudnn-cu12", "from": versions["nvidia_cudnn_cu12"], "to": "9.1.0.70"}
    assert change | {"environment": str(real_tensorflow)} in alert["changes"]
    prometheus.wait_for('gpufleet_environment_status{status="broken", cause="cudnn-too-old"}')
    rule = 'ALERTS{alertname="GpufleetIncompatibleUpgrade", alertstate="firing"}'
    prometheus.wait_for(rule)

    subprocess.run(["bash", "-ec", "\n".join(alert["rollback"])], check=True, cwd="/")
    assert [(body["id"], body["state"]) for body in receiver.wait_for(2)] == [
        (alert["id"], "firing"),
        (alert["id"], "resolved"),
    ]
    prometheus.wait_for('gpufleet_environment_status{status="ok"}')
    wait_until(lambda: not prometheus.query(rule))

    # With no stand-in, real TensorFlow runs on the CPU, as its verdict says that it must.
    (run,) = station.json("verify", real_tensorflow, LD_LIBRARY_PATH="", NO_GCE_CHECK="true")[
        "runs"
    ]
    assert (run["outcome"], run["verdict"], run["agrees"]) == ("cpu", "cpu-only", True)
