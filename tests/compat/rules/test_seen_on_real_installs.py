"""What `python -m tools.oracle` found on real installs, kept as small trees."""

import pytest

from tests.support.trees import Env, distribution, elf
from tests.support.workstation import outcome
from tools.stand_in import Card

TF_1_15 = {"cuda": "10.0", "cudnn": "7", "name": "tensorflow-gpu", "tag": "linux_x86_64"}
PUBLISHED_TARGETS = ("sm_35", "sm_37", "sm_52", "sm_60", "sm_61", "compute_70")


@pytest.fixture
def turing(bare_station):
    return bare_station.install_driver(cards=[Card("NVIDIA GeForce RTX 2080", "7.5")])


def commands(verdict):
    return "\n".join(line for finding in verdict["findings"] for line in finding["commands"])


@pytest.mark.parametrize(
    ("targets", "expected"),
    [(PUBLISHED_TARGETS, "broken cudnn-too-old"), (("compute_75",), "unknown cudnn-too-old")],
)
def test_old_wheels_on_pypi_have_the_tag_of_a_home_made_one(turing, targets, expected):
    env = Env.conda(turing.home / "env", "3.7").conda_cuda("10.0", "7.4.2")
    env.tensorflow("1.15.5", **TF_1_15, targets=targets).numpy("1.18.5")
    assert outcome(turing.verdict()) == expected


def test_a_library_pinned_through_cuda_toolkit_is_installed_through_it(station):
    env = Env.venv(station.home / "env").torch().pip_cuda().remove("nvidia-cufft-cu12")
    env.add(distribution("torch", "2.5.1", {}, ["cuda-toolkit[cublas,cufft]==12.4.1"]))
    assert commands(station.verdict()).endswith(" install 'cuda-toolkit[cufft]==12.4.1'")


def test_pytorch_preloads_cusparselt_from_beside_the_nvidia_folder(station):
    env = Env.venv(station.home / "env").torch().pip_cuda()
    name = "libcusparseLt.so.0"
    env.add(
        {
            "torch/__init__.py": "def _preload_cuda_deps(): pass",
            "torch/lib/libtorch_global_deps.so": elf("libtorch_global_deps.so", (name,)),
            f"cusparselt/lib/{name}": elf(name),
        }
    )
    verdict = station.verdict()
    assert verdict["status"] == "ok"
    assert verdict["libraries"][name] == f"{env.site}/cusparselt/lib/{name}"


@pytest.mark.parametrize(
    ("version", "removed", "expected"),
    [
        ("0.4.30", "cufft", "degraded cuda-missing"),
        ("0.4.30", "cublas", "broken cuda-missing"),
        ("0.6.1", "cufft", "broken cuda-missing"),
    ],
)
def test_jaxs_older_plugins_check_no_library_at_the_start(station, version, removed, expected):
    env = Env.venv(station.home / "env").jax(version).pip_cuda(cudnn="9.10.2.21")
    env.remove(f"nvidia-{removed}-cu12")
    assert outcome(station.verdict()) == expected


def test_libraries_installed_where_the_build_looks_need_no_links(station):
    Env.venv(station.home / "env").tensorflow()
    (command,) = station.verdict()["findings"][0]["commands"]
    assert "nvidia-cusparse-cu12" in command
