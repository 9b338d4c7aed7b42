"""The GPU code in an ELF or PE file, by the headers of its fatbin containers."""

import struct
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from gpufleet_agent.libraries.binary import Binary, damaged
from gpufleet_agent.system import files
from gpufleet_proto.facts_pb2 import GpuCode

# PE keeps eight letters of a section's name.
_SECTION_NAMES = (b".nv_fatbin", b".nv_fatb")
_MAGIC = struct.pack("<I", 0xBA55ED50)
_CONTAINER = struct.Struct("<4s2xHQ")  # magic, header size, size of its entries
_ENTRY = struct.Struct("<H2xIQ8xHHI8xQ")  # kind, header and payload size, version, target, flags
_PTX, _SASS = 1, 2
_LETTERS = {0x100000: "a", 0x200000: "f"}

_MAX_NAMES_BYTES = 1 << 20
_MAX_PADDING_BYTES = 4096
_MAX_HEADERS = 200_000


def read_gpu_code(file: BinaryIO) -> GpuCode:
    """Return the targets of an open ELF or PE file. Damage gives an UNREADABLE probe."""
    try:
        containers = list(_Fatbin(file).containers())
    except OSError as error:
        return GpuCode(probe=files.unreadable(error))
    counts = Counter(entry for container in containers for entry in container)
    if not counts:
        return GpuCode(probe=files.absent())
    common = [entry for entry, count in counts.items() if 4 * count > len(containers)] or [*counts]
    return GpuCode(
        probe=files.read(),
        sass=ordered(target for kind, target in common if kind == _SASS),
        ptx=ordered(target for kind, target in common if kind == _PTX),
    )


def ordered(targets: Iterable[str]) -> list[str]:
    return sorted(set(targets), key=lambda target: (int(target.rstrip("af")), target))


class _Fatbin(Binary):
    def containers(self) -> Iterator[set[tuple[int, str]]]:
        """Yield the kinds and targets in each container, of which a compiled file makes one."""
        is_pe = self._bytes(0, 2) == b"MZ"
        sections = self._pe_sections() if is_pe else self._elf_sections()
        position, size = next(
            ((at, n) for name, at, n in sections if name in _SECTION_NAMES), (0, 0)
        )
        end, self._headers = position + size, 0
        while position + _CONTAINER.size <= end:
            magic, header, body = _CONTAINER.unpack(self._header(position, _CONTAINER.size))
            if magic != _MAGIC:
                ahead = self._bytes(position, min(_MAX_PADDING_BYTES, end - position))
                padding = len(ahead) - len(ahead.lstrip(b"\0"))
                if not padding:
                    raise damaged("its GPU code is damaged")
                position += padding
                continue
            if header < _CONTAINER.size or position + header + body > end:
                raise damaged("its GPU code is damaged")
            if entries := set(self._entries(position + header, position + header + body)):
                yield entries
            position += header + body

    def _entries(self, position: int, end: int) -> Iterator[tuple[int, str]]:
        while position < end:
            fields = _ENTRY.unpack(self._header(position, _ENTRY.size))
            kind, header, payload, _, _, target, flags = fields
            position += header + payload
            if header < _ENTRY.size or position > end:
                raise damaged("its GPU code is damaged")
            if kind in (_PTX, _SASS):
                letter = next((letter for bit, letter in _LETTERS.items() if flags & bit), "")
                yield kind, f"{target}{letter}"

    def _header(self, position: int, size: int) -> bytes:
        self._headers += 1
        if self._headers > _MAX_HEADERS:
            raise damaged(f"its GPU code has over {_MAX_HEADERS} parts")
        return self._bytes(position, size)

    def _elf_sections(self) -> list[tuple[bytes, int, int]]:
        magic, table, entry_size, count, names_at = struct.unpack(
            "<6s34xQ10xHHH", self._bytes(0, 64)
        )
        if magic != b"\x7fELF\x02\x01":
            raise damaged("not a 64-bit ELF or PE file")
        if not count:
            return []
        if entry_size != 64 or names_at >= count:
            raise damaged("its section table is damaged")
        rows = list(struct.iter_unpack("<I20xQQ24x", self._bytes(table, count * 64)))
        _, offset, size = rows[names_at]
        names = self._bytes(offset, min(size, _MAX_NAMES_BYTES))
        return [(names[at : at + 16].partition(b"\0")[0], start, n) for at, start, n in rows]

    def _pe_sections(self) -> list[tuple[bytes, int, int]]:
        start = self._word(0x3C)
        count, header_bytes = struct.unpack("<6xH12xH", self._bytes(start, 22))
        table = self._bytes(start + 24 + header_bytes, count * 40)
        return [
            (name.rstrip(b"\0"), offset, min(in_memory, on_disk))
            for name, in_memory, on_disk, offset in struct.iter_unpack("<8sI4xII16x", table)
        ]
