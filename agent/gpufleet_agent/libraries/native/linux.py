"""Library names and folders on Linux."""

import contextlib
import os
import platform
import re
from collections.abc import Iterator

from gpufleet_agent.libraries import ld_cache
from gpufleet_agent.system import files
from gpufleet_proto.facts_pb2 import Environment, Library
from gpufleet_proto.variables import folders_in

EXTENSION = ".so"
PTXAS = "ptxas"
PIP_FOLDERS = ("lib",)
CONDA_ROOT = ""
UNPACKED_IN = ("",)

_MAX_CACHE_BYTES = 16 << 20
_MAX_LIBC_BYTES = 8 << 20
_GLIBC_BANNER = re.compile(rb"release version (\d+\.\d+)")


def default_folders(root: str) -> list[str]:
    multiarch = f"{platform.machine()}-linux-gnu"
    folders = [f"/usr/lib/{multiarch}", f"/lib/{multiarch}", "/usr/lib64", "/usr/lib", "/lib"]
    return [files.real_path(root + folder) for folder in folders]


def glibc_version() -> str | None:
    with contextlib.suppress(ValueError, OSError):
        if files.current_root():
            return _glibc_version_in_files()
        return (os.confstr("CS_GNU_LIBC_VERSION") or "").partition(" ")[2] or None
    return None


def _glibc_version_in_files() -> str | None:
    for folder in default_folders(""):
        if files.is_file(libc := f"{folder}/libc.so.6"):
            stated = _GLIBC_BANNER.search(files.read_start(libc, _MAX_LIBC_BYTES))
            return stated[1].decode() if stated else None
    return None


def cache_entries(root: str) -> list[tuple[str, str]]:
    """Return the (name, path) pairs in ld.so.cache. Raises OSError."""
    with files.open_regular(f"{root}/etc/ld.so.cache") as file:
        return ld_cache.cache_entries(file.read(_MAX_CACHE_BYTES))


def watch_cache(root: str) -> None:
    files.record_fingerprint(f"{root}/etc/ld.so.cache")


def always_loaded() -> list[str]:
    """Return the libraries that every Python links."""
    return ["libc.so.6", "libm.so.6"]


def is_part_of_system(_library: Library, _root: str) -> bool:
    """Return False: what the system's libraries need is followed like any other's."""
    return False


def toolkit_parents(root: str) -> list[str]:
    return [root + parent for parent in ("/usr/local", "/opt", "/usr/lib")]


def registered_toolkits(_root: str) -> list[str]:
    return []


def toolkit_folders(toolkit: str) -> list[str]:
    return [files.real_path(f"{toolkit}/{name}") for name in ("lib64", "lib", "extras/CUPTI/lib64")]


def toolkits_named_by(variables: dict[str, str]) -> list[str]:
    return folders_in(variables.get("CUDA_HOME", ""))


def searched_folders(environment: Environment) -> Iterator[str]:
    """Yield the folders that the loader may search, besides those that the binaries name."""
    differences = (outcome.difference for outcome in environment.modules.outcomes)
    for source in (*environment.variable_sources, *differences):
        yield from folders_in(source.variables.get("LD_LIBRARY_PATH", ""))
