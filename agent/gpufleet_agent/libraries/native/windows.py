"""Library names and folders on Windows."""

import sys

assert sys.platform == "win32"

import os
import re
from collections.abc import Iterator

from gpufleet_agent.libraries.dll import is_loadable_name
from gpufleet_agent.system import files, paths
from gpufleet_agent.system.paths import folders_in
from gpufleet_agent.system.windows import registry
from gpufleet_proto.facts_pb2 import Environment, Library

EXTENSION = ".pyd"
PTXAS = "ptxas.exe"
PIP_FOLDERS = ("bin", "bin/x86_64")
CONDA_ROOT = "Library"
UNPACKED_IN = ("", "Downloads", "Desktop", "Documents", "OneDrive/Desktop", "OneDrive/Documents")

_INSTALLED = r"HKLM\SOFTWARE\NVIDIA Corporation\GPU Computing Toolkit\CUDA"
# As in cudnn-9.0-windows10-x64-v7\cuda\bin and CUDNN\v9.8\bin\12.8\x64.
_SUBFOLDER = re.compile(r"bin|lib|x64|cud(?:a|nn).*|v?\d+\.[\dx.]+", re.IGNORECASE)
_MAX_FOLDERS_IN_TOOLKIT = 48


def default_folders(root: str) -> list[str]:
    windows = rf"{root}\Windows" if root else os.environ.get("SYSTEMROOT", r"C:\Windows")
    return [files.join(windows, "System32"), paths.tidy(windows)]


def glibc_version() -> str | None:
    return None


def cache_entries(_root: str) -> list[tuple[str, str]]:
    return []


def watch_cache(_root: str) -> None:
    """Do nothing: Windows has no such cache."""


def always_loaded() -> list[str]:
    return []


def is_part_of_system(library: Library, root: str) -> bool:
    """Return whether it is one of Windows' own DLLs, whose imports are Windows' business."""
    is_there = any(files.is_under(library.path, folder) for folder in default_folders(root))
    return is_there and not is_loadable_name(library.name)


def toolkit_parents(root: str) -> list[str]:
    drive = f"{root or os.environ.get('SYSTEMDRIVE', 'C:')}\\"
    programs = files.join(drive, "Program Files")
    return [drive, rf"{drive}tools", programs, rf"{programs}\NVIDIA"]


def registered_toolkits(root: str) -> list[str]:
    usual = rf"{toolkit_parents(root)[2]}\NVIDIA GPU Computing Toolkit"
    roots = [path for name in ("CUDA", "CUDNN") for path in files.paths_in(rf"{usual}\{name}")]
    for release in registry.subkeys(_INSTALLED):
        roots += folders_in(registry.values(rf"{_INSTALLED}\{release}").get("INSTALLDIR", ""))
    return roots + toolkits_named_by(registry.values(registry.MACHINE_VARIABLES))


def toolkit_folders(toolkit: str) -> list[str]:
    """Return the folders that may hold DLLs. Archives are often unzipped in the wrong one."""
    folders = [paths.tidy(toolkit)]
    for folder in folders:
        below = (p for p in files.paths_in(folder) if _SUBFOLDER.fullmatch(os.path.basename(p)))
        folders += filter(files.is_dir, below)
        del folders[_MAX_FOLDERS_IN_TOOLKIT:]
    return folders


def toolkits_named_by(variables: dict[str, str]) -> list[str]:
    names = sorted(name for name in variables if name.startswith(("CUDA_PATH", "CUDA_HOME")))
    return [folder for name in names for folder in folders_in(variables[name])]


def searched_folders(environment: Environment) -> Iterator[str]:
    """Yield the folders that the loader may search, besides those that the binaries name."""
    interpreter = environment.interpreter
    programs = map(os.path.dirname, filter(None, (interpreter.path, interpreter.real_path)))
    for folder in (environment.path, *programs):
        yield from (folder, files.join(folder, "Library/bin"))
    for build in (build for site in environment.sites for build in site.builds):
        yield from (os.path.dirname(entry.path) for entry in build.entry_points)
        yield files.join(build.path, "lib")
    for source in environment.variable_sources:
        for folder in folders_in(source.variables.get("PATH", "")):
            yield folder
            # Often it is the folder above the DLLs that was put on PATH.
            if os.path.basename(folder).lower().startswith(("cuda", "cudnn")):
                yield from toolkit_folders(folder)
