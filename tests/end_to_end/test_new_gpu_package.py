"""A GPU package is added by one file and one line, here to a copy of gpufleet_common."""

import shutil
from pathlib import Path

import pytest

import gpufleet_common
from tests.support.gpu_code import kernels_for
from tests.support.services import Server
from tests.support.trees import Env, distribution, elf, write
from tests.support.workstation import outcome
from tools.stand_in import Card

DECLARATION = r"""
from gpufleet_common.gpu_packages.declaration import GpuPackage, Search

PACKAGE = GpuPackage(
    name="gridflow",
    title="GridFlow",
    distributions=r"gridflow(?:-cu\d+)?",
    libraries=r"cugrid",
    extensions=("gridflow/_core",),
    cuda_pattern=r"cuda = '([\d.]+)",
    cuda_files=("gridflow/version.py",),
    opens=("nvrtc",),
    search=Search("gridflow/__init__.py", "find_cuda"),
)
"""


def declare(station):
    copy = station.folder / "source/gpufleet_common"
    shutil.copytree(Path(gpufleet_common.__file__).parent, copy, dirs_exist_ok=True)
    write(copy / "gpu_packages/gridflow.py", DECLARATION)
    listing = copy / "gpu_packages/__init__.py"
    listing.write_text(listing.read_text().replace('"jax",\n', '"jax",\n    "gridflow",\n'))
    station.variables["PYTHONPATH"] = str(copy.parent)


def wheel(
    name="gridflow-cu12", cudart="libcudart.so.12", stated="", padding=0, gpus=(70, 80), **record
):
    """Return a wheel whose extension links a bundled library, which links CUDA."""
    pips = "$ORIGIN:$ORIGIN/../nvidia/cuda_runtime/lib:$ORIGIN/../nvidia/cuda_nvrtc/lib"
    code = kernels_for(*gpus) if gpus else "int unused;"
    extension = elf("_core.so", ("libcugrid.so",), rpath=pips, code=code) + b"\0" * padding
    files = {
        "gridflow/__init__.py": "from . import _core",
        "gridflow/version.py": stated,
        "gridflow/_core.cpython-311-x86_64-linux-gnu.so": extension,
        "gridflow/libcugrid.so": elf("libcugrid.so", (cudart,)),
    }
    return distribution(name, record.pop("version", "1.2.0"), files, **record)


@pytest.fixture
def env(station):
    declare(station)
    nvrtc = {"nvidia/cuda_nvrtc/lib/libnvrtc.so.12": elf("libnvrtc.so.12")}
    return Env.venv(station.home / "grid").add(wheel()).pip_cuda().add(nvrtc)


def test_it_is_read_and_judged(station, env):
    verdict = station.verdict()
    assert (verdict["framework"], verdict["version"]) == ("gridflow", "1.2.0")
    assert outcome(verdict) == "ok"
    assert {"libcudart.so.12", "libnvrtc.so.12"} <= verdict["libraries"].keys()


@pytest.mark.parametrize("name", ["libcudart.so.12", "libnvrtc.so.12"])
def test_a_missing_library_that_it_links_or_opens_breaks_it(station, env, name):
    if "cudart" in name:
        env.remove("nvidia-cuda-runtime-cu12")
    else:
        next(env.site.rglob(name)).unlink()
    verdict = station.verdict()
    assert outcome(verdict) == "broken cuda-missing"
    assert name in verdict["findings"][0]["summary"]


def test_its_cuda_is_too_new_for_the_driver(station, env):
    station.install_driver("470.256.02")
    assert outcome(station.verdict()) == "broken driver-too-old"


def test_the_gpus_that_its_files_have_code_for_count(station, env):
    station.install_driver(cards=[Card("NVIDIA GeForce GTX 1080 Ti", "6.1")])
    assert outcome(station.verdict()) == "broken gpu-too-old"


@pytest.mark.parametrize(
    ("files", "status"),
    [
        ({"name": "gridflow", "stated": "cuda = '12.4'"}, "ok"),
        ({"name": "gridflow"}, "unknown"),
        ({"version": "1.20.0", "tag": "linux_x86_64"}, "ok"),
        ({"gpus": ()}, "unknown"),
    ],
    ids=["cuda in a file", "cuda untold", "any release from anywhere", "no GPU code"],
)
def test_it_is_ok_only_if_its_files_tell_enough(station, env, files, status):
    env.remove("gridflow-cu12").add(wheel(**files))
    assert station.verdict()["status"] == status


def test_the_linked_runtime_gives_the_cuda_version_if_no_file_states_it(station, env):
    env.remove("gridflow-cu12").add(wheel("gridflow"))
    extension = next(env.site.glob("gridflow/_core.*"))
    write(extension, elf("_core.so", ("libcudart.so.13",), code=kernels_for(80)))
    assert outcome(station.verdict()) == "broken cuda-missing"


def test_of_two_records_the_one_that_wrote_last_counts(station, env):
    env.add(wheel("gridflow-cu13", "libcudart.so.13", padding=1)).add(wheel())
    assert station.verdict()["status"] == "ok"
    env.add(wheel("gridflow-cu13")).add(wheel())
    assert station.verdict()["status"] == "unknown"


def test_half_an_install_is_broken(station, env):
    next(env.site.glob("gridflow/_core.*")).unlink()
    assert outcome(station.verdict()) == "broken package-conflict"


def test_a_search_of_its_own_finds_pips_copies_and_may_find_others(station, env):
    (env.site / "nvidia/cuda_nvrtc").rename(env.site / "nvidia/elsewhere")
    assert outcome(station.verdict()) == "broken cuda-missing"
    env.remove("gridflow-cu12").add(wheel()).add({"gridflow/__init__.py": "find_cuda = 1"})
    assert outcome(station.verdict()) == "ok"
    (env.site / "nvidia/elsewhere/lib/libnvrtc.so.12").rename(env.path / "lib/libnvrtc.so.12")
    assert outcome(station.verdict()) == "unknown cuda-missing"


def test_what_is_only_described_does_not_pass(station, env):
    for packages in ("gridflow", "gridflow==1.2.0,torch==2.5.1"):
        done = station.run("check", "-p", packages, "--gpu", "RTX 3060", "--driver", "580")
        assert (done.returncode, "gridflow" in done.stdout) == (4, True), done.stderr


def test_a_server_lists_filters_and_plans_for_it(station, env, started):
    server = started(Server(station))
    flags = ["--state-dir", station.folder / "agent", "--scan", station.home, "--once"]
    assert station.run("agent", "--join", server.token(), *flags).returncode == 0
    (listed,) = server.ask("envs", "--version", "gridflow>=1.2")["verdicts"]
    assert (listed["framework"], listed["status"]) == ("gridflow", "ok")
    assert not server.ask("envs", "--version", "gridflow<1.2")["verdicts"]
    (planned,) = server.ask("plan", "--driver", "470")["verdicts"]
    assert (planned["was"], outcome(planned)) == ("ok", "broken driver-too-old")
    assert server.run("plan", "-p", "gridflow==2.0").returncode in (2, 4)
