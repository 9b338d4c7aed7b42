"""A cuDNN that loads, but is the wrong one."""

from gpufleet_compat.catalogue.nvidia import parse_cudnn_version
from gpufleet_compat.logs.signature import Diagnosis, MatchedLog, Signature
from gpufleet_compat.model.findings import Fix
from gpufleet_compat.model.status import Cause
from gpufleet_compat.model.versions import Numbers, dotted, release_tuple

_REMOVE_COPIES = "Take other copies of cuDNN off LD_LIBRARY_PATH (on Windows, PATH)."


def _release(version: str) -> Numbers:
    parts = release_tuple(version)
    return parts if len(parts) > 1 else parse_cudnn_version(parts[0])


def _compare(loaded: Numbers, built: Numbers, log: MatchedLog, exact: bool) -> Diagnosis:
    major, minor = built[:2]
    wanted = f"{major}.{minor}" + ("" if exact else f" or a later {major}.x")
    summary = f"cuDNN {dotted(loaded)} was loaded, but this build needs {wanted}."
    if log.context.framework == "torch":
        advice, stack = f"PyTorch brings its own cuDNN. {_REMOVE_COPIES}", None
    else:
        advice = f"Install cuDNN {wanted}, for the same CUDA. {_REMOVE_COPIES}"
        stack = log.stack(loaded_cudnn=dotted(loaded), built_for_cudnn=f"{major}.{minor}")
    cause: Cause = "cudnn-too-old" if loaded[:2] < built[:2] else "cudnn-mismatch"
    return Diagnosis(cause, summary, Fix(advice), stack=stack)


def _wrong_version(log: MatchedLog) -> Diagnosis:
    loaded, built = log.values["loaded"], log.values["built"]
    # Builds that print one number, up to TensorFlow 1.7, want that very minor.
    exact = "." not in built and release_tuple(built)[0] < 8000 and log.context.framework != "torch"
    return _compare(_release(loaded), _release(built), log, exact)


def _torch_version(log: MatchedLog) -> Diagnosis:
    values = log.values
    loaded = release_tuple(f"{values['loadedmajor']}.{values['loadedminor']}")
    built = release_tuple(f"{values['builtmajor']}.{values['builtminor']}")
    return _compare(loaded, built, log, exact=False)


SIGNATURES = [
    Signature(
        _wrong_version,
        "Loaded runtime CuDNN library: {loaded} ... source was compiled with<:|> {built}",
        "Loaded cudnn library: {loaded} but source was compiled against {built}",
        "Found cuDNN version {loaded}, but JAX was built against version {built}",
        "PyTorch was compiled against {built} but linked against {loaded}",
        "Outdated cuDNN installation found ... supported: {built} ... version: {loaded}",
    ),
    Signature(
        _torch_version,
        "PyTorch was compiled against ({builtmajor}, {builtminor}, ... "
        "but <found runtime version|linked against> ({loadedmajor}, {loadedminor},",
        fatal=True,
    ),
    Signature(
        Diagnosis(
            "cudnn-mismatch",
            "Parts of two different cuDNN releases were loaded together.",
            Fix(f"Keep one cuDNN: the one that the framework installed. {_REMOVE_COPIES}"),
        ),
        ", version libcudnn_<ops|cnn|adv|graph>",
        "version libcudnn ... not defined in file",
        "libcudnn ... : undefined symbol",
        "CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH",
        "CUDNN_STATUS_VERSION_MISMATCH",
        "CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDART",
        "cuDNN sublibrary version mismatch",
        "cuDNN version <mismatch|incompatibility>: PyTorch was compiled",
        "WinError 127] ... \\torch\\lib\\cudnn",
        "Could not load symbol cudnn ... Error code 127",
        fatal=True,
        explained_by=("cudnn-too-old",),
    ),
]
