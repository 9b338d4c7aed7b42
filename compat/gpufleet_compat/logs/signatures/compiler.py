"""ptxas and libdevice, which XLA and Triton need at run time."""

from gpufleet_compat.logs.signature import Diagnosis, MatchedLog, Signature
from gpufleet_compat.logs.signatures.architecture import needed_cuda, too_old
from gpufleet_compat.model.findings import Fix
from gpufleet_compat.model.versions import is_older

_POINT_XLA = (
    "Install CUDA's compiler (pip: nvidia-cuda-nvcc-cu12; conda: cuda-nvcc) for the build's CUDA, "
    "or set XLA_FLAGS=--xla_gpu_cuda_data_dir= to a toolkit that has `bin/ptxas` and `nvvm`."
)
_NO_LIBDEVICE = "XLA cannot find libdevice, so it cannot compile most programs for the GPU."
_NO_PTXAS = "XLA cannot find a working ptxas, so it cannot compile for the GPU."


def _cannot_target(log: MatchedLog) -> Diagnosis:
    capability = log.capability
    if capability and is_older(capability, "5.0"):
        return too_old(log)
    return Diagnosis(
        "cuda-compiler",
        "The CUDA compiler that was found is too old for this GPU or this build.",
        Fix(f"Put the ptxas and nvcc of {needed_cuda(log)} first on PATH."),
        "degraded",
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
    Signature(
        Diagnosis(
            "cuda-compiler",
            "An extension needs nvcc, and no CUDA toolkit was found.",
            Fix("Install the toolkit of the framework's CUDA release, and set CUDA_HOME to it."),
        ),
        "CUDA_HOME environment variable is not set",
        "CUDA_HOME does not exist, unable to compile",
        "CUDA was not found on the system, please set the CUDA_HOME",
        "nvcc not found at '",
        "No such file or directory: '<|/usr/local/cuda/bin/>nvcc",
        fatal=True,
    ),
]
