"""The section table of an ELF or PE file."""

import struct
from typing import BinaryIO

from gpufleet_agent.libraries.binary import Binary, damaged

_MAX_NAMES_BYTES = 1 << 20


def sections(file: BinaryIO) -> list[tuple[bytes, int, int]]:
    """Return the name, offset and size of each section of an ELF or PE file. Raises OSError."""
    return _Reader(file).sections()


class _Reader(Binary):
    def sections(self) -> list[tuple[bytes, int, int]]:
        return self._pe_sections() if self._bytes(0, 2) == b"MZ" else self._elf_sections()

    def _elf_sections(self) -> list[tuple[bytes, int, int]]:
        header = self._bytes(0, 64)
        magic, table, entry_size, count, names_index = struct.unpack("<6s34xQ10xHHH", header)
        if magic != b"\x7fELF\x02\x01":
            raise damaged("not a 64-bit ELF or PE file")
        if not count:
            return []
        if entry_size != 64 or names_index >= count:
            raise damaged("its section table is damaged")
        rows = list(struct.iter_unpack("<I20xQQ24x", self._bytes(table, count * 64)))
        _, offset, size = rows[names_index]
        names = self._bytes(offset, min(size, _MAX_NAMES_BYTES))
        return [(names[at : at + 16].partition(b"\0")[0], start, n) for at, start, n in rows]

    def _pe_sections(self) -> list[tuple[bytes, int, int]]:
        start = self._word(0x3C)
        count, header_bytes = struct.unpack("<6xH12xH", self._bytes(start, 22))
        table = self._bytes(start + 24 + header_bytes, count * 40)
        return [
            (name.rstrip(b"\0"), offset, min(in_memory or on_disk, on_disk))
            for name, in_memory, on_disk, offset in struct.iter_unpack("<8sI4xII16x", table)
        ]
