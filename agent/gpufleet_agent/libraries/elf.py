"""The few parts of an ELF file that the dynamic loader reads, without trusting any size in it."""

import struct
from itertools import takewhile
from typing import BinaryIO

from gpufleet_agent.libraries.binary import Binary, damaged, foreign

_PT_LOAD, _PT_DYNAMIC = 1, 2
_DT_NEEDED, _DT_STRTAB, _DT_SYMTAB, _DT_STRSZ, _DT_RPATH, _DT_RUNPATH = 1, 5, 6, 10, 15, 29
_DT_SONAME, _DT_HASH, _DT_GNU_HASH = 14, 4, 0x6FFFFEF5
_SYMBOL_BYTES = 24

# TensorFlow 2.21 has a RUNPATH of 20 KB.
_MAX_STRING_BYTES = 256 << 10
_MAX_READ_BYTES = 4 << 20
_MAX_SEGMENTS = 256
_MAX_TAGS = 1024
_MAX_CHAIN = 4096


class Elf(Binary):
    """A 64-bit little-endian ELF file. Raises OSError for any other or damaged file."""

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file)
        header = self._bytes(0, 64)
        if not header.startswith(b"\x7fELF"):
            raise damaged("not an ELF file")
        if header[4:6] != b"\x02\x01":
            raise foreign()
        table, entry_size, count = struct.unpack_from("<Q14xHH", header, 32)
        if entry_size != 56 or count > _MAX_SEGMENTS:
            raise damaged("its program headers are damaged")
        segments = list(struct.iter_unpack("<I4xQQ8xQ16x", self._bytes(table, count * 56)))
        self._loads = [segment[1:] for segment in segments if segment[0] == _PT_LOAD]
        if any(offset + size > self._size for offset, _, size in self._loads):
            raise damaged("it is cut short")
        dynamic = [segment for segment in segments if segment[0] == _PT_DYNAMIC]
        _, offset, _, size = dynamic[0] if dynamic else (0, 0, 0, 0)
        tags = struct.iter_unpack("<qQ", self._bytes(offset, min(size // 16, _MAX_TAGS) * 16))
        self._tags: list[tuple[int, int]] = list(takewhile(lambda tag: tag[0], tags))

    def needed(self) -> list[str]:
        return [self._string(value, 4096) for tag, value in self._tags if tag == _DT_NEEDED]

    def soname(self) -> str | None:
        return self._path(_DT_SONAME)

    def rpath(self) -> str | None:
        return self._path(_DT_RPATH)

    def runpath(self) -> str | None:
        return self._path(_DT_RUNPATH)

    def symbol_names(self) -> bytes:
        """Return the dynamic string table, or as much of it as the read limit allows."""
        size = min(self._tag(_DT_STRSZ) or 0, _MAX_READ_BYTES)
        return self._bytes(self._table(_DT_STRTAB), size)

    def function(self, name: str, limit: int = 4096) -> bytes | None:
        """Return the machine code of an exported function."""
        chain_of = self._gnu_chain if self._tag(_DT_GNU_HASH) is not None else self._sysv_chain
        for index in chain_of(name.encode()):
            entry = self._bytes(self._table(_DT_SYMTAB) + index * _SYMBOL_BYTES, _SYMBOL_BYTES)
            name_at, section, address, size = struct.unpack("<I2xHQQ", entry)
            if section and self._string(name_at, 4096) == name:
                return self._bytes(self._offset(address), min(size, limit))
        return None

    def _gnu_chain(self, name: bytes) -> list[int]:
        name_hash = 5381
        for byte in name:
            name_hash = (name_hash * 33 + byte) & 0xFFFFFFFF
        table = self._table(_DT_GNU_HASH)
        buckets, first_symbol, bloom_words = struct.unpack("<III", self._bytes(table, 12))
        bucket_table = table + 16 + bloom_words * 8
        start = self._word(bucket_table + name_hash % buckets * 4) if buckets else 0
        if start < max(first_symbol, 1):
            return []
        matches = []
        for index in range(start, start + _MAX_CHAIN):
            link = self._word(bucket_table + (buckets + index - first_symbol) * 4)
            if link | 1 == name_hash | 1:
                matches.append(index)
            if link & 1:
                break
        return matches

    def _sysv_chain(self, name: bytes) -> list[int]:
        name_hash = 0
        for byte in name:
            name_hash = (name_hash << 4) + byte
            name_hash = (name_hash ^ (name_hash & 0xF0000000) >> 24) & 0x0FFFFFFF
        table = self._table(_DT_HASH)
        buckets = self._word(table)
        chain: list[int] = []
        index = self._word(table + 8 + name_hash % buckets * 4) if buckets else 0
        while index and len(chain) < _MAX_CHAIN:
            chain.append(index)
            index = self._word(table + 8 + (buckets + index) * 4)
        return chain

    def _path(self, tag: int) -> str | None:
        value = self._tag(tag)
        return None if value is None else self._string(value, _MAX_STRING_BYTES)

    def _tag(self, wanted: int) -> int | None:
        return next((value for tag, value in self._tags if tag == wanted), None)

    def _table(self, tag: int) -> int:
        address = self._tag(tag)
        if address is None:
            raise damaged("its dynamic section is damaged")
        return self._offset(address)

    def _offset(self, address: int) -> int:
        for offset, start, size in self._loads:
            if start <= address < start + size:
                return int(offset + address - start)
        raise damaged("its dynamic section is damaged")

    def _string(self, index: int, limit: int) -> str:
        start = self._table(_DT_STRTAB) + index
        for size in (256, limit):
            text, end, _ = self._bytes(start, min(size, self._size - start)).partition(b"\0")
            if end:
                return text.decode("utf-8", "replace")
        raise damaged("a name in it has no end")
