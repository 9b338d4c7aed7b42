"""CUDA and cuDNN libraries that the loader did not find."""

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.logs.context import cuda_releases
from gpufleet_compat.logs.signature import Diagnosis, MatchedLog, Signature, fault, not_stack
from gpufleet_compat.model.findings import Fix
from gpufleet_compat.model.versions import is_older, release_tuple

# TensorFlow tries these and goes on without them.
_OPTIONAL = ("nvinfer", "cupti", "nvrtc", "nccl")
_NOT_FOUND = (
    "Could not load dynamic library '{library}",
    "Could not dlopen library '{library}",
    "Couldn't open CUDA library {library}",
    "{soname}: cannot open shared object file",
)
_NOT_FOUND_AND_NEEDED = (
    "<ImportError|OSError|RuntimeError|. Error>: {library}: cannot open shared object file",
    "error while loading shared libraries: {library}",
    "Could not <find|find module|load|locate> '{library}",
    "Could not load library {library}",
    "Library {library} is not found or cannot be loaded",
    "Unable to load any of {{library}",
    "{soname}<.*[0-9]|.*|> not found in the system path",
    "<cannot proceed|start> because {library} <was not found|is missing>",
    "CuPy failed to load {library}",
    "which depends on '{library}' which is missing.",
    "nvrtc: error: failed to open {library}",
    "WinError 126] ... \\torch\\lib\\{library}",
)


def _names(log: MatchedLog) -> list[str]:
    """Return the libraries' names, restoring the capitals that matching removes."""
    lower = log.every("library")
    return [name.replace("cublaslt", "cublasLt").replace("jitlink", "JitLink") for name in lower]


def _path_advice(log: MatchedLog) -> str:
    variable = "PATH" if log.context.os == "windows" else "LD_LIBRARY_PATH"
    return f"If a copy is installed already, add its folder to {variable}."


def _from_pip(log: MatchedLog) -> tuple[str, ...]:
    """Return the command that installs the framework's CUDA 12 extra, which is Linux only."""
    extras = {"tensorflow": "tensorflow[and-cuda]", "jax": "jax[cuda12]"}
    extra = extras.get(log.context.framework or "")
    return (f'pip install "{extra}"',) if extra and log.context.os == "linux" else ()


def _for_addon(needed: str, log: MatchedLog) -> Fix:
    return Fix(
        f"This build of {log.addon} needs that file from {needed}. {_path_advice(log)} If the "
        f"machine or the framework has another major version, upgrade or change {log.addon} to a "
        "build for that one."
    )


def _install_cuda(releases: list[str], log: MatchedLog) -> Fix:
    if log.addon:
        return _for_addon(
            f"CUDA {release_tuple(releases[0])[0]}" if releases else "the toolkit", log
        )
    if log.context.framework == "torch":
        advice = "Reinstall PyTorch with its dependencies, which hold the CUDA that it needs."
        return Fix(f"{advice} An extension must be built for that same CUDA.")
    if not releases:
        return Fix(f"Install the CUDA release that ships this file. {_path_advice(log)}")
    first, last = releases[0], releases[-1]
    span = first if first == last else f"{first} to {last}"
    advice = f"Install CUDA {span}; other releases name their files differently. "
    major = release_tuple(first)[0]
    commands: tuple[str, ...] = ()
    if major == release_tuple(last)[0] == 12:
        commands = _from_pip(log)
    elif major == release_tuple(last)[0] < 12:
        channel = "" if is_older(first, "9.2") else "-c conda-forge "
        # The last CUDA 11 serves every CUDA 11 build. Before that, builds need their own minor.
        commands = (f"conda install {channel}cudatoolkit={last if major == 11 else first}",)
    return Fix(advice + _path_advice(log), commands)


def _cuda(names: list[str], log: MatchedLog) -> Diagnosis | None:
    names = [name for name in names if "cudnn" not in name]
    if not names:
        return None
    summary = f"The loader cannot find {', '.join(names)}."
    return Diagnosis("cuda-missing", summary, _install_cuda(cuda_releases(names), log))


def _needed_cuda(log: MatchedLog) -> Diagnosis | None:
    return _cuda(_names(log), log)


def _tried_cuda(log: MatchedLog) -> Diagnosis | None:
    return _cuda([name for name in _names(log) if not _optional(name, log)], log)


def _optional(name: str, log: MatchedLog) -> bool:
    # NCCL looks for its plugins, such as libnccl-net.so, in any program.
    return "nccl-" in name or (not log.addon and any(stem in name for stem in _OPTIONAL))


def _cudnn(log: MatchedLog) -> Diagnosis | None:
    names = [name for name in _names(log) if "cudnn" in name]
    if not names:
        return None
    summary = f"The loader cannot find {', '.join(names)}."
    if log.context.framework == "torch" and not log.addon:
        advice = "Reinstall PyTorch with its dependencies, which hold the cuDNN that it needs."
        return Diagnosis("cudnn-missing", summary, Fix(f"{advice} {_path_advice(log)}"))
    major = release_tuple(names[0].rpartition("64_")[2].rpartition(".so.")[2])[:1]
    release = f"cuDNN {major[0]}" if major else "cuDNN"
    if log.addon:
        return Diagnosis("cudnn-missing", summary, _for_addon(release, log))
    commands = tuple(f"conda install -c conda-forge cudnn={m}" for m in major if 7 <= m <= 9)
    advice = f"Install {release}, which is not a part of CUDA; no other major version will do."
    return Diagnosis("cudnn-missing", summary, Fix(f"{advice} {_path_advice(log)}", commands))


def _extras(log: MatchedLog) -> Diagnosis | None:
    names = dict.fromkeys(nvidia.library_of(name) for name in _names(log) if _optional(name, log))
    if not names:
        return None
    return not_stack(
        f"Optional libraries are absent: {', '.join(names)}. The GPU works without them.",
        "Nothing needs doing, unless you use TensorRT, the profiler or NCCL.",
    )


def unnamed(log: MatchedLog) -> Diagnosis:
    return Diagnosis(
        "cuda-missing",
        "A CUDA or cuDNN library could not be loaded. The log does not say which.",
        Fix(
            "Find out which one, and whether a copy lies where the loader does not look.",
            ("gpufleet check",),
        ),
    )


_HIDDEN_FROM_JAX = fault(
    "cuda-missing",
    "JAX cannot load one of CUDA's libraries. Most often pip's copy is there, and another CUDA on "
    "LD_LIBRARY_PATH hides a library that it needs.",
    "Run without LD_LIBRARY_PATH. If that does not help, install the libraries with JAX's CUDA "
    "extra, such as jax[cuda12].",
    "unset LD_LIBRARY_PATH",
)


def _outdated(log: MatchedLog) -> Diagnosis:
    return Diagnosis(
        "cuda-missing",
        "A CUDA library was loaded that is older than the one that this build needs.",
        Fix(
            "Take other copies of CUDA off LD_LIBRARY_PATH, so that the environment's own are "
            "used, or install the release that the build was made for.",
            _from_pip(log),
        ),
    )


SIGNATURES = [
    Signature(
        Diagnosis(
            "cudnn-missing",
            "cuDNN needs zlibwapi.dll, which is not on PATH.",
            Fix("Put a 64-bit zlibwapi.dll beside the cuDNN DLLs."),
        ),
        "Could not locate zlibwapi.dll",
        "Could not load library zlibwapi.dll",
        fatal=True,
    ),
    Signature(_needed_cuda, *_NOT_FOUND_AND_NEEDED, fatal=True),
    Signature(_tried_cuda, *_NOT_FOUND, hides_gpu=True),
    Signature(
        _cudnn,
        *_NOT_FOUND_AND_NEEDED,
        fatal=True,
        explained_by=("cudnn-mismatch", "cuda-missing", "driver-missing"),
    ),
    Signature(_cudnn, *_NOT_FOUND, hides_gpu=True),
    Signature(
        Diagnosis(
            "cudnn-missing",
            "cuDNN, or one of its parts, could not be loaded.",
            Fix("Install the whole of cuDNN where the loader looks.", ("gpufleet check",)),
        ),
        "Unable to load cuDNN",
        "cuDNN could not be found or could not be loaded",
        "cudnnGetErrorString symbol not found",
        "CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED",
        "CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE",
        "Cannot load symbol cudnn",
        "could not find cudnn ... in cudnn DSO",
        "cuDNN<|/MIOpen> library not found. Check your",
        explained_by=("cudnn-mismatch",),
    ),
    Signature(
        _outdated,
        "Outdated <CUDA|cuBLAS|cuFFT|cuSOLVER|cuSPARSE|cuPTI> installation found",
        "Found <CUDA|cuBLAS|cuFFT|cuSOLVER|cuSPARSE|cuPTI> version ... but JAX was built against",
        "nvrtc: error: failed to load builtins",
    ),
    Signature(
        _HIDDEN_FROM_JAX,
        "Unable to load <CUDA|cuBLAS|cuFFT|cuSOLVER|cuSPARSE|cuPTI>.",
        explained_by=("driver-missing", "driver-mismatch"),
    ),
    Signature(_extras, *_NOT_FOUND),
]
