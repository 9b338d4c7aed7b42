"""`check` on an image's file or name."""

import pytest

from tests.support.cdi import install_toolkit
from tests.support.images import DockerStore, sif, torch_tree
from tests.support.trees import write
from tests.support.workstation import assert_one_line_error, outcome


@pytest.fixture
def tree(open_folder):
    return torch_tree(open_folder / "tree")


def test_a_file_is_judged_with_the_hosts_driver(station, tree):
    file = sif(tree, station.home / "no-suffix")
    verdict = station.verdict(file)
    assert (verdict["image"], verdict["framework"], outcome(verdict)) == (str(file), "torch", "ok")
    assert_one_line_error(station.run("fix", file), 2, "image")
    station.install_driver("470.256.02")
    assert outcome(station.verdict(file)) == "broken driver-too-old"


def test_an_encrypted_file_is_unknown(station, tree):
    done = station.run("check", sif(tree, station.home / "a.sif", file_system=5))
    assert (done.returncode, "encrypted" in done.stdout) == (4, True)
    assert "unknown  the image /" in done.stdout


def test_a_name_or_an_id_picks_one_local_image(station, tree):
    install_toolkit(station.root)
    docker = DockerStore(station.home / ".local/share/docker")
    digest = docker.add("lab/train:latest", tree)
    docker.add("lab/train:old", tree)
    for name in ("docker.io/lab/train", digest[7:19], "docker://lab/train:latest#/opt/venv"):
        assert station.verdict(name)["image"] == "lab/train:latest"
    assert_one_line_error(station.run("check", "lab/train:new"), 2, "No local image")
    assert_one_line_error(station.run("check", "lab/trian:old"), 2, "Did you mean lab/train:old")
    for command in ("fix", "verify"):
        assert_one_line_error(station.run(command, "lab/train"), 2, "is an image")


def test_an_image_with_no_gpu_package_gets_no_hint_about_the_hosts_environments(station, tmp_path):
    write(tmp_path / "tree/etc/debian_version")
    shown = station.run("check", sif(tmp_path / "tree", station.home / "a.sif")).stdout
    assert ("No environment with" in shown, "Poetry" in shown) == (True, False)
