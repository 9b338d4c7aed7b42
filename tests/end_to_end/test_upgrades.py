"""A real server and a real agent, with default settings, through real upgrades."""

import shutil
import signal
import subprocess
import sys
import time

import pytest

from tests.support.services import Agent, Alertmanager, Prometheus, Receiver, Server, wait_until
from tests.support.trees import Env, cudnn_wheel, pack_wheel, working_env, write
from tools.stand_in import DRIVER_NOT_LOADED, VERSION_MISMATCH, Card

PASCAL = Card("NVIDIA GeForce GTX 1080 Ti", "6.1")
# Stands in for a package whose build is slow. By then pip has installed the wheels before it.
SLOW_PIP = """import runpy, sys, time
for wheel in sys.argv[2:]:
    sys.argv = ["pip", "install", "-q", "--no-index", wheel]
    try:
        runpy.run_module("pip", run_name="__main__")
    except SystemExit as stop:
        assert not stop.code
    time.sleep(9)
"""


@pytest.fixture
def server(station, started, receiver):
    return started(Server(station, "--webhook", receiver.url))


@pytest.fixture
def watch(station, started, server):
    def start_agent(*flags):
        agent = started(Agent(station, server.token(), *flags))
        wait_until(lambda: server.series("gpufleet_host_info"))
        return agent

    return start_agent


def real_venv(station):
    subprocess.run([sys.executable, "-m", "venv", station.home / "vision"], check=True)
    return Env(station.home / "vision", "{}.{}".format(*sys.version_info)).tensorflow().pip_cuda()


def cudnn_of(server):
    return server.series("gpufleet_environment_info")[0]["cudnn_version"]


def test_a_pip_install_that_breaks_alerts_through_alertmanager_and_one_that_does_not_is_quiet(
    station, started, server, receiver, watch, tmp_path
):
    def pip_install(version):
        wheel = pack_wheel(tmp_path, cudnn_wheel(version))
        subprocess.run(
            [env.path / "bin/python", "-m", "pip", "install", "-q", "--no-index", wheel], check=True
        )

    env, paged = real_venv(station), started(Receiver())
    started(Prometheus(tmp_path, server.http, started(Alertmanager(tmp_path, paged.url)).address))
    watch()
    pip_install("9.5.1.17")
    wait_until(lambda: cudnn_of(server) == "9.5.1")
    assert (server.statuses(), server.ask("alerts", "--since", "1d")["alerts"]) == (
        {"vision": "ok"},
        [],
    )

    pip_install("9.1.0.70")
    (alert,) = receiver.wait_for(1)
    assert [alert["changes"][0][key] for key in ("what", "from", "to")] == [
        "nvidia-cudnn-cu12",
        "9.5.1.17",
        "9.1.0.70",
    ]
    (page,) = paged.wait_for(1)[0]["alerts"]
    assert (page["status"], page["labels"]["alertname"]) == (
        "firing",
        "GpufleetIncompatibleUpgrade",
    )
    assert page["labels"]["hostname"] == alert["host"]

    pip_install("9.3.0.75")
    assert receiver.wait_for(2)[1]["state"] == paged.wait_for(2)[1]["status"] == "resolved"


def test_an_install_that_passes_through_a_broken_state_and_ends_well_raises_nothing(
    station, server, watch, tmp_path
):
    env = real_venv(station)
    watch()
    wheels = [pack_wheel(tmp_path, cudnn_wheel(version)) for version in ("9.1.0.70", "9.5.1.17")]
    subprocess.run(
        [env.path / "bin/python", write(tmp_path / "pip3", SLOW_PIP), "install", *wheels],
        check=True,
    )
    wait_until(lambda: cudnn_of(server) == "9.5.1")
    assert server.ask("alerts", "--since", "1d")["alerts"] == []
    assert len(server.ask("history")["history"]) == 2


def test_a_driver_upgraded_under_its_loaded_module_alerts_until_the_restart(
    station, server, receiver, watch
):
    working_env(station.home / "vision")
    station.install_driver("550.120").load_module("550.120")
    station.add_pci_card(bound_to="nvidia")
    agent = watch()
    apt_run = "Commandline: apt upgrade\nUpgrade: libcuda1:amd64 (550.120, 570.133.07)\n"
    ended = time.strftime("End-Date: %Y-%m-%d  %H:%M:%S\n")
    write(station.root / "var/log/apt/history.log", apt_run + ended)
    station.install_driver("570.133.07", init_result=VERSION_MISMATCH)
    (alert,) = receiver.wait_for(1)
    assert [(run["tool"], run["command"]) for run in alert["transactions"]] == [
        ("apt", "apt upgrade")
    ]
    assert [alert["changes"][0][key] for key in ("what", "from", "to")] == [
        "driver",
        "550.120",
        "570.133.07",
    ]
    assert [finding["cause"] for finding in alert["verdicts"][0]["findings"]] == ["driver-mismatch"]

    assert agent.stop() == 0
    assert server.ask("hosts")["hosts"][0]["presence"] == "off"
    station.install_driver("570.133.07").load_module("570.133.07")
    agent.start()
    assert receiver.wait_for(2)[1]["state"] == "resolved"
    assert len(server.ask("hosts")["hosts"]) == 1


def test_plan_predicts_that_590_drops_pascal_exactly_as_it_is_then_reported(
    station, server, receiver, watch
):
    working_env(station.home / "vision")
    station.install_driver("580.95.05", [PASCAL]).load_module("580.95.05")
    station.add_pci_card(device=0x1B06, bound_to="nvidia")
    agent = watch()
    assert server.run("plan", "--driver", "590.48.01").returncode == 1
    assert server.run("plan", "--driver", "575").returncode == 0
    predicted = server.ask("plan", "--driver", "590.48.01")["verdicts"]
    assert [finding["cause"] for finding in predicted[0]["findings"]] == ["driver-drops-gpu"]
    assert server.ask("plan")["best_branch"] == 580

    agent.stop()
    station.install_driver("590.48.01", [], DRIVER_NOT_LOADED).add_pci_card(device=0x1B06)
    (station.root / "proc/driver/nvidia/version").unlink()
    agent.start()
    (reported,) = receiver.wait_for(1)[0]["verdicts"]
    # Only the path of the driver's own library cannot be foreseen.
    (foreseen,) = predicted
    assert foreseen | {"libraries": None} == reported | {"libraries": None}


def test_an_alert_survives_a_receiver_that_is_down_and_a_server_that_is_killed(
    station, server, receiver, watch
):
    env = working_env(station.home / "vision")
    watch()
    receiver.status = 503
    env.remove("nvidia-cudnn-cu12")
    wait_until(lambda: "trying again" in server.output())
    server.stop(signal.SIGKILL)
    env.add(cudnn_wheel("9.3.0.75"))
    receiver.status = 200
    server.start()
    wait_until(lambda: receiver.bodies and receiver.bodies[-1]["state"] == "resolved")
    assert list(dict.fromkeys(body["state"] for body in receiver.bodies)) == ["firing", "resolved"]
    assert len({body["id"] for body in receiver.bodies}) == 1


def test_a_hardware_xid_alerts_once_even_if_the_agent_restarts(station, server, receiver, watch):
    log = write(station.root / "dev/kmsg")
    agent = watch()
    with log.open("a") as kernel:
        kernel.write(
            "3,900,1,-;NVRM: Xid (PCI:0000:01:00): 79, pid=1, GPU has fallen off the bus.\n"
        )
    (alert,) = receiver.wait_for(1)
    assert server.ask("alerts", "accept", alert["id"][:8])["alerts"][0]["resolution"] == "accepted"
    agent.stop()
    agent.start()
    wait_until(lambda: server.ask("hosts")["hosts"][0]["presence"] == "online")
    assert [a["kind"] for a in server.ask("alerts", "--since", "1d")["alerts"]] == ["gpu-fault"]


def test_a_new_kernel_without_the_module_warns_while_all_still_works(
    station, server, receiver, watch
):
    def add_kernel(name, modules):
        write(station.root / f"lib/modules/{name}/modules.dep", modules)
        write(station.root / f"boot/vmlinuz-{name}")

    working_env(station.home / "vision")
    station.load_module("580.95.05")
    add_kernel("6.8.0-9", "updates/dkms/nvidia.ko:\n")
    watch()
    add_kernel("6.8.0-10", "")
    (alert,) = receiver.wait_for(1)
    assert (alert["kind"], server.statuses()) == ("next-boot-risk", {"vision": "ok"})
    assert "kernel 6.8.0-10 has no NVIDIA module" in alert["summary"]
    add_kernel("6.8.0-10", "updates/dkms/nvidia.ko:\n")
    assert receiver.wait_for(2)[1]["state"] == "resolved"


def test_a_conda_run_is_named_and_a_missing_home_does_not_end_its_alert(
    station, server, receiver, watch
):
    env = Env.conda(station.home / "dl", "3.11").tensorflow().pip_cuda()
    watch()
    write(env.path / "conda-meta/history", "# cmd: /opt/conda/bin/conda remove cudnn\n")
    env.remove("nvidia-cudnn-cu12")
    (alert,) = receiver.wait_for(1)
    assert [run["command"] for run in alert["transactions"]] == ["conda remove cudnn"]
    station.home.rename(station.folder / "unmounted")
    wait_until(lambda: server.statuses() == {"dl": "unknown"})
    assert len(server.series("gpufleet_alert_active")) == 1
    (station.folder / "unmounted").rename(station.home)
    wait_until(lambda: server.statuses() == {"dl": "broken"})
    shutil.rmtree(env.path)
    assert receiver.wait_for(2)[1]["state"] == "resolved"
