"""A first look at each compiled file. One that is shared by hard links is read once."""

from collections.abc import Mapping
from contextlib import suppress
from typing import BinaryIO, NamedTuple

from gpufleet_agent.environments.distributions.numpy_abi import NumpyAbi, numpy_abi
from gpufleet_agent.libraries.binary import Import
from gpufleet_agent.libraries.elf_symbols import ElfSymbols
from gpufleet_agent.libraries.fatbin import has_gpu_code, read_gpu_code
from gpufleet_agent.libraries.file_cache import read_once
from gpufleet_agent.libraries.pe import Pe


class Outline(NamedTuple):
    needed: tuple[str, ...] = ()
    has_gpu_code: bool = False
    # It ends before what the loader maps.
    is_cut_short: bool = False
    # For an ELF file, the versions that it needs of each library that it links.
    versions: Mapping[str, tuple[Import, ...]] = {}


def _outline(file: BinaryIO) -> Outline:
    try:
        elf = None if file.read(2) == b"MZ" else ElfSymbols(file)
        needed = elf.needed() if elf else Pe(file).imports()
    except OSError as error:
        return Outline(is_cut_short="cut short" in str(error))
    versions = {}
    if elf:
        with suppress(OSError):
            wanted = elf.needed_versions()
            versions = {name: tuple(v for v in wanted if v.library == name) for name in needed}
    return Outline(tuple(needed), has_gpu_code(file), versions=versions)


def _numpy_abi(file: BinaryIO) -> NumpyAbi | None:
    try:
        return numpy_abi(file)
    except OSError:
        return None


outline_of = read_once(_outline)
gpu_code_of = read_once(read_gpu_code)
numpy_abi_of = read_once(_numpy_abi)
