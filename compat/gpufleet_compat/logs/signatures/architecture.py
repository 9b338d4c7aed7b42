"""A GPU that is older or newer than the code in the build."""

import re
from dataclasses import replace

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.logs.signature import Diagnosis, MatchedLog, Signature, set_variable
from gpufleet_compat.logs.signatures import driver
from gpufleet_compat.model.findings import Fix
from gpufleet_compat.model.versions import is_older

# With no list of targets to go by: builds drop GPUs older than Ampere, and lag behind later ones.
_OLDEST_STILL_CURRENT = "8.0"


def _gpu(capability: str | None) -> str:
    return f"The GPU (compute capability {capability})" if capability else "The GPU"


def too_old(log: MatchedLog) -> Diagnosis:
    floor = f", which starts at {log.values['floor']}" if "floor" in log.values else ""
    build = f"release of {log.addon}" if log.addon else "build"
    return Diagnosis(
        "gpu-too-old",
        f"{_gpu(log.capability)} is too old for this build{floor}.",
        Fix(f"Install an older {build} that supports this GPU, or use a newer GPU."),
        stack=log.stack(targets=_targets(log)),
    )


def _targets(log: MatchedLog) -> tuple[str, ...]:
    return tuple(re.findall(r"sm_(\d+)", log.values.get("targets", "")))


def needed_cuda(log: MatchedLog) -> str:
    toolkits = nvidia.ptxas_range(log.capability) if log.capability else None
    return f"CUDA {toolkits[0]} or later" if toolkits else "a newer CUDA"


def too_new(log: MatchedLog) -> Diagnosis:
    summary = f"{_gpu(log.capability)} is newer than any that this build has code for."
    cuda = needed_cuda(log)
    advice = f"Install a build made for {cuda}. Upgrading the toolkit alone does not help."
    return Diagnosis("gpu-too-new", summary, Fix(advice), stack=log.stack(targets=_targets(log)))


def _outside_targets(log: MatchedLog) -> Diagnosis:
    capability = log.capability
    listed = re.findall(r"\d+", log.values.get("targets", ""))
    targets = [f"{sm[:-1]}.{sm[-1]}" for sm in listed] or [_OLDEST_STILL_CURRENT]
    if capability is None:
        return Diagnosis(
            "gpu-too-new",
            "The build has no code for this GPU. The log does not name the GPU, so it may be too "
            "new for the build or too old.",
            Fix(
                "Compare the GPU with the build's targets. An extension that was compiled on "
                "another machine needs compiling again.",
                ("gpufleet check",),
            ),
        )
    dropped = all(is_older(capability, target) for target in targets) and not predates_gpu(log)
    return too_old(log) if dropped else too_new(log)


def _no_kernel_image(log: MatchedLog) -> Diagnosis:
    if log.context.framework == "jax" and log.capability is None:
        # XLA compiles for whichever GPU it finds, so the driver is the likelier cause.
        return replace(driver.too_old(log), status="unknown")
    return _outside_targets(log)


def _ptx_jit(log: MatchedLog) -> Diagnosis:
    return Diagnosis(
        "ptx-jit",
        f"{_gpu(log.capability)} has no ready code in this build, so the driver compiles it "
        "first, which can take many minutes.",
        Fix(
            "Let the driver keep what it compiled, or install a newer build.",
            (set_variable(log, "CUDA_CACHE_MAXSIZE", "4294967296"),),
        ),
        "degraded",
    )


def predates_gpu(log: MatchedLog) -> bool:
    """Return True if the loaded CUDA major predates the GPU, so its cuBLAS and cuDNN fail."""
    capability, cuda = log.context.capability, log.context.cuda
    toolkits = nvidia.ptxas_range(capability) if capability else None
    return bool(toolkits and cuda and is_older(cuda, toolkits[0].partition(".")[0]))


def _old_cuda_loaded(log: MatchedLog) -> Diagnosis | None:
    """Diagnose PTX compilation, which older TensorFlow releases do without logging it."""
    return _ptx_jit(log) if predates_gpu(log) else None


SIGNATURES = [
    Signature(
        too_old,
        "The minimum required Cuda capability is {floor}",
        "PyTorch no longer supports this GPU because it is too old",
        "minimum cuda capability <supported by this library|that we support> is {floor}",
        "lower than the minimum supported compute capability {floor}",
        "is not compatible with devices with SM < {floor}",
        "requires compute capability ... but is of",
        "CUDNN_STATUS_ARCH_MISMATCH",
        "CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH",
        "requires .target sm_ ... or higher",
        "CUBLAS_STATUS_ARCH_MISMATCH",
        "is not supported for the current GPU. Minimum capability:",
        "Your device is too old. We require compute capability",
        "does not have CUDA compute capability {floor}",
        "only supported on GPUs with compute capability <of at least |>{floor}",
    ),
    Signature(
        _outside_targets,
        "CUDA capability sm_{sm} is not compatible with the current PyTorch",
        "The current PyTorch install supports CUDA capabilities {targets}",
        "which is of compute capability (CC) {capability}",
        "Minimum and Maximum cuda capability supported by this version of PyTorch",
        "does not include kernels for this GPU",
        "Target GPU SM {sm} is not supported by this TensorRT release",
    ),
    Signature(
        too_new,
        "which requires CUDA_VERSION >= ... but your PyTorch was compiled",
        "nvrtc: error: invalid value for --gpu-architecture",
        "Unknown CUDA arch ({capability}",
        "PTX version ... does not support target 'sm_{sm}",
        "sm_{sm}<a|>' is not a recognized processor for this target",
        "is not yet supported in this version of the container",
    ),
    Signature(
        _no_kernel_image,
        "no kernel image is available for execution",
        fatal=True,
        explained_by=("gpu-too-old", "gpu-too-new", "driver-too-old"),
    ),
    Signature(
        _outside_targets,
        "CUDA_ERROR_NO_BINARY_FOR_GPU",
        "cudaErrorNoKernelImageForDevice",
        "cudaErrorInvalidDeviceFunction",
        "invalid device function",
        "CUDA_ERROR_INVALID_PTX",
        "Failed to load in-memory CUBIN (compiled for a different GPU?)",
        "cuLaunchKernel( ... failed with 'CUDA_ERROR_INVALID_HANDLE",
        "a PTX JIT compilation failed",
        fatal=True,
        explained_by=("gpu-too-old", "gpu-too-new", "driver-too-old"),
    ),
]

PTX_JIT = [
    Signature(
        _ptx_jit,
        "not built with CUDA kernel binaries compatible with compute capability {capability}",
        "CUDA kernels will be jit-compiled from PTX",
        explained_by=("gpu-too-new", "gpu-too-old"),
    ),
    Signature(
        _old_cuda_loaded,
        "Successfully opened dynamic library {library}",
        explained_by=("gpu-too-new",),
    ),
]
