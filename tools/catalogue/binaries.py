"""One view of an ELF or PE library: what it links, where it searches, and its sections."""

import posixpath
import re
import struct
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple, cast

import pefile  # type: ignore[import-untyped, unused-ignore]
from elftools.elf.dynamic import DynamicSegment
from elftools.elf.elffile import ELFFile

from tools.catalogue.wheel import Member, Wheel

_NVIDIA = re.compile(
    r"(lib)?(cu(da|blas|dnn|dss|fft|file|pti|rand|solver|sparse)"
    r"|nccl|nv(cuda|idia|infer|jit|rtc|shmem|tools))",
    re.IGNORECASE,
)
_SYMBOL = struct.Struct("<IBxH16x")  # name, binding and type, section
_WEAK = 2


class Section(NamedTuple):
    address: int
    offset: int
    size: int


class Library(ABC):
    def __init__(self, member: Member, sections: dict[str, Section]) -> None:
        self._member = member
        self._sections = sections

    def section(self, *names: str) -> tuple[int, bytes]:
        """Return the address and bytes of the first of these sections that exists."""
        for name in names:
            if section := self._sections.get(name):
                end = section.offset + section.size
                return section.address, self._member.up_to(end)[section.offset : end]
        return 0, b""

    def nvidia_links(self) -> set[str]:
        return set(filter(_NVIDIA.match, self._links()))

    @abstractmethod
    def _links(self) -> list[str]: ...


class Elf(Library):
    def __init__(self, member: Member, path: str) -> None:
        self._path = path
        self._elf = ELFFile(cast(IO[bytes], member.up_to(member.size)))
        sections = {
            section.name: Section(section["sh_addr"], section["sh_offset"], section["sh_size"])
            for section in self._elf.iter_sections()
        }
        super().__init__(member, sections)

    def search(self) -> tuple[str, list[str]]:
        """Return "RPATH" or "RUNPATH", and each X whose site-packages/nvidia/X/lib it reaches."""
        for kind in ("RUNPATH", "RPATH"):  # the loader ignores an RPATH beside a RUNPATH
            if entries := self._tags(kind):
                origin = posixpath.dirname(self._path)
                folders = [
                    posixpath.normpath(re.sub(r"\$\{?ORIGIN\}?", origin, entry))
                    for entry in ":".join(entries).split(":")
                    if "ORIGIN" in entry
                ]
                reached = (re.fullmatch(r"nvidia/([^/]+)/lib", folder) for folder in folders)
                return kind, sorted({match[1] for match in reached if match})
        return "", []

    def symbols(self, *, defined: bool) -> Iterator[str]:
        """Yield the dynamic symbols that it defines, or those that it needs, less weak ones."""
        _, names = self.section(".dynstr")
        for start, info, section in _SYMBOL.iter_unpack(self.section(".dynsym")[1]):
            if bool(section) == defined and (defined or info >> 4 != _WEAK):
                yield names[start : names.index(0, start)].decode(errors="replace")

    def _links(self) -> list[str]:
        return self._tags("NEEDED")

    def _tags(self, kind: str) -> list[str]:
        return [
            getattr(tag, kind.lower())
            for segment in self._elf.iter_segments()
            if isinstance(segment, DynamicSegment)
            for tag in segment.iter_tags(f"DT_{kind}")
        ]


class Pe(Library):
    """A PE file. Its headers come first, so its long tail of kernels can stay unread."""

    def __init__(self, member: Member) -> None:
        self._pe = pefile.PE(data=member.up_to(1), fast_load=True)
        sections = {
            section.Name.rstrip(b"\0").decode(): Section(
                section.VirtualAddress, section.PointerToRawData, section.SizeOfRawData
            )
            for section in self._pe.sections
        }
        super().__init__(member, sections)

    def _links(self) -> list[str]:
        imports = pefile.DIRECTORY_ENTRY["IMAGE_DIRECTORY_ENTRY_IMPORT"]
        address = self._pe.OPTIONAL_HEADER.DATA_DIRECTORY[imports].VirtualAddress
        if holder := self._pe.get_section_by_rva(address):
            self._member.up_to(holder.PointerToRawData + holder.SizeOfRawData)
        self._pe.parse_data_directories([imports], import_dllnames_only=True)
        return [entry.dll.decode() for entry in getattr(self._pe, "DIRECTORY_ENTRY_IMPORT", [])]


@contextmanager
def open_library(wheel: Wheel, path: str) -> Iterator[Library]:
    with wheel.member(path) as member:
        yield Pe(member) if path.endswith((".pyd", ".dll")) else Elf(member, path)


@contextmanager
def open_elf(wheel: Wheel, path: str) -> Iterator[Elf]:
    with wheel.member(path) as member:
        yield Elf(member, path)
