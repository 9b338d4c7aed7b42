"""Real apt and dpkg, on packages built here, in a scratch root."""

import os
import sys

import pytest

from gpufleet_cli.apt.edits import NVIDIA_PACKAGES, edits_from
from gpufleet_cli.apt.protocol import Transaction, read_transaction
from gpufleet_cli.trusted_paths import changeable_by_others
from gpufleet_proto.facts_pb2 import Driver
from gpufleet_proto.fleet_pb2 import Edit
from tests.support.apt import Apt
from tests.support.programs import require_root
from tests.support.trees import working_env, write
from tests.support.workstation import assert_one_line_error
from tools.stand_in import Card

IN_USE = "580.95.05"


@pytest.fixture
def apt(station):
    station.install_driver(IN_USE, [Card("NVIDIA GeForce GTX 1080 Ti", "6.1")])
    working_env(station.home / "vision")
    return Apt(station)


def test_it_shows_what_would_break_before_dpkg_runs_and_lets_apt_go_on(apt):
    apt.hook("install")
    assert "gpufleet" not in apt.install("an-editor", "1.0").stderr
    done = apt.install("libnvidia-compute-590", "590.48.01-0ubuntu1")
    assert "Would break 1 environment" in done.stderr
    assert "Driver 590.48.01 no longer supports NVIDIA GeForce GTX 1080 Ti" in done.stderr
    assert (done.returncode, apt.has("590.48.01-0ubuntu1")) == (0, True)


def test_set_to_refuse_it_stops_only_what_would_break_and_can_be_overridden(apt):
    apt.hook("install", "--refuse")
    harmless = apt.install("libcuda1", "580.105.08-1")
    assert (harmless.returncode, "next restart" in harmless.stderr) == (0, True)
    assert (apt.install("libcuda1", "590.48.01-1").returncode, apt.has("580.105.08-1")) == (
        100,
        True,
    )
    assert apt.install("libcuda1", "590.48.01-1", GPUFLEET_APT_HOOK="warn").returncode == 0
    apt.hook("uninstall")
    assert "gpufleet" not in apt.install("libcuda1", "595.45.04-1").stderr
    assert apt.has("595.45.04-1")


def test_leftover_and_transitional_packages_go_in_silence_but_the_driver_does_not(apt):
    apt.install("libnvidia-compute-535", "535.183.01-1")
    apt.get("remove", "libnvidia-compute-535")
    apt.get(
        "install",
        apt.package("libnvidia-compute-580", f"{IN_USE}-1"),
        apt.package("libnvidia-compute-570", f"{IN_USE}-1", Description="Transitional package"),
    )
    apt.hook("install", "--refuse")
    for words in (("purge", "libnvidia-compute-535"), ("remove", "libnvidia-compute-570")):
        done = apt.get(*words)
        assert (done.returncode, "gpufleet" in done.stderr) == (0, False), done.stderr
    assert not apt.has("535.183.01-1")
    done = apt.get("remove", "libnvidia-compute-580")
    assert (done.returncode, "The driver is removed" in done.stderr) == (100, True)


def test_a_swap_to_the_open_module_is_seen_to_drop_a_pascal_card(apt):
    apt.install("nvidia-dkms-580", f"{IN_USE}-1")
    apt.hook("install", "--refuse")
    done = apt.get(
        "install", apt.package("nvidia-dkms-580-open", f"{IN_USE}-1", Conflicts="nvidia-dkms-580")
    )
    assert "The open kernel module cannot drive NVIDIA GeForce GTX 1080 Ti" in done.stderr
    assert done.returncode == 100


def test_of_a_driver_beyond_the_catalogue_it_says_what_it_can(apt):
    apt.hook("install", "--refuse")
    done = apt.install("libcuda1", "1:950.10.01-1")
    assert "Driver 950.10.01 no longer supports NVIDIA GeForce GTX 1080 Ti" in done.stderr
    assert done.returncode == 100
    apt.station.install_driver(IN_USE)
    done = apt.install("libcuda1", "1:950.10.01-1")
    assert "Driver 950.10.01 is not in the catalogue" in done.stderr
    assert (done.returncode, "No verdict would change" in done.stderr) == (0, False)


@pytest.mark.parametrize("trouble", ["slow", "failing", "gone"])
def test_if_the_hook_itself_is_in_trouble_apt_says_so_and_goes_on(apt, trouble):
    apt.hook("install", "--refuse", "--timeout", "1s" if trouble == "slow" else "30s")
    if trouble == "slow":
        apt.station.install_driver(init_result=-1)
    elif trouble == "failing":
        write(apt.station.folder / "gpufleet.toml", "not TOML")
    else:
        (apt.settings / "gpufleet-hook").unlink()
    done = apt.install("libcuda1", "590.48.01-1")
    assert (done.returncode, done.stderr.count("the check did not finish")) == (0, 1)
    assert apt.has("590.48.01-1")


def test_a_hook_that_an_earlier_release_installed_refuses_and_says_when_it_is_late(apt):
    script = apt.settings / "gpufleet-hook"

    def install_hook(seconds):
        run = f"timeout -k 2 {seconds} {sys.executable} -I -m gpufleet_cli apt-hook run --refuse"
        write(script, f"#!/bin/sh\nexec {run} >&2\n").chmod(0o755)

    write(
        apt.settings / "apt.conf.d/80gpufleet",
        f'DPkg::Pre-Install-Pkgs {{ "{script} ; status=$? ; cat >/dev/null ; '
        f'test $status -ne 4"; }};\nDPkg::Tools::Options::{script}::Version "3";\n',
    )
    install_hook(60)
    assert apt.install("libcuda1", "590.48.01-1").returncode == 100
    install_hook(4)
    apt.station.install_driver(init_result=-1)
    done = apt.install("libcuda1", "590.48.01-1")
    assert (done.returncode, "the check did not finish" in done.stderr) == (0, True)


def test_it_is_not_installed_from_files_that_others_can_change(apt):
    loose = write(apt.station.folder / "loose/module.py")
    loose.chmod(0o666)
    done = apt.station.run(
        "apt-hook", "install", "--apt-dir", apt.settings, PYTHONPATH=loose.parent
    )
    assert_one_line_error(done, 2, "others can change", "python3 -m venv /opt/gpufleet")
    assert not (apt.settings / "gpufleet-hook").exists()


def test_an_installation_that_others_can_change_is_not_for_root_to_run(open_folder):
    require_root()
    module = write(open_folder / "site/package/module.py")
    assert changeable_by_others([], [open_folder / "site"]) is None
    os.chown(module, 54321, 54321)
    assert changeable_by_others([], [open_folder / "site"]) == module
    open_folder.chmod(0o777)
    assert changeable_by_others([open_folder / "site"]) == open_folder


def test_packages_for_i386_are_passed_over():
    step = "libcuda1 580.95.05-1 i386 same > - - none **REMOVE**"
    lines = ["VERSION 3", "Acquire::http::Proxy=secret", "", step]
    plan = (f"{line}\n".encode() for line in lines)
    assert read_transaction(plan, NVIDIA_PACKAGES) == Transaction({}, {})


DEBIAN = {"libcuda1": IN_USE, "libnvidia-ml1": IN_USE, "nvidia-kernel-dkms": IN_USE}
UBUNTU = {"libnvidia-compute-580": IN_USE, "linux-modules-nvidia-580-6.8.0-50-generic": "6.8.0"}
TESLA = "libnvidia-tesla-470-cuda1"


@pytest.mark.parametrize(
    ("before", "changes", "edit"),
    [
        (DEBIAN, {"libcuda1": None}, {"driver": "none"}),
        (DEBIAN, {"nvidia-kernel-dkms": None}, {"module": "none"}),
        (
            DEBIAN,
            {"nvidia-kernel-dkms": None, "nvidia-open-kernel-dkms": IN_USE},
            {"module": "open"},
        ),
        (DEBIAN, dict.fromkeys(DEBIAN, "590.48"), {"driver": "590.48", "module": "proprietary"}),
        (DEBIAN | {TESLA: "470.1"}, {TESLA: "470.2"}, None),
        (DEBIAN | {TESLA: "470.1"}, {TESLA: None}, None),
        (DEBIAN | {TESLA: "470.1"}, dict.fromkeys(DEBIAN), {"driver": "470.1"}),
        # The driver in use came from NVIDIA's own installer.
        ({TESLA: "470.1"}, {TESLA: None}, None),
        (
            UBUNTU,
            {"libnvidia-compute-580": None, "libnvidia-compute-590": "595.45"},
            {"driver": "595.45"},
        ),
        (UBUNTU, {"linux-modules-nvidia-580-6.8.0-52-generic": "6.8.0"}, None),
        (UBUNTU, {"linux-modules-nvidia-580-open-6.8.0-52-generic": "6.8.0"}, {"module": "open"}),
        ({"cuda-cudart-11-8": "11.8.89"}, {"cuda-cudart-11-8": None}, {"remove_cuda": "11.8"}),
        (
            {"cuda-cudart-11-8": "11.8.89", "libcudart11.0": "11.8.89"},
            {"libcudart11.0": None},
            None,
        ),
        ({"cuda-cudart-12-4": "12.4.99"}, {"cuda-cudart-12-4": "12.4.127"}, None),
        (
            {"libcudnn8": "8.9.7.29"},
            {"libcudnn8": "8.1.0.77"},
            {"remove_cudnn": "8.9.7", "cudnn": "8.1.0"},
        ),
    ],
)
def test_what_apt_will_leave_installed_becomes_edits(before, changes, edit):
    after = {name: version for name, version in (before | changes).items() if version}
    assert all(map(NVIDIA_PACKAGES.fullmatch, before | after))
    edits = edits_from(Transaction(before, after), Driver(library_version=IN_USE))
    assert edits == ([Edit(**edit)] if edit else [])
