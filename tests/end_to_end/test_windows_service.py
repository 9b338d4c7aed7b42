"""The agent as a Windows service under Wine, reporting over TLS to a server on Linux."""

import re
import subprocess

import pytest

from tests.support.dlls import cudnn_dlls, dll
from tests.support.services import Server, wait_until
from tests.support.trees import write, write_all
from tests.support.wine import WindowsMachine, cached, clone, create_conda_environment
from tests.support.workstation import assert_one_line_error
from tools.stand_in import Card

GTX_960M = Card("GeForce GTX 960M", "5.0")
SERVICE = "gpufleet-agent"
STATE = r"C:\ProgramData\gpufleet\agent"
WINDOWS_PATH = r"%SystemRoot%\system32;%SystemRoot%"
TENSORFLOW = "tensorflow-gpu==1.8.0 numpy==1.14.5 protobuf==3.5.2 absl-py==0.15.0 six==1.16.0"


@pytest.fixture
def machine(started, open_folder):
    return started(WindowsMachine(open_folder / "windows")).install_driver("397.31", [GTX_960M])


def real_tensorflow(machine, at):
    def make(folder):
        create_conda_environment(folder, "3.6", "\n".join(TENSORFLOW.split()), "--no-deps")

    clone(cached("windows-tensorflow", TENSORFLOW, make), machine.path(at))
    return machine.path(at)


def install_cuda(machine, release):
    """Install a CUDA release with cuDNN 7 unzipped into it, and put it on PATH."""
    root = rf"C:\Program Files\NVIDIA GPU Computing Toolkit\CUDA\v{release}"
    parts = ("cudart", "cublas", "cufft", "curand", "cusolver", "cusparse")
    names = [f"{part}64_{release.replace('.', '')}.dll" for part in parts]
    write_all(
        machine.path(root) / "bin", dict.fromkeys(names, dll()) | cudnn_dlls("7.0.5", release)
    )
    machine.set_machine_variable("CUDA_PATH", root)
    machine.set_machine_variable("PATH", rf"{root}\bin;{WINDOWS_PATH}")


def import_tensorflow(machine, environment):
    return machine.execute(environment / "python.exe", "-B", "-c", "import tensorflow")


def presence(server):
    (host,) = server.ask("hosts")["hosts"]
    return host["presence"]


@pytest.mark.real_wheels
def test_cuda_91_in_place_of_90_alerts_and_names_the_dll(machine, bare_station, started, receiver):
    at = r"C:\users\user01\Anaconda3\envs\tensorflow"
    environment = real_tensorflow(machine, at)
    install_cuda(machine, "9.0")
    server = started(Server(bare_station, "--webhook", receiver.url))

    # Z: is the machine that runs the tests.
    flags = ("--join", server.token(), "--exclude", "Z:\\", "--heartbeat", "1s")
    done = machine.run("service", "install", *flags)
    assert done.returncode == 0, done.stderr
    assert f"has reported 1 GPU and 1 environment to {server.address}" in done.stdout
    (verdict,) = server.ask("envs")["verdicts"]
    expected = {"environment": at, "owner": "user01", "version": "1.8.0", "gpu": GTX_960M.name}
    assert verdict | expected == verdict
    # It runs, once the driver has compiled kernels for this card.
    assert (verdict["status"], verdict["findings"][0]["cause"]) == ("degraded", "ptx-jit")
    assert import_tensorflow(machine, environment).returncode == 0

    # A job that goes on with the old PATH does not show that a new one would start.
    with machine.start(environment / "python.exe", "-c", "input()", stdin=subprocess.PIPE) as job:
        install_cuda(machine, "9.1")
        (alert,) = receiver.wait_for(1)
        job.communicate("\n")
    assert (alert["kind"], alert["state"]) == ("incompatible-upgrade", "firing")
    (broken,) = alert["verdicts"]
    finding = broken["findings"][0]
    assert (broken["status"], finding["cause"]) == ("broken", "cuda-missing")
    assert "cudart64_90.dll" in finding["summary"]
    assert "Could not find 'cudart64_90.dll'" in import_tensorflow(machine, environment).stderr

    install_cuda(machine, "9.0")
    assert [(body["id"], body["state"]) for body in receiver.wait_for(2)] == [
        (alert["id"], "firing"),
        (alert["id"], "resolved"),
    ]


def test_the_service_is_installed_outlasts_a_restart_and_is_removed(machine, bare_station, started):
    # As users install it. A venv's python.exe only starts another.
    venv = machine.path(r"C:\Program Files\a venv")
    machine.python("-m", "venv", "--without-pip", "--system-site-packages", venv, check=True)
    machine.python_exe = venv / "Scripts/python.exe"
    server = started(Server(bare_station))
    token, scan = server.token(), ("--scan", r"C:\users")
    file = write(machine.path(r"C:\join.txt"), f"{token}\r\n".encode("utf-16"))

    loose = write(venv / "Lib/site-packages/loose.py")
    loose.chmod(0o666)
    refusal = f"others can change {machine.windows_path(loose)}"
    assert_one_line_error(machine.run("service", "install", "--join", token), 2, refusal)
    loose.unlink()

    assert machine.json("service", "install", "--join-file", file, *scan)["gpus"] == 1
    registered = machine.execute(
        "reg", "query", rf"HKLM\SYSTEM\CurrentControlSet\Services\{SERVICE}"
    ).stdout
    assert re.search(r"ObjectName +REG_SZ +LocalSystem", registered)
    assert token not in registered
    assert presence(server) == "online"

    machine.execute("net", "stop", SERVICE, check=True)
    wait_until(lambda: presence(server) == "off")
    machine.close()
    machine.boot()
    wait_until(lambda: presence(server) == "online")

    assert machine.json("service", "install", *scan)["gpus"] == 1
    assert presence(server) == "online"
    assert_one_line_error(machine.run("service", "install", "--server"), 2, "for Linux")

    for removed in (True, False):
        assert machine.json("service", "uninstall")["removed"] is removed
    assert presence(server) == "off"
    assert machine.path(rf"{STATE}\agent.log").read_text().endswith("Stopped\n")
    assert machine.path(rf"{STATE}\identity.json").exists()
