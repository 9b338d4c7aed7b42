"""The few parts of an ELF file that the dynamic loader reads, without trusting any size in it."""

import struct
from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import takewhile
from typing import BinaryIO, NamedTuple

from gpufleet_agent.libraries.binary import Binary, damaged, foreign

_PT_LOAD, _PT_DYNAMIC = 1, 2
_DT_NEEDED, DT_STRTAB, _DT_SONAME, _DT_RPATH, _DT_RUNPATH = 1, 5, 14, 15, 29
DT_HASH, DT_SYMTAB, DT_GNU_HASH = 4, 6, 0x6FFFFEF5
# Its name's offset, binding and type, section, address and size.
SYMBOL = struct.Struct("<IBxHQQ")

# TensorFlow 2.21 has a RUNPATH of 20 KB.
_MAX_STRING_BYTES = 256 << 10
_MAX_SEGMENTS = 256
_MAX_TAGS = 1024
_MAX_CHAIN = 4096
_DIGITS = b"0123456789abcdefghijklmnopqrstuvw"
_LOW_DIGIT = bytes(_DIGITS[byte % 33] for byte in range(256))
_HIGH_DIGIT = bytes(_DIGITS[byte // 33] for byte in range(256))


@lru_cache(maxsize=4096)
def gnu_hash(name: bytes) -> int:
    """Return the hash `h * 33 + byte`. As a number in base 33, it needs no loop over the bytes."""
    value = 5381
    for start in range(0, len(name), 512):
        part = name[start : start + 512]
        digits = int(part.translate(_LOW_DIGIT), 33) + 33 * int(part.translate(_HIGH_DIGIT), 33)
        value = (value * _POWERS[len(part)] + digits) & 0xFFFFFFFF
    return value


_POWERS = [pow(33, exponent, 1 << 32) for exponent in range(513)]


class GnuTable(NamedTuple):
    buckets: int
    first_symbol: int
    words: int
    shift: int
    bloom_at: int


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
        self._tag = dict(reversed(self._tags)).get
        self._tables: dict[int, int] = {}

    def needed(self) -> list[str]:
        return [self._string(value, 4096) for tag, value in self._tags if tag == _DT_NEEDED]

    def soname(self) -> str | None:
        return self._path(_DT_SONAME)

    def rpath(self) -> str | None:
        return self._path(_DT_RPATH)

    def runpath(self) -> str | None:
        return self._path(_DT_RUNPATH)

    def function(self, name: str, limit: int = 4096) -> bytes | None:
        """Return the machine code of an exported function."""
        for _, _, address, size in self._definitions(name.encode(), gnu_hash(name.encode())):
            return self._bytes(self._offset(address), min(size, limit))
        return None

    def _definitions(self, name: bytes, hashed: int) -> Iterator[tuple[int, int, int, int]]:
        """Yield the index, binding and type, address and size of each symbol of this name."""
        if self._tag(DT_GNU_HASH) is not None:
            chain = self._gnu_chain(hashed)
        else:
            chain = [] if self._tag(DT_HASH) is None else self._sysv_chain(name)
        for index in chain:
            entry = self._bytes(self._table(DT_SYMTAB) + index * SYMBOL.size, SYMBOL.size)
            name_at, info, section, address, size = SYMBOL.unpack(entry)
            start = self._table(DT_STRTAB) + name_at
            if section and self._read(len(name) + 1, start) == name + b"\0":
                yield index, info, address, size

    @cached_property
    def _gnu_table(self) -> GnuTable:
        table = self._table(DT_GNU_HASH)
        buckets, first_symbol, words, shift = struct.unpack("<IIII", self._bytes(table, 16))
        return GnuTable(buckets, first_symbol, words, shift, table + 16)

    def _gnu_chain(self, hashed: int) -> list[int]:
        buckets, first_symbol, words, _, bloom_at = self._gnu_table
        bucket_table = bloom_at + words * 8
        index = self._word(bucket_table + hashed % buckets * 4) if buckets else 0
        if index < max(first_symbol, 1):
            return []
        matches = []
        for start in range(index, index + _MAX_CHAIN, 16):
            links = self._read(64, bucket_table + (buckets + start - first_symbol) * 4)
            for offset, link in enumerate(memoryview(links[: len(links) & ~3]).cast("I")):
                if link | 1 == hashed | 1:
                    matches.append(start + offset)
                if link & 1:
                    return matches
        raise damaged("its hash table is damaged")

    def _sysv_chain(self, name: bytes) -> list[int]:
        name_hash = 0
        for byte in name:
            name_hash = (name_hash << 4) + byte
            name_hash = (name_hash ^ (name_hash & 0xF0000000) >> 24) & 0x0FFFFFFF
        table = self._table(DT_HASH)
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

    def _table(self, tag: int) -> int:
        if tag not in self._tables:
            address = self._tag(tag)
            if address is None:
                raise damaged("its dynamic section is damaged")
            self._tables[tag] = self._offset(address)
        return self._tables[tag]

    def _offset(self, address: int) -> int:
        for offset, start, size in self._loads:
            if start <= address < start + size:
                return int(offset + address - start)
        raise damaged("its dynamic section is damaged")

    def _string(self, index: int, limit: int) -> str:
        return self._name(index, limit).decode("utf-8", "replace")

    def _name(self, index: int, limit: int) -> bytes:
        start = self._table(DT_STRTAB) + index
        for size in (256, limit):
            text, end, _ = self._at_most(start, size).partition(b"\0")
            if end:
                return text
        raise damaged("a name in it has no end")

    def _at_most(self, offset: int, count: int) -> bytes:
        return self._bytes(offset, min(count, self._size - offset))
