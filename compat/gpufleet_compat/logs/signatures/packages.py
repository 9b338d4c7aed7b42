"""Packages that do not fit each other."""

from dataclasses import replace

from gpufleet_compat.logs.signature import Diagnosis, MatchedLog, Signature, fault, set_variable
from gpufleet_compat.model.versions import minor_of, release_tuple

# Add-ons whose source is on PyPI, and the variables that make them compile it.
_BUILT_BY_PIP = {
    "flash-attn": ["FLASH_ATTENTION_FORCE_BUILD"],
    "mamba-ssm": ["MAMBA_FORCE_BUILD"],
    "causal-conv1d": ["CAUSAL_CONV1D_FORCE_BUILD"],
    "torch-scatter": [],
    "torch-sparse": [],
    "torch-cluster": [],
}


def _conflict(summary: str, advice: str, *commands: str) -> Diagnosis:
    return fault("package-conflict", summary, advice, *commands)


def _jaxlib(log: MatchedLog) -> Diagnosis:
    summary = "The versions of jax, jaxlib and the CUDA plugin do not fit each other."
    diagnosis = _conflict(summary, "Upgrade them together.", 'pip install --upgrade "jax[cuda12]"')
    named = tuple(f"{name}=={version}" for name, version in log.values.items())
    return replace(diagnosis, stack=log.stack(packages=named)) if len(named) == 2 else diagnosis


def _other_torch(log: MatchedLog) -> Diagnosis:
    name = log.addon
    summary = f"{name or 'A companion package or an extension'} was built for another PyTorch."
    if name in ("torchvision", "torchaudio", "torchtext", "torchcodec"):
        advice = f"Uninstall torch and {name}, then install both in one command, from one index."
    elif name == "vllm":
        advice = "Install vllm into a fresh environment, and let it choose its own PyTorch."
    else:
        advice = (
            "Install a release or a wheel of it for this PyTorch, its CUDA and its C++ ABI, which "
            "may be an older one. Or build it from source against this PyTorch."
        )
    if name in _BUILT_BY_PIP:
        options = "--force-reinstall --no-deps --no-build-isolation --no-cache-dir"
        # Without the variable, its setup.py downloads the same wheel again.
        force = [set_variable(log, variable, "TRUE") for variable in _BUILT_BY_PIP[name]]
        command = f"python -m pip install {options} --no-binary {name} {name}"
        return _conflict(summary, advice, *force, command)
    return _conflict(summary, advice)


def _old_nccl(log: MatchedLog) -> Diagnosis:
    commands = (
        "python -m pip uninstall -y nvidia-nccl-cu11 nvidia-nccl-cu12 nvidia-nccl-cu13",
        # This keeps the installed release, and fetches what it lacks.
        "python -m pip install torch",
    )
    return _conflict(
        "An older NCCL was loaded than the one that the framework was built with.",
        "Most often two of pip's NCCL packages, such as nvidia-nccl-cu12 and nvidia-nccl-cu13, "
        "have written the same file. Uninstall both, then install only the one that the framework "
        "requires. Otherwise, take another NCCL off LD_LIBRARY_PATH.",
        *(commands if log.context.framework == "torch" else ()),
    )


def _needs_keras_2(log: MatchedLog) -> Diagnosis:
    release = log.context.release if log.context.framework == "tensorflow" else None
    return _conflict(
        "A package needs Keras 2, and TensorFlow from 2.16 on brings Keras 3.",
        "Add tf-keras, which is Keras 2. Pin it to TensorFlow's minor version, or pip may upgrade "
        "TensorFlow too.",
        f'python -m pip install "tf-keras=={minor_of(release)}.*"'
        if release
        else "python -m pip install tf-keras",
    )


def _old_protobuf(log: MatchedLog) -> Diagnosis:
    summary = "protobuf does not fit a package that uses it."
    if needed := log.values.get("needed"):
        command = f'pip install "protobuf>={needed},<{release_tuple(needed)[0] + 1}"'
        return _conflict(summary, "Upgrade protobuf.", command)
    return _conflict(summary, "Install the protobuf that the framework asks for.", "pip check")


SIGNATURES = [
    Signature(
        _conflict(
            "protobuf is too new for the generated code in another package.",
            "Go back to protobuf 3.20, or upgrade the package that the traceback ends in.",
            'pip install "protobuf<3.21"',
        ),
        "Descriptors cannot <not |>be created directly",
        "your generated code is out of date and must be regenerated",
        fatal=True,
    ),
    Signature(
        _old_protobuf,
        "Protobuf Gencode/Runtime ... gencode {needed}",
        "cannot import name '<builder|runtime_version>' from 'google.protobuf",
        "unexpected keyword argument 'serialized_options",
        "has no attribute '_internal_create_key",
        "Invalid file descriptor data passed to EncodedDescriptorDatabase",
        "This program requires version ... of the Protocol Buffer runtime library",
        "MessageFactory' object has no attribute 'GetPrototype",
        fatal=True,
    ),
    Signature(
        _conflict(
            "A package that was built for NumPy 1 met NumPy 2.",
            "Go back to NumPy 1, or upgrade the package that the traceback ends in.",
            'pip install "numpy<2"',
        ),
        "compiled using NumPy 1.x cannot be run in",
        "_ARRAY_API not found",
        "was removed in the NumPy 2.0 release",
        "numpy.dtype size changed, may indicate binary incompatibility. Expected 96 from C header",
    ),
    Signature(
        _conflict(
            "A package uses an alias that NumPy 1.24 removed.",
            "Go back to NumPy 1.23, or upgrade the package that the traceback ends in.",
            'pip install "numpy<1.24"',
        ),
        "module 'numpy' has no attribute '<object|bool|int|float|typeDict>'",
        fatal=True,
    ),
    Signature(
        _conflict(
            "A package was built for another NumPy than the one installed.",
            "Install the NumPy that the framework asks for.",
            "pip check",
        ),
        "module compiled against <API|ABI> version",
        "numpy.<_|>core.<multiarray|umath|_multiarray_umath> failed to import",
        "ValueError: numpy. ... size changed, may indicate binary incompatibility",
        "RuntimeError: Numpy is not available",
        "Unable to convert function return value to a Python type! The signature was () -> handle",
        "Cannot convert a symbolic Tensor (...strided_slice:0) to a numpy array",
        explained_by=("package-conflict",),
    ),
    Signature(
        _jaxlib,
        "jaxlib version {jaxlib} is newer than and incompatible with jax",
        "jaxlib version {jaxlib} is newer than and incompatible with jax version {jax}",
        "but this version of jax requires version",
        "not compatible with the installed jaxlib version",
        "This version of jax requires jaxlib version",
        "JAX requires ml_dtypes version",
        "jax requires jaxlib to be installed",
        "AttributeError: module '<jaxlib|jax._src|ml_dtypes>...has no attribute",
        "cannot import name ... from '<jaxlib|jax._src|ml_dtypes>",
        "Mismatched PJRT plugin PJRT API version",
        "Unexpected PJRT_ ... The plugin is likely built with",
    ),
    Signature(
        _other_torch,
        "were compiled with different CUDA <major |>versions",
        "operator torchvision::nms does not exist",
        "partially initialized module 'torchvision' has no attribute 'extension",
        "Couldn't load custom C++ ops. This can happen if your PyTorch and torchvision",
        "Could not run 'torchvision::nms' with arguments from the 'CUDA' backend",
        "undefined symbol: _Z<N|NK|TIN|TVN><2at|3c10|5torch|6caffe2>",
        "_OpNamespace' '_C' object has no attribute",
        "libtorch_cuda_<cu|cpp>.so: cannot open shared object file",
        fatal=True,
    ),
    Signature(
        _old_nccl,
        "undefined symbol: nccl",
        fatal=True,
    ),
    Signature(
        _conflict(
            "NVIDIA libraries of different releases were loaded together.",
            "Take other copies of CUDA off LD_LIBRARY_PATH, and reinstall the framework so that "
            "its nvidia-* packages match.",
            "pip check",
        ),
        "undefined symbol: <__nvJitLink|nvshmem|cublas|cupti|cuda>",
        "version lib<cublas|cusparse|cusolver|cufft|nvJitLink|cudart> ... not defined in file",
        fatal=True,
    ),
    Signature(
        _conflict(
            "Two packages each brought a copy of the OpenMP run-time library.",
            "Install NumPy and the framework from one source, both with pip or both with conda.",
        ),
        "OMP: Error #15: Initializing",
        fatal=True,
    ),
    Signature(
        _conflict(
            "PyTorch does not fit the installed MKL.",
            "Go back to MKL 2024.0.",
            "conda install mkl=2024.0",
        ),
        "undefined symbol: iJIT_NotifyEvent",
        fatal=True,
    ),
    Signature(
        _needs_keras_2,
        "Keras 3, but this is not yet supported in Transformers",
        "Error: No module named 'tf_keras'",
        fatal=True,
    ),
    Signature(
        _conflict(
            "Keras or an add-on is made for another TensorFlow.",
            "Install the release of it that goes with this TensorFlow.",
            "pip check",
        ),
        "undefined symbol: _Z<N|NK|TIN|TVN><10tensorflow|3tsl>",
        "Another metric with the same name already exists",
        "No module named 'tensorflow.python.<keras|tools|platform>",
        "Keras cannot be imported. Check that it is installed",
        "Keras requires TensorFlow {needed} or higher",
        "cannot import name ... from 'tensorflow.<python|compat>",
        "module 'tensorflow.<python|compat.v2.__internal__>...has no attribute",
        "This version of TensorFlow Probability requires TensorFlow",
        fatal=True,
    ),
    Signature(
        _conflict(
            "PyTorch lacks a DLL: in 2.4.0 libomp140.x86_64.dll, else the C++ run-time library.",
            "Replace PyTorch 2.4.0 with a later release. For any other, install the Visual C++ "
            "Redistributable (x64).",
        ),
        "fbgemm.dll' or one of its dependencies",
        fatal=True,
    ),
    Signature(
        _conflict(
            "An installed package asks for another version of one that it needs.",
            "Install the version that it names.",
            "pip check",
        ),
        "<, but you have|, but you'll have> ... which is incompatible",
        "is required for this version of SciPy (detected version",
        "is required for a normal functioning of this module, but found",
        "<pkg_resources.|pkg_resources.Contextual>VersionConflict:",
        "Numba needs NumPy ... or <less|greater>",
        "HDF5 library version mismatched error",
        explained_by=("package-conflict",),
    ),
]
