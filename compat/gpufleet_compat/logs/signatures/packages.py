"""Packages that do not fit each other."""

from gpufleet_compat.logs.signature import Diagnosis, MatchedLog, Signature
from gpufleet_compat.model.findings import Fix
from gpufleet_compat.model.versions import release_tuple


def _conflict(summary: str, advice: str, *commands: str) -> Diagnosis:
    return Diagnosis("package-conflict", summary, Fix(advice, commands))


def _jaxlib(log: MatchedLog) -> Diagnosis:
    summary = "The versions of jax, jaxlib and the CUDA plugin do not fit each other."
    if jaxlib := log.values.get("jaxlib"):
        advice = (
            f"Install the jax and the plugin that go with jaxlib {jaxlib}, or upgrade them all."
        )
        return _conflict(summary, advice, f'pip install "jax=={jaxlib}"')
    return _conflict(summary, "Upgrade them together.", 'pip install --upgrade "jax[cuda12]"')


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
        _conflict(
            "A companion package or an extension was built for another PyTorch.",
            "Install torch and its companions in one command, from one index, and compile any "
            "extension again.",
        ),
        "were compiled with different CUDA <major |>versions",
        "operator torchvision::nms does not exist",
        "partially initialized module 'torchvision' has no attribute 'extension",
        "Couldn't load custom C++ ops. This can happen if your PyTorch and torchvision",
        "Could not run 'torchvision::nms' with arguments from the 'CUDA' backend",
        "undefined symbol: _Z<N|NK|TIN|TVN><2at|3c10|5torch|6caffe2>",
        "mismatches the version that was used to compile PyTorch",
        "xFormers can't load C++/CUDA extensions",
        "libtorch_cuda_<cu|cpp>.so: cannot open shared object file",
        fatal=True,
    ),
    Signature(
        _conflict(
            "NVIDIA libraries of different releases were loaded together.",
            "Take other copies of CUDA off LD_LIBRARY_PATH, and reinstall the framework so that "
            "its nvidia-* packages match.",
            "pip check",
        ),
        "undefined symbol: <__nvJitLink|nccl|cublas|cupti|cuda>",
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
        "Keras 3, but this is not yet supported in Transformers",
        "cannot import name ... from 'tensorflow.<python|compat>",
        "module 'tensorflow.<python|compat.v2.__internal__>...has no attribute",
        "This version of TensorFlow Probability requires TensorFlow",
        fatal=True,
    ),
    Signature(
        _conflict(
            "The system's C or C++ library is older than the build needs.",
            "Install an older build, or one from conda-forge, which brings its own C++ library.",
        ),
        "version '<GLIBC|GLIBCXX|CXXABI>_{needed}' not found (required by",
    ),
    Signature(
        _conflict(
            "Microsoft's C++ run-time library is missing.",
            "Install the Visual C++ Redistributable (x64).",
        ),
        "Could not find <the DLL(s) |>'msvcp140",
        "Microsoft Visual C++ Redistributable is not installed",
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
        "HDF5 library version mismatched error",
        explained_by=("package-conflict",),
    ),
]
