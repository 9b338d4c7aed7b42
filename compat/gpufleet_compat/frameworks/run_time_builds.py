"""The add-ons that cannot work without compiling something on the user's machine.

Triton itself is not one. Every PyTorch brings it, and needs it only for torch.compile.
"""

from typing import NamedTuple


class RunTimeBuild(NamedTuple):
    # Pattern of the distributions' names.
    distribution: str
    # "triton" takes a C compiler, and "nvcc" a C++ compiler. Both take Python's headers.
    builds_with: str
    # The file that shows this.
    source: str
    since: str = "0"
    # What it prints without nvcc.
    no_nvcc: str = ""
    # What it prints for an nvcc of another major than its framework's, if it refuses that.
    other_major: str = ""
    # A variable that switches that check off.
    skip_check: str = ""
    # Pattern of distributions that hold its kernels ready, or that bring it along as an option.
    unless_beside: str = ""


RUN_TIME_BUILDS = (
    RunTimeBuild(
        "deepspeed",
        "nvcc",
        "deepspeed/ops/op_builder/builder.py",
        no_nvcc="MissingCUDAException: CUDA_HOME does not exist, unable to compile CUDA op(s)",
        other_major="CUDAMismatchException: Installed CUDA version does not match the version "
        "torch was compiled with",
        skip_check="DS_SKIP_CUDA_CHECK",
    ),
    RunTimeBuild(
        "flashinfer(?:-python)?",
        "nvcc",
        "flashinfer/jit/cpp_ext.py",
        no_nvcc="RuntimeError: Could not find nvcc and default cuda_home='/usr/local/cuda' "
        "doesn't exist",
        unless_beside="flashinfer-jit-cache.*|vllm",
    ),
    RunTimeBuild(
        "gsplat",
        "nvcc",
        "gsplat/cuda/_backend.py",
        no_nvcc="gsplat: No CUDA toolkit found. gsplat will be disabled.",
    ),
    # Their kernels are Triton's, which builds a launcher for each with the C compiler.
    RunTimeBuild("vllm", "triton", "triton/runtime/build.py", since="0.8"),
    RunTimeBuild(
        "sglang|unsloth|liger-kernel|fla-core|flash-linear-attention",
        "triton",
        "triton/runtime/build.py",
    ),
)
