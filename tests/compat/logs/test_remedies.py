"""The fix for a log is the one that works, and for its versions the one that `check` gives."""

import pytest

from gpufleet_compat.described.description import describe
from gpufleet_compat.described.verdicts import judge_description
from gpufleet_compat.explanation import explain
from tests.compat.logs.samples import NO_KERNEL, TF, traceback

SITE = "/env/lib/python3.11/site-packages"


def first(log):
    return explain([log])[0]


def raised_in(*files, error):
    frames = "".join(f'  File "{SITE}/{file}", line 3, in load\n    go()\n' for file in files)
    return traceback(frames + error)


def on_gpu(capability, release):
    return f"PyTorch version: {release}\nGPU of compute capability: {capability}\n{NO_KERNEL}"


@pytest.mark.parametrize(
    ("capability", "release"),
    [("6.1", "2.8.0+cu128"), ("12.0", "2.4.0+cu121"), ("7.0", "2.9.0+cu130")],
)
def test_the_cause_and_commands_are_those_of_check(capability, release):
    keys = {"compute_capability": capability, "packages": [f"torch=={release}"]}
    expected = judge_description(describe([keys]))[0].findings[0]
    found = first(on_gpu(capability, release))
    assert expected.commands
    assert (found.cause, found.commands) == (expected.cause, expected.commands)
    assert "does not show the driver" in found.fix


def test_a_build_that_suits_the_gpu_is_not_replaced():
    found = first(on_gpu("8.6", "2.6.0+cu124"))
    assert "extension" in found.fix
    assert not found.commands


def test_the_listed_targets_pick_the_build_and_the_guess_is_stated():
    found = first(
        "A GPU with CUDA capability sm_61 is not compatible with the current PyTorch installation."
        "\nThe current PyTorch install supports CUDA capabilities "
        "sm_70 sm_75 sm_80 sm_86 sm_90 sm_100 sm_120."
    )
    assert found.commands[-1].endswith("/cu126")
    assert "+cu128 stood in" in found.fix


def test_a_release_that_was_never_published_keeps_the_general_advice():
    found = first(on_gpu("6.1", "99.1+cu128"))
    assert (found.cause, list(found.commands)) == ("gpu-too-old", [])


@pytest.mark.parametrize(
    ("log", "distribution", "remedy"),
    [
        (
            raised_in(
                "torchaudio/_ext.py",
                "torch/_ops.py",
                error="OSError: a.so: undefined symbol: _ZN2at4_ops",
            ),
            "torchaudio",
            "both in one command",
        ),
        (
            raised_in("vllm/a.py", "torch/a.py", error="ImportError: undefined symbol: ncclFoo"),
            "",
            "uninstall -y nvidia-nccl",
        ),
        (
            raised_in("torchao/a.py", error="ModuleNotFoundError: No module named 'triton.ops'"),
            "torchao",
            "--upgrade torchao",
        ),
        (
            raised_in(
                "deepspeed/a.py",
                "torch/utils/cpp_extension.py",
                error="ImportError: /conda/lib/libstdc++.so.6: version `GLIBCXX_3.4.30' not found"
                " (required by op.so)",
            ),
            "deepspeed",
            "conda install",
        ),
        (
            raised_in(
                "mmcv/a.py", error="ImportError: libcudart.so.11.0: cannot open shared object file"
            ),
            "mmcv",
            "CUDA 11",
        ),
        (
            f"ptxas does not support CC 12.0\n{SITE}/nvidia/cuda_nvcc/bin/ptxas ptxas too old. "
            "Falling back to the driver",
            "",
            "nvidia-cuda-nvcc-cu12>=12.8",
        ),
        (traceback("RuntimeError: Unable to load cuSOLVER."), "", "unset LD_LIBRARY_PATH"),
        (traceback("RuntimeError: worker is killed by signal: Bus error"), "", "--shm-size"),
        ("Duplicate GPU detected : rank 2 and rank 0", "", "LOCAL_RANK"),
        (
            "TensorFlow version: 2.17.1\nModuleNotFoundError: No module named 'tf_keras'",
            "",
            "tf-keras==2.17.*",
        ),
    ],
    ids=lambda value: value[-24:],
)
def test_the_remedy_and_its_add_on(log, distribution, remedy):
    found = first(log)
    assert found.distribution == distribution
    assert remedy in found.fix


@pytest.mark.parametrize(
    "log",
    [
        traceback("RuntimeError: the widget is not ready"),
        traceback("ValueError: no backend fits"),
        raised_in("addon/a.py", error="KeyError: 'sm_120'"),
        traceback("IndexError: list index out of range").replace("fit()", "use(gpus[0])"),
        TF + "Can't find libdevice directory\n" + traceback("RuntimeError: CUDA error: new words"),
    ],
    ids=["run time", "value", "in a package", "no GPU listed", "after a warning"],
)
def test_an_error_that_is_not_known_is_undetermined(log):
    found = first(log)
    assert (found.cause, found.status, found.role) == ("undetermined", "unknown", "fatal")


@pytest.mark.parametrize("library", ["libnvrtc.so.12", "libnccl.so.2", "libcupti.so.12"])
def test_one_line_is_not_both_fatal_and_harmless(library):
    log = traceback(f"ImportError: {library}: cannot open shared object file")
    assert [(f.cause, f.role) for f in explain([log])] == [("cuda-missing", "fatal")]
