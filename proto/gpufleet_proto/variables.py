"""The only variables whose values ever leave a workstation."""

import ntpath
import re
from collections.abc import Mapping
from typing import Final

from gpufleet_proto import paths

SEARCH_PATHS: Final = ("LD_LIBRARY_PATH", "PATH", "PYTHONPATH")
ALLOWED: Final[tuple[str, ...]] = (
    *SEARCH_PATHS,
    "BNB_CUDA_VERSION",
    "CC",
    "CUDA_HOME",
    "CUDA_PATH",
    "CUDA_VISIBLE_DEVICES",
    "CXX",
    "DS_SKIP_CUDA_CHECK",
    "EBPYTHONPREFIXES",
    "JAX_PLATFORMS",
    "JAX_SKIP_CUDA_CONSTRAINTS_CHECK",
    "LD_PRELOAD",
    "PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION",
    "PYTHONNOUSERSITE",
    "PYTHONUSERBASE",
    "PYTORCH_SKIP_CUDNN_COMPATIBILITY_CHECK",
    "TF_USE_LEGACY_KERAS",
    "XLA_FLAGS",
)
# Stands for the part of a value that is unknown without running a script.
UNKNOWABLE: Final = "\ufffd"
# How long the variables of a job count after it was last seen running.
JOB_LIFETIME_DAYS: Final = 14

_TOOLKIT_VARIABLE = re.compile(r"CUDA_PATH_V\d{1,2}_\d{1,2}")
_XLA_DATA_FOLDER = re.compile(r"""(?<!\S)--xla_gpu_cuda_data_dir=("[^"]*"|'[^']*'|\S*)""")


def is_allowed(name: str) -> bool:
    """Return True if a variable may be reported, including Windows' CUDA_PATH_V11_2 and such."""
    return name in ALLOWED or _TOOLKIT_VARIABLE.fullmatch(name) is not None


def entries_in(search_path: str, os: str = "linux") -> list[str]:
    """Return a search path's entries as they are written. `os` is "linux" or "windows"."""
    return search_path.split(";" if os == "windows" else ":")


def folders_in(search_path: str, os: str = "linux") -> list[str]:
    """Return the entries that name a fixed folder, whatever the working directory is."""
    entries = [entry for entry in entries_in(search_path, os) if UNKNOWABLE not in entry]
    if os == "windows":
        bare = (entry.replace('"', "").strip() for entry in entries)
        return [ntpath.normpath(entry) for entry in bare if paths.is_windows(entry)]
    return [entry for entry in entries if entry.startswith("/")]


def program_paths(name: str, variables: Mapping[str, str]) -> list[str]:
    """Return the files that a Linux shell tries for a command, in order."""
    if "/" in name:
        return folders_in(name)
    folders = folders_in(variables.get("PATH", "/usr/local/bin:/usr/bin:/bin"))
    return [f"{folder.rstrip('/')}/{name}" for folder in folders]


def toolkit_named(variables: Mapping[str, str]) -> str:
    """Return the toolkit that build scripts are told to use, or ""."""
    return (variables.get("CUDA_HOME") or variables.get("CUDA_PATH", "")).rstrip("/")


def preloads_in(ld_preload: str) -> list[str]:
    """Return the entries of LD_PRELOAD, which glibc splits at spaces and colons."""
    return [entry for entry in re.split("[ :]", ld_preload) if entry]


def xla_data_folder(xla_flags: str) -> str | None:
    """Return --xla_gpu_cuda_data_dir's value, which may be quoted and hold spaces."""
    values = _XLA_DATA_FOLDER.findall(xla_flags)
    return values[-1].strip("'\"").rstrip("/") if values else None
