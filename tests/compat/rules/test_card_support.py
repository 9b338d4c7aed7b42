"""What only some cards can run: desktop machine code, and cuda-compat's libcuda."""

import pytest

from gpufleet_compat.catalogue import gpu_code
from gpufleet_compat.judge.snapshot import judge
from tests.support.snapshots import READ, environment, gpu, snapshot


def outcome(facts):
    (verdict,) = judge(facts)
    return " ".join([verdict.status, *(finding.cause for finding in verdict.findings)])


@pytest.mark.parametrize(
    ("capability", "sass", "ptx", "cuda", "expected"),
    [
        ("8.7", ["80", "86", "90"], [], "12.6", "gpu-too-old"),
        ("8.7", ["80", "87"], [], "12.6", "machine-code"),
        ("8.7", ["80"], ["80"], "12.6", "ptx"),
        ("8.7", ["80"], [], "13.2", "machine-code"),
        ("8.9", ["87"], [], "12.6", "gpu-too-new"),
        ("12.1", ["120"], [], "13.0", "machine-code"),
    ],
)
def test_a_jetson_runs_only_its_own_machine_code(capability, sass, ptx, cuda, expected):
    assert gpu_code.fit(capability, sass, ptx, cuda) == expected


def test_a_desktop_build_is_broken_on_a_jetson():
    facts = snapshot(environment("vision", "torch==2.5.1"), gpus=[gpu("Orin", "8.7")])
    assert outcome(facts) == "broken gpu-too-old"
    assert "has no code for Orin" in judge(facts)[0].findings[0].summary


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("NVIDIA A100-SXM4-80GB", "ok"),
        ("NVIDIA L40S", "ok"),
        ("Tesla T4", "ok"),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", "ok"),
        ("NVIDIA RTX A6000", "unknown driver-mismatch"),
        ("Quadro RTX 8000", "unknown driver-mismatch"),
        ("Quadro P2000", "broken driver-mismatch"),
        ("NVIDIA T1000", "broken driver-mismatch"),
        ("NVIDIA GeForce RTX 3060", "broken driver-mismatch"),
    ],
)
def test_cuda_compat_works_only_where_nvidia_supports_it(name, expected):
    facts = snapshot(environment(), gpus=[gpu(name)])
    path = "/usr/local/cuda/compat/libcuda.so.1"
    facts.system.cache.add(name="libcuda.so.1", path=path, probe=READ, version="570.86.10")
    assert outcome(facts) == expected


def test_a_libcuda_that_was_not_looked_for_is_unknown():
    facts = snapshot(environment())
    facts.driver.ClearField("libcuda_probe")
    assert outcome(facts) == "unknown driver-missing"
