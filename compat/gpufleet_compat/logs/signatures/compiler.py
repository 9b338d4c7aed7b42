"""ptxas and libdevice, which XLA and Triton need at run time."""

import re

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.logs.signature import Diagnosis, MatchedLog, Signature
from gpufleet_compat.logs.signatures.architecture import needed_cuda, too_old
from gpufleet_compat.model.findings import Fix
from gpufleet_compat.model.versions import is_older

_POINT_XLA = (
    "Install CUDA's compiler (pip: nvidia-cuda-nvcc-cu12; conda: cuda-nvcc) for the build's CUDA, "
    "or set XLA_FLAGS=--xla_gpu_cuda_data_dir= to a toolkit that has `bin/ptxas` and `nvvm`."
)
_FROM_PIP = re.compile(r"nvidia/cuda_nvcc/bin")
_NO_LIBDEVICE = "XLA cannot find libdevice, so it cannot compile most programs for the GPU."
_NO_PTXAS = "XLA cannot find a working ptxas, so it cannot compile for the GPU."


def _cannot_target(log: MatchedLog) -> Diagnosis:
    capability = log.capability
    if capability and is_older(capability, "5.0"):
        return too_old(log)
    summary = "The CUDA compiler that was found is too old for this GPU or this build."
    return Diagnosis("cuda-compiler", summary, _newer_compiler(log), "degraded")


def _newer_compiler(log: MatchedLog) -> Fix:
    needed = needed_cuda(log)
    if log.addon == "triton" or any("triton/" in match.lead[-300:] for match in log.matches):
        return Fix(f"Triton brings its own ptxas. Install a PyTorch and its Triton for {needed}.")
    if not any(_FROM_PIP.search(match.lead) for match in log.matches):
        return Fix(
            f"Put the ptxas and nvcc of {needed} first on PATH. If pip's nvidia-cuda-nvcc package "
            "is installed, upgrade that, as XLA prefers it."
        )
    toolkits = nvidia.ptxas_range(log.capability) if log.capability else None
    floor = f">={toolkits[0]}" if toolkits else ""
    return Fix(
        f"Upgrade pip's ptxas to that of {needed}. XLA prefers it, so a newer CUDA on the system "
        "does not help. If another package pins it, upgrade that too.",
        (f'python -m pip install --upgrade "nvidia-cuda-nvcc-cu12{floor}"',),
    )


SIGNATURES = [
    Signature(
        Diagnosis("cuda-compiler", _NO_LIBDEVICE, Fix(_POINT_XLA)),
        # PyTorch has a harmless warning with these words, so they do not count alone.
        "<INTERNAL:|Error:> libdevice not found at",
        "libdevice not found at ./",
        "libdevice is required by this HLO module but was not found",
        "libdevice.<10|compute_20.10|compute_30.10|compute_35.10|compute_50.10>.bc not found",
        fatal=True,
    ),
    Signature(
        Diagnosis("cuda-compiler", _NO_PTXAS, Fix(_POINT_XLA)),
        "No PTX compilation provider is available",
        "Can't find ptxas binary. You can pass the flag",
        "Couldn't find a suitable version of <ptxas|nvlink>",
        "no nvlink binary was found",
        "<RuntimeError|InternalError|UnknownError>: ... Failed to launch ptxas",
        "<OP_REQUIRES failed at|NotFoundError:> ... bin/ptxas not found",
        "RuntimeError: ... Couldn't invoke ptxas",
        "ptxas returned an error during compilation of ptx to sass",
        "RuntimeError: Cannot find ptxas",
    ),
    Signature(
        _cannot_target,
        "ptxas does not support CC {capability}",
        "Your CUDA software stack is old",
        "but TF requires ptxas",
        "XLA requires ptxas version",
        "Failed to locate PTX ISA version in ptxas error",
        "ptxas too old. Falling back to the driver",
        "Value 'sm_{sm}<a|>' is not defined for option 'gpu-name",
        "Unsupported gpu architecture 'compute_{sm}",
        "Unsupported .version ... current version is",
        "is known to miscompile XLA code",
        "has a bug that we think can affect XLA",
        explained_by=("driver-too-old", "gpu-too-new"),
    ),
    Signature(
        Diagnosis("cuda-compiler", _NO_LIBDEVICE, Fix(_POINT_XLA), "degraded"),
        "Can't find libdevice directory",
    ),
    Signature(
        Diagnosis(
            "cuda-compiler",
            "XLA cannot find ptxas. Older releases let the driver compile; newer ones stop.",
            Fix(_POINT_XLA),
            "degraded",
        ),
        "Can't find ptxas binary in",
    ),
]
