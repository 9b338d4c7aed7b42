"""Which build a list stands for, and what is said where that is open."""

import pytest

from gpufleet_compat.catalogue import nvidia
from tests.compat.described.asking import outcome, verdict_on

NO_CUDA = {"cuda": "none", "cudnn": "none"}


@pytest.mark.parametrize(
    ("packages", "keys", "expected"),
    [
        ("tensorflow[and-cuda]==2.17", NO_CUDA, "ok"),
        ("tensorflow[and-cuda]==2.16.1", NO_CUDA, "broken cuda-missing cudnn-missing"),
        ("tensorflow[and-cuda]==2.16.1", {}, "ok cuda-missing"),
        ("tensorflow-gpu==2.12.0 tensorflow==2.10", {"cuda": "11.2"}, "ok"),
        ("tensorflow-gpu==2.12.0", {}, "broken package-conflict"),
        ("tensorflow-gpu==2.12", {"os": "windows"}, "broken package-conflict"),
        ("tensorflow-gpu>2.11", {}, "broken package-conflict"),
        ("tensorflow-gpu=2.12.0", {}, "ok"),
        ("tensorflow==1.14 tensorflow-gpu==1.14", {}, "ok"),
        ("tensorflow-gpu==1.15", {"cuda": "10"}, "ok"),
        ("torch==2.4.0", {"cuda": "10.1", "cudnn": "7"}, "ok"),
        ("torch==2.4.0", {"os": "windows"}, "cpu-only cpu-build"),
        ("torch==2.1.0+cu118 nvidia-cudnn-cu11==8.7.0.84 nvidia-cudnn-cu12==8.9.2.26", {}, "ok"),
        ("jax==0.4.30", {}, "cpu-only cpu-build"),
        ("jax[cuda12]==0.4.30", NO_CUDA, "ok"),
        ("jax[cuda12]==0.4.30", {"os": "windows"}, "cpu-only cpu-build"),
        ("jax[cuda12-local]==0.4.30", {"cudnn": "none"}, "broken cudnn-missing"),
        ("jax[cuda]==0.4.6", {"cudnn": "8.4"}, "broken cudnn-too-old"),
        ("jax[cuda11_cudnn82]==0.4.6", {"cudnn": "8.4"}, "ok"),
        ("jax[cuda]==0.4.23", {"cuda": "11.8", "driver": "520"}, "ok"),
        ("jaxlib==0.1.57+cuda110", {"cuda": "11.0", "cudnn": "8.0.4"}, "ok"),
        ("pytorch==1.11.0 cudatoolkit==11.3", {"gpu": "RTX 3090"}, "ok"),
        ("torch==1.11.0 cudatoolkit==11.3", {"gpu": "RTX 3090"}, "broken gpu-too-new"),
    ],
)
def test_pips_builds(packages, keys, expected):
    assert outcome(verdict_on(*packages.split(), **keys)) == expected


@pytest.mark.parametrize(
    ("packages", "keys", "expected"),
    [
        ("pytorch=2.1 pytorch-cuda=11.8 blas=*=mkl", {"os": "windows", "driver": "472"}, "ok"),
        ("pytorch=1.12.1=py3.9_cuda11.3_cudnn8_0", {"gpu": "RTX 3090", **NO_CUDA}, "ok"),
        ("pytorch cudatoolkit=10.2", {"gpu": "RTX 3090"}, "broken gpu-too-new"),
        ("pytorch>=1.10,<2.0a0 cpuonly", {}, "cpu-only cpu-build"),
        ("tensorflow-gpu=1.14 cudatoolkit=10.1", {"driver": "410.72"}, "broken driver-too-old"),
        ("tensorflow-gpu=2.4.1", {"cpu_lacks": "avx"}, "ok"),
        ("tensorflow-gpu=2.17", {}, "ok"),
        ("jax=0.4.23 jaxlib=*=*cuda*", {}, "ok"),
        ("tensorflow=2.10", {}, "unknown undetermined"),
    ],
)
def test_condas_builds(packages, keys, expected):
    assert outcome(verdict_on(conda=tuple(packages.split()), **keys)) == expected


@pytest.mark.parametrize(
    "package",
    [
        "tensorflow==2.99",
        "torch==0.1.2",
        "tensorflow==2.17.0+nv25.2",
        "torch==2.1.0+rocm5.6",
        "nvidia-tensorflow==1.15.5",
    ],
)
def test_a_build_beyond_the_catalogue_is_unknown(package):
    verdict = verdict_on(package, gpu="RTX 3090")
    assert verdict.status == "unknown"
    assert all(finding.cause for finding in verdict.findings)


@pytest.mark.parametrize(
    ("cuda", "status"), [("11.0", "unknown"), ("11.2", "unknown"), ("10.1", "broken"), (None, "ok")]
)
def test_a_nightly_is_judged_where_both_its_neighbours_agree(cuda, status):
    verdict = verdict_on("tf-nightly-gpu==2.5.0.dev20201108", cuda=cuda)
    assert verdict.status == status
    assert "tensorflow build" in verdict.assumed


def test_a_name_of_several_chips_is_judged_where_they_agree():
    assert verdict_on("tensorflow==2.10", gpu="Titan X").status == "ok"
    assert outcome(verdict_on("tensorflow==2.10", gpu="GTX 860M")) == "unknown gpu-too-old"
    assert verdict_on("tensorflow==2.10", gpu="GTX 860M", compute_capability="5.0").status == "ok"


def test_what_is_left_out_is_listed():
    verdict = verdict_on("tensorflow", os="linux", cudnn="Could not collect", python="3.8")
    assert verdict.version == "2.13.1"
    assert verdict.assumed == ["gpu", "driver", "cuda", "cudnn", "tensorflow version"]


def test_would_work_lists_the_driver_cuda_and_cudnn_for_a_gpu_and_a_version():
    advice = verdict_on("tensorflow-gpu==1.7", gpu="gtx960m").would_work
    assert (advice["driver"], advice["cuda"], advice["cudnn"]) == (
        "384.81 to branch 580",
        "9.0",
        "7.0",
    )
    assert "its own" in verdict_on("torch==2.1.0", gpu="T4").would_work["cuda"]


def test_no_driver_is_named_for_a_gpu_that_none_would_serve():
    assert verdict_on("torch==2.1.0", gpu="K80").would_work["driver"].startswith("none")


def test_jax_is_advised_a_toolkit_that_can_compile_for_the_gpu():
    assert verdict_on("jax[cuda]==0.4.6", gpu="RTX 4090").would_work["cuda"] == "11.8"
    assert (
        "ptxas of CUDA 11.1" in verdict_on("jaxlib==0.1.64+cuda110", gpu="3090").would_work["cuda"]
    )


def test_cudnn_is_advised_for_every_python_unless_one_is_given():
    assert verdict_on("tensorflow-gpu==1.13.1").would_work["cudnn"].startswith("7.4")
    assert verdict_on("tensorflow-gpu==1.13.1", python="3.7").would_work["cudnn"].startswith("7.3")


def test_a_nightly_may_have_the_known_failures_of_the_release_before():
    verdict = verdict_on("tf-nightly==2.18.0.dev20240701", "numpy==2.0.1", gpu="RTX 3060")
    assert (verdict.version, outcome(verdict)) == ("2.18.0.dev20240701", "unknown package-conflict")


@pytest.mark.parametrize("os", ["linux", "windows"])
def test_a_build_from_pytorchs_index_names_the_cuda_that_it_brings(os):
    verdict = verdict_on("torch==2.5.1+cu118", os=os, cuda="12.4")
    assert (outcome(verdict), verdict.cuda_version) == ("ok", "11.8")


@pytest.mark.parametrize(
    ("key", "just_newer", "far_newer"),
    [
        ("driver", str(nvidia.branches()[-1] + 10), "950"),
        ("kernel_module", str(nvidia.branches()[-1] + 10), "950.10"),
        ("cuda", "14.0", "25"),
        ("cuda", "12.7", "12.80"),
        ("cudnn", "10.0", "19.1"),
        ("cudnn", "9.30", "9.99"),
    ],
)
def test_a_version_far_beyond_the_catalogue_is_not_ok(key, just_newer, far_newer):
    assert verdict_on("torch==2.5.1", gpu="RTX 3060", **{key: just_newer}).status == "ok"
    assert verdict_on("torch==2.5.1", gpu="RTX 3060", **{key: far_newer}).status == "unknown"
    assert verdict_on(gpu="RTX 3060", **{key: far_newer}).status == "unknown"
