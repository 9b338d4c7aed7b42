"""The system's own libraries: glibc, the C++ run-time library and others."""

import re

from gpufleet_compat.logs.signature import Diagnosis, MatchedLog, Signature, fault

_CONDA = re.compile(
    r"(?:conda|mamba|forge|/envs/|\.pixi)[^:]{0,200}libstdc\+\+[^:]*:version[^:]*\Z"
)


def _old_libstdcxx(log: MatchedLog) -> Diagnosis:
    if any(_CONDA.search(match.lead[-400:]) for match in log.matches):
        return fault(
            "system-library",
            "conda's libstdc++ is older than that of the compiler that built this module.",
            "Upgrade it in that conda environment.",
            "conda install -c conda-forge libstdcxx-ng",
        )
    return fault(
        "system-library",
        "The libstdc++ that was loaded is older than the build needs.",
        "Put a newer one first on LD_LIBRARY_PATH, such as conda-forge's libstdcxx-ng or that of a "
        "newer GCC. Or build the package on this machine.",
    )


def _old_glibc(log: MatchedLog) -> Diagnosis:
    return fault(
        "system-library",
        f"The build needs glibc {log.values['needed']}, and the system's is older.",
        "Install an older release of the package, build it on this machine, or use a container. "
        "glibc itself is upgraded only with the whole system.",
    )


SIGNATURES = [
    Signature(_old_glibc, "version 'GLIBC_{needed}' not found (required by"),
    Signature(_old_libstdcxx, "version '<GLIBCXX|CXXABI>_{needed}' not found (required by"),
    Signature(
        fault(
            "system-library",
            "A library of the system is not installed, as is common in slim images.",
            "Install the system's package that holds it. For OpenCV's libGL and libglib, "
            "opencv-python-headless needs neither.",
        ),
        "<ImportError|OSError|shared libraries>: "
        "lib<GL|glib-2|gthread-2|gomp|aio|numa|ibverbs|mpi|ssl|crypto|ffi|X|SM|sndfile>"
        "...: cannot open shared object file",
        fatal=True,
    ),
    Signature(
        fault(
            "system-library",
            "Microsoft's C++ run-time library is missing.",
            "Install the Visual C++ Redistributable (x64).",
        ),
        "Could not find <the DLL(s) |>'msvcp140",
        "Microsoft Visual C++ Redistributable is not installed",
        fatal=True,
    ),
]
