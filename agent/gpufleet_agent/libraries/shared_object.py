"""Reads a Linux library's dependencies, search paths and version."""

import os
import re
from typing import BinaryIO

from gpufleet_agent.libraries.binary import Import
from gpufleet_agent.libraries.cudnn import read_cudnn_version
from gpufleet_agent.libraries.elf import Elf, gnu_hash
from gpufleet_agent.libraries.elf_symbols import ElfSymbols
from gpufleet_agent.system import files
from gpufleet_common.gpu_packages import GPU_PACKAGES
from gpufleet_proto.facts_pb2 import Library
from gpufleet_proto.variables import UNKNOWABLE

_NVIDIA = (
    "cuda|cudart|cublas|cublasLt|cufft|curand|cusolver|cusparse|cusparseLt|cudnn(?:_[a-z_]+)?"
    "|nvJitLink|nvrtc|nccl|cupti|cufile|nvshmem_host|nvToolsExt"
)
# The frameworks' own libraries matter as links in the chain that passes an RPATH on.
_FRAMEWORKS = "|".join(package.libraries for package in GPU_PACKAGES if package.libraries)
_RELEVANT = re.compile(rf"lib(?:{_NVIDIA}|{_FRAMEWORKS})(?:-[0-9a-f]{{8}})?\.so(?:\.\d+){{0,4}}")
_LINKER_NAME = re.compile(rf"lib(?:{_NVIDIA})(?:-[0-9a-f]{{8}})?\.so")
_ASKED_FOR_BY_CUDNN = ("libcuda.so", "libnvrtc.so")
_MAX_SEARCH_FOLDERS = 64
_MAX_SEARCH_ENTRIES = 1024
_OF_THE_DRIVER = re.compile(rb"(?:cu|nvml)[A-Z]")

Symbols = ElfSymbols
# An interpreter without this is a wrapper, so what the real one defines is not known.
START_OF_PYTHON: Import | None = Import(b"Py_Initialize", gnu_hash=gnu_hash(b"Py_Initialize"))


def is_relevant(name: str) -> bool:
    return _RELEVANT.fullmatch(name) is not None


def may_be_cuda(entry: str) -> bool:
    """Return False if the file's name shows it to be another library, such as an allocator."""
    name = os.path.basename(entry)
    return bool({UNKNOWABLE, "$"} & {*name}) or is_relevant(name)


def is_loadable_name(name: str) -> bool:
    """Return True for a relevant soname: libcudnn.so.8, but not libcudnn.so or .so.8.9.7."""
    numbers = name.partition(".so")[2].count(".")
    is_soname = numbers in (1, 2) or (numbers == 0 and not _LINKER_NAME.fullmatch(name))
    return name in _ASKED_FOR_BY_CUDNN or (is_soname and is_relevant(name))


def may_be_library(name: str) -> bool:
    return ".so" in name


def describe(library: Library, file: BinaryIO) -> None:
    """Fill in what the file says wherever it lies. `locate` must follow."""
    elf = Elf(file)
    for name in dict.fromkeys(elf.needed()):
        (library.needed if is_relevant(name) else library.other_needed).append(name)
    if (soname := elf.soname()) and soname != library.name:
        library.soname = soname[:256]
    runpath = elf.runpath()
    library.has_runpath = runpath is not None
    library.runpath.append(runpath or "")
    library.rpath.append(elf.rpath() or "")
    read_cudnn_version(library, elf.function)


def locate(library: Library, opened_as: str) -> None:
    """Fill in what depends on its path. $ORIGIN is the folder of `opened_as`."""
    named = re.search(r"\.so\.(\d+\.\d+[\d.]*)$", library.real_path or library.path)
    # libcudart.so.11.0 is the soname of every 11.x, so a name alone is no version.
    if named and (library.real_path or named[1].count(".") > 1) and not library.version:
        library.version = named[1]
    origin = os.path.dirname(opened_as)
    for folders in (library.runpath, library.rpath):
        folders[:] = _search_folders(":".join(folders), origin)
    for index, name in enumerate(library.other_needed):
        if name.startswith(("$ORIGIN/", "${ORIGIN}/")):
            library.other_needed[index] = f"{files.printable_path(origin)}/{name.partition('/')[2]}"


def handed_on(library: Library) -> list[str]:
    """Return the folders that are also searched for what its libraries need."""
    return [*library.rpath]


def is_bound_to_library(symbol: Import) -> bool:
    """Return whether only the library that it names can supply it: a version, but no symbol."""
    return not symbol.name


def comes_from_outside(symbol: Import, links_driver: bool, knows_python: bool) -> bool:
    """Return whether a file that is not examined supplies it."""
    if links_driver and _OF_THE_DRIVER.match(symbol.name):
        return True
    return not knows_python and symbol.name.startswith((b"Py", b"_Py"))


def _search_folders(search_path: str, origin: str) -> list[str]:
    """Expand a search path, dropping Bazel's many dead entries but not those pip may create."""
    folders: dict[str, None] = {}
    entries = [e for e in dict.fromkeys(search_path.split(":")) if "_solib_" not in e]
    for index, entry in enumerate(entries):
        if index == _MAX_SEARCH_ENTRIES or len(folders) == _MAX_SEARCH_FOLDERS:
            return [*folders, UNKNOWABLE]
        if len(entry) > 4096 or entry.count("ORIGIN") > 4:
            continue
        folder = entry.replace("${ORIGIN}", origin).replace("$ORIGIN", origin)
        if not folder.startswith("/") or "\0" in folder:
            continue
        is_there = files.is_dir(folder) or files.fingerprint_of(folder) == files.HIDDEN
        if is_there or "-packages/nvidia/" in os.path.normpath(folder):
            folders[files.printable_path(files.real_path(folder))] = None
    return list(folders)


def code_of(file: BinaryIO, function: str) -> bytes | None:
    return Elf(file).function(function)
