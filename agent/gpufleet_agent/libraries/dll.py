"""Reads a Windows DLL's imports and version."""

import ntpath
import re
from typing import BinaryIO

from gpufleet_agent.libraries.binary import Import
from gpufleet_agent.libraries.cudnn import cuda_release, read_cudnn_version
from gpufleet_agent.libraries.pe import Pe
from gpufleet_agent.libraries.pe_symbols import PeSymbols
from gpufleet_common.gpu_packages import GPU_PACKAGES
from gpufleet_proto.facts_pb2 import Library

_NVIDIA = (
    r"nvcuda|nvJitLink_\d{3}_0|zlibwapi|(?:cudart|cublas|cublasLt|cufft|curand|cusolver|cusparse"
    r"|cudnn(?:_[a-z_]{1,40})?|nvrtc|cupti|nvToolsExt)64_\d[\d._]{0,12}"
)
_VISUAL_CPP = r"(?:msvcp|vcruntime|concrt|vcomp)140(?:_\w{1,20})?|libomp140\.x86_64"
# The frameworks' own DLLs matter for what they import.
_FRAMEWORKS = "|".join(package.dlls for package in GPU_PACKAGES if package.dlls)
_RELEVANT = re.compile(rf"(?:{_NVIDIA}|{_VISUAL_CPP}|{_FRAMEWORKS})\.dll", re.IGNORECASE | re.ASCII)
# Names that Windows maps to its own DLLs, with no file behind them.
_API_SETS = ("api-ms-", "ext-ms-")

Symbols = PeSymbols
START_OF_PYTHON: Import | None = None


def is_loadable_name(name: str) -> bool:
    return _RELEVANT.fullmatch(name) is not None


def may_be_library(name: str) -> bool:
    return name.lower().endswith((".dll", ".pyd"))


def describe(library: Library, file: BinaryIO) -> None:
    pe = Pe(file)
    for name in dict.fromkeys(pe.imports()):
        if not name.lower().startswith(_API_SETS):
            (library.needed if is_loadable_name(name) else library.other_needed).append(name)
    library.delay_needed.extend(dict.fromkeys(filter(is_loadable_name, pe.delay_imports())))
    read_cudnn_version(library, pe.function)
    # One name serves every 11.x. The resource says 6.14.11.11020 for 11.2.
    if library.name.lower().startswith("cudart") and (stated := pe.file_version()):
        if release := cuda_release(stated[3]):
            library.version = release


def locate(_library: Library, _opened_as: str) -> None:
    """Do nothing: a DLL names no folders."""


def handed_on(library: Library) -> list[str]:
    """Return the folders that are also searched for what its DLLs need."""
    return [ntpath.dirname(library.path)]


def is_bound_to_library(_symbol: Import) -> bool:
    return True


def comes_from_outside(_symbol: Import, _links_driver: bool, _knows_python: bool) -> bool:
    return False


def code_of(file: BinaryIO, function: str) -> bytes | None:
    """Return a function's first 256 bytes. A DLL does not say where a function ends."""
    return Pe(file).function(function, 256)
