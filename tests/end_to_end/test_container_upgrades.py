"""A real server and a real agent, through driver upgrades that break containers."""

import pytest
import yaml

from tests.support.apt import Apt
from tests.support.cdi import LIBRARIES, install_toolkit, spec_for
from tests.support.images import DockerStore, sif, torch_tree
from tests.support.services import Agent, Server, wait_until
from tests.support.trees import working_env, write
from tests.support.workstation import assert_one_line_error, outcome


@pytest.fixture
def server(station, started, receiver):
    return started(Server(station, "--webhook", receiver.url))


def install_driver(station, version):
    station.install_driver(version)
    for library in station.root.glob(f"{LIBRARIES[1:]}/libcuda.so.*"):
        library.unlink()
    write(station.root / f"{LIBRARIES[1:]}/libcuda.so.{version}")


def generate_spec(station, version):
    install_toolkit(station.root)
    write(station.root / "etc/cdi/nvidia.yaml", yaml.dump(spec_for(version)))


def test_a_stale_cdi_spec_is_predicted_alerted_and_mended(station, started, server, receiver):
    working_env(station.home / "vision")
    install_driver(station, "550.120")
    generate_spec(station, "550.120")
    started(Agent(station, server.token()))
    wait_until(lambda: server.series("gpufleet_host_info"))
    (predicted,) = server.ask("plan", "--driver", "570.133.07")["verdicts"]
    assert outcome(predicted) == "broken container-runtime"

    install_driver(station, "570.133.07")
    (alert,) = receiver.wait_for(1)
    assert alert["verdicts"][0]["findings"] == predicted["findings"]
    assert outcome(station.verdict(station.home / "vision")) == "ok"
    generate_spec(station, "570.133.07")
    assert receiver.wait_for(2)[1]["state"] == "resolved"


def test_the_apt_hook_warns_of_a_spec_that_it_will_outdate(station):
    install_driver(station, "550.120")
    generate_spec(station, "550.120")
    apt = Apt(station)
    apt.hook("install")
    done = apt.install("libcuda1", "550.144.03-1")
    assert (done.returncode, "/etc/cdi/nvidia.yaml" in done.stderr) == (0, True), done.stderr


def test_plan_predicts_an_image_s_failure_that_then_raises_the_alert(
    station, started, server, receiver, tmp_path
):
    tree = torch_tree(tmp_path / "tree")
    store = DockerStore(station.root / "var/lib/docker")
    store.add("lab/train:v1", tree, variables=["NVIDIA_REQUIRE_CUDA=cuda>=12.8"])
    sif(tree, station.home / "train.sif")
    install_toolkit(station.root)
    install_driver(station, "570.133.07")
    started(Agent(station, server.token(), "--scan", str(store.store)))
    wait_until(lambda: server.statuses() == {"lab/train:v1": "ok", "train.sif": "ok"})
    (predicted,) = server.ask("plan", "--driver", "550.120")["verdicts"]
    assert (predicted["image"], outcome(predicted)) == ("lab/train:v1", "broken driver-too-old")

    install_driver(station, "550.120")
    (alert,) = receiver.wait_for(1)
    assert (alert["changes"][0]["what"], alert["verdicts"]) == ("driver", [predicted])


@pytest.mark.parametrize(
    ("command", "place"), [("fix", "root/opt/venv"), ("verify", "root"), ("fix", "train.sif")]
)
def test_nothing_is_changed_or_run_in_an_image(station, command, place):
    tree = torch_tree(station.home / "root")
    write(tree / ".singularity.d/runscript")
    sif(tree, station.home / "train.sif")
    assert_one_line_error(station.run(command, station.home / place), 2, "an image")
