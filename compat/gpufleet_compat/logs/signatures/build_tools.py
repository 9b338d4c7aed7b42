"""The compilers and headers with which a package builds its own code."""

from gpufleet_compat.logs.signature import Diagnosis, MatchedLog, Signature, fault
from gpufleet_compat.model.findings import Fix


def _tools(summary: str, advice: str, *commands: str) -> Diagnosis:
    return fault("build-tools", summary, advice, *commands)


def _other_toolkit(log: MatchedLog) -> Diagnosis:
    found, built = (
        f" {log.values[name]}" if name in log.values else "" for name in ("found", "built")
    )
    return _tools(
        f"The CUDA toolkit{found} does not match PyTorch's CUDA{built}, so nothing is compiled.",
        f"Set CUDA_HOME to a toolkit of PyTorch's CUDA{built}, or install a PyTorch for the "
        f"toolkit's CUDA{found}.",
    )


SIGNATURES = [
    Signature(
        _other_toolkit,
        "Installed CUDA version {found} does not match the version torch was compiled with {built}",
        "The detected CUDA version ({found}) mismatches the version that was used to compile "
        "PyTorch ({built})",
        "mismatches the version that was used to compile PyTorch",
        "being compiled with a version of Cuda that does not match",
        fatal=True,
    ),
    Signature(
        _tools(
            "A package compiles code, and finds no C or C++ compiler.",
            "Install one, in a container into its image, or set CC and CXX to one. On Debian and "
            "Ubuntu that is build-essential; on Windows, Microsoft's C++ Build Tools.",
        ),
        "Failed to find C compiler",
        "No working C++ compiler found",
        "Compiler: cl is not found",
        "Cannot find compiler 'cl.exe' in PATH",
        "Microsoft Visual C++ 14.0 <or greater |>is required",
        "Command '['<which|where>', '<c++|cl>']' returned non-zero",
        "No such file or directory: '<gcc|g++|c++>'",
        "command '<gcc|g++|x86_64-linux-gnu-gcc>' failed: No such file",
        "cc1plus': execvp: No such file or directory",
        fatal=True,
    ),
    Signature(
        _tools(
            "A package compiles code, and Python's headers are not installed.",
            "Install them for this Python: python3-dev on Debian and Ubuntu, else python3-devel.",
        ),
        "Python.h: No such file or directory",
        fatal=True,
    ),
    Signature(
        _tools(
            "A package compiles code with ninja, which is not on PATH.",
            "Install it, and activate the environment.",
            "python -m pip install ninja",
        ),
        "Ninja is required to load C++ extensions",
        "No such file or directory: 'ninja'",
        fatal=True,
    ),
    Signature(
        _tools(
            "An extension needs nvcc and CUDA's headers, and no whole toolkit was found.",
            "Install the toolkit of the framework's CUDA release, and set CUDA_HOME to it. In a "
            "container, use a `devel` image.",
        ),
        "CUDA_HOME environment variable is not set",
        "CUDA_HOME does not exist, unable to compile",
        "CUDA was not found on the system, please set the CUDA_HOME",
        "nvcc not found at '",
        "libNVVM cannot be found",
        "Could not find nvcc and default cuda_home",
        "No such file or directory: '<|...bin/>nvcc",
        "bin/nvcc: <not found|No such file or directory>",
        "fatal error: <cuda|cuda_runtime|cuda_runtime_api|cusparse|cublas_v2>.h: No such file",
        "cannot open source file '<cuda_fp16|vector_types>.h",
        fatal=True,
    ),
    Signature(
        _tools(
            "The C++ compiler's version does not suit nvcc or the framework.",
            "Install a version of GCC that the message accepts, and set CC and CXX to it.",
        ),
        "unsupported <GNU|Microsoft Visual Studio> version!",
        "is greater than the maximum required version by CUDA",
        "trying to build PyTorch with a too old version of GCC",
        "unrecognized command<-| >line option '-std=<c|gnu>++17",
        fatal=True,
    ),
    Signature(
        _tools(
            "The linker does not find one of CUDA's libraries.",
            "Add the folder that holds it to LIBRARY_PATH. For -lcuda that is the toolkit's "
            "lib64/stubs, which must stay off LD_LIBRARY_PATH.",
        ),
        "ld: cannot find -l<cuda|curand|cublas>",
        fatal=True,
    ),
    Signature(
        Diagnosis(
            "build-tools",
            "A package failed to compile its code.",
            Fix("The compiler's own message, further up in the log, says why."),
            "unknown",
        ),
        "RuntimeError: Error <building extension|compiling objects for extension>",
        "Command '['ninja', '-v']' returned non-zero",
        "CalledProcessError: Command '['<|...bin/><gcc|cc|g++>',",
        "CppCompileError: C++ compile error",
        fatal=True,
        explained_by=("build-tools", "cuda-compiler", "gpu-too-new", "gpu-too-old"),
    ),
]
