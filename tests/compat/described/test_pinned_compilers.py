"""A pinned compiler from pip comes before the toolkit that is assumed to suit."""

import pytest

from tests.compat.described.asking import outcome, verdict_on

JAX, NVCC, NVRTC = "jax[cuda12]==0.6.2", "nvidia-cuda-nvcc-cu12", "nvidia-cuda-nvrtc-cu12"


@pytest.mark.parametrize(
    ("gpu", "packages", "expected"),
    [
        ("RTX 5090", [JAX, f"{NVCC}==12.3.107"], "broken cuda-compiler"),
        ("RTX 5090", [JAX, f"{NVCC}==12.8.93"], "ok"),
        ("RTX 5090", [JAX], "ok"),
        ("RTX 4090", [JAX, f"{NVCC}==12.3.107"], "ok"),
        ("RTX 5090", ["cupy-cuda12x==14.0.1", f"{NVRTC}==12.1.105"], "broken cuda-compiler"),
        ("RTX 5090", ["cupy-cuda12x==14.0.1", f"{NVRTC}==12.8.93"], "ok"),
        ("RTX 5090", ["cupy-cuda12x==14.0.1"], "ok"),
        # It does not look in pip's packages.
        ("RTX 5090", ["cupy-cuda12x==13.4.1", f"{NVRTC}==12.1.105"], "ok"),
    ],
)
def test_it_must_know_the_gpu(gpu, packages, expected):
    assert outcome(verdict_on(*packages, gpu=gpu, driver="580.95", python="3.11")) == expected
