"""The symbols that an ELF file imports, and look-ups of those that it exports."""

import struct
from collections.abc import Iterable, Iterator
from functools import cached_property

from gpufleet_agent.libraries.binary import MAX_IMPORTS, MAX_SYMBOL_NAME_BYTES, Import, damaged
from gpufleet_agent.libraries.elf import (
    DT_GNU_HASH,
    DT_HASH,
    DT_STRTAB,
    DT_SYMTAB,
    SYMBOL,
    Elf,
    gnu_hash,
)

_DT_VERSYM, _DT_VERDEF, _DT_VERNEED = 0x6FFFFFF0, 0x6FFFFFFC, 0x6FFFFFFE
_DT_PLTRELSZ, _DT_RELA, _DT_RELASZ, _DT_JMPREL, _DT_RELACOUNT = 2, 7, 8, 23, 0x6FFFFFF9
_SHT_DYNSYM = 11
_LOCAL, _GLOBAL = 0, 1
_WEAK_VERSION, _BASE_VERSION = 2, 1
_HIDDEN = 0x8000
_RELOCATION = struct.Struct("<12xI8x")

_MAX_VERSIONS = 1024
_MAX_SYMBOLS = 1 << 20
_MAX_NAMES_BYTES = 32 << 20
_MAX_RELOCATIONS = 1 << 22
_MAX_BLOOM_WORDS = 1 << 19
_ROWS_AT_ONCE = 4096
_WINDOW_BYTES = 4096


class ElfSymbols(Elf):
    def needed_versions(self) -> list[Import]:
        """Return the versions that it cannot be loaded without."""
        return [Import(b"", *need[:2]) for need in self._version_needs.values() if not need[2]]

    def imported(self) -> list[Import]:
        """Return the versions and then the symbols that it cannot be loaded without."""
        needs, imports = self._version_needs, self.needed_versions()
        table, count = self._version_table, self._count_to_search()
        numbers = memoryview(self._bytes(table, count * 2) if table else bytes(count * 2)).cast("H")
        total, no_version = 0, (b"", "", False)
        for index, name in self._undefined():
            total += len(name)
            if len(imports) == MAX_IMPORTS or total > _MAX_NAMES_BYTES:
                raise damaged("it imports too many symbols")
            version, library, _ = needs.get(numbers[index] & ~_HIDDEN, no_version)
            imports.append(Import(name, version, library, gnu_hash(name)))
        return imports

    def exported(self, wanted: Iterable[Import]) -> set[Import]:
        """Return those that it defines, by glibc's rules for versions."""
        found = set()
        bloom, words, shift = self._bloom()
        for symbol in wanted:
            name, version, _, hashed = symbol
            if not name:
                # The loader only warns of a library that has no versions at all.
                if not self._versions or version in self._versions.values():
                    found.add(symbol)
                continue
            word = bloom[(hashed >> 6) % words]
            if word >> (hashed & 63) & 1 and word >> (hashed >> shift & 63) & 1:
                if self._defines(name, hashed, version):
                    found.add(symbol)
        return found

    def in_order_of_use(self, symbols: Iterable[Import]) -> list[Import]:
        """Sort symbols as the loader binds them. It never looks up one with no relocation."""
        by_name = {symbol.name: symbol for symbol in symbols}
        waiting = {index: by_name[name] for index, name in self._undefined() if name in by_name}
        used = []
        # The relative ones come first, and have no symbol.
        tables = (_DT_RELA, _DT_RELASZ, self._tag(_DT_RELACOUNT)), (_DT_JMPREL, _DT_PLTRELSZ, 0)
        for table, size, skipped in tables:
            count = (self._tag(size) or 0) // _RELOCATION.size
            if count - (skipped or 0) > _MAX_RELOCATIONS:
                raise damaged("it has too many relocations")
            for (index,) in self._rows(table, _RELOCATION, skipped or 0, count):
                if index in waiting:
                    used.append(waiting.pop(index))
        return used

    def _defines(self, name: bytes, hashed: int, version: bytes) -> bool:
        for index, info, _, _ in self._definitions(name, hashed):
            number = self._version_of(index) if self._versions else 0
            own = self._versions.get(number & ~_HIDDEN)
            if version:
                fits = own == version if own else not number & _HIDDEN
            else:
                # A program from before the library had versions gets the oldest.
                fits = not number & _HIDDEN or number & ~_HIDDEN <= 2
            if fits and info >> 4 != _LOCAL:
                return True
        return False

    def _undefined(self) -> Iterator[tuple[int, bytes]]:
        rows = enumerate(self._rows(DT_SYMTAB, SYMBOL, 0, self._count_to_search()))
        start, window = 0, b""
        # Linkers keep these names near each other, so most are in the part last read.
        undefined = [(r[0], i) for i, r in rows if r[0] and not r[2] and r[1] >> 4 == _GLOBAL]
        for name_at, index in sorted(undefined):
            if (end := window.find(b"\0", name_at - start)) < 0:
                start = name_at
                window = self._at_most(self._table(DT_STRTAB) + start, _WINDOW_BYTES)
                if (end := window.find(b"\0")) < 0:
                    yield index, self._name(name_at, MAX_SYMBOL_NAME_BYTES)
                    continue
            yield index, window[name_at - start : end]

    def _count_to_search(self) -> int:
        """Return how many symbols may be undefined. Those come before the GNU hash table's."""
        if self._tag(DT_GNU_HASH) is not None and self._gnu_table.first_symbol > 1:
            count = self._gnu_table.first_symbol
        elif self._tag(DT_HASH) is not None:
            count = self._word(self._table(DT_HASH) + 4)
        else:
            # In a file that exports nothing, only the section headers have the number.
            table, sections = struct.unpack("<40xQ12xH2x", self._bytes(0, 64))
            headers = struct.iter_unpack("<4xI24xQ24x", self._bytes(table, sections * 64))
            count = next((size for kind, size in headers if kind == _SHT_DYNSYM), 0) // SYMBOL.size
        if count > _MAX_SYMBOLS:
            raise damaged("it has too many symbols")
        return count

    def _rows(
        self, tag: int, layout: struct.Struct, start: int, end: int
    ) -> Iterator[tuple[int, ...]]:
        for first in range(start, end, _ROWS_AT_ONCE):
            size = min(end - first, _ROWS_AT_ONCE) * layout.size
            yield from layout.iter_unpack(self._bytes(self._table(tag) + first * layout.size, size))

    def _bloom(self) -> tuple[memoryview, int, int]:
        """Return the filter that rules out most names at once, or one that rules out none."""
        if self._tag(DT_GNU_HASH) is None or not 0 < self._gnu_table.words <= _MAX_BLOOM_WORDS:
            return memoryview(b"\xff" * 8).cast("Q"), 1, 0
        table = self._gnu_table
        bloom = memoryview(self._bytes(table.bloom_at, table.words * 8)).cast("Q")
        return bloom, table.words, table.shift & 31

    def _version_of(self, index: int) -> int:
        table = self._version_table
        return int.from_bytes(self._bytes(table + index * 2, 2), "little") if table else 0

    @cached_property
    def _version_table(self) -> int:
        return 0 if self._tag(_DT_VERSYM) is None else self._table(_DT_VERSYM)

    @cached_property
    def _versions(self) -> dict[int, bytes]:
        """The versions that it defines, by number. The base version is none."""
        versions = {}
        for at, (flags, number, first) in self._entries(_DT_VERDEF, "<2xHH6xII"):
            name = self._name(self._word(at + first), 256)
            versions[_HIDDEN if flags & _BASE_VERSION else number & ~_HIDDEN] = name
        return versions

    @cached_property
    def _version_needs(self) -> dict[int, tuple[bytes, str, bool]]:
        """The name and library of each version that it needs, and if it is weak, by number."""
        needs, count = {}, 0
        for at, (file, first) in self._entries(_DT_VERNEED, "<4xIII"):
            library = self._string(file, 4096)
            for _, (flags, number, name) in self._linked_list(at + first, "<4xHHII"):
                if (count := count + 1) > _MAX_VERSIONS:
                    raise damaged("it needs too many versions")
                is_weak = bool(flags & _WEAK_VERSION)
                needs[number & ~_HIDDEN] = self._name(name, 256), library, is_weak
        return needs

    def _entries(self, tag: int, layout: str) -> Iterable[tuple[int, list[int]]]:
        return () if self._tag(tag) is None else self._linked_list(self._table(tag), layout)

    def _linked_list(self, at: int, layout: str) -> Iterator[tuple[int, list[int]]]:
        """Yield each entry's place and fields. Its last field is the distance to the next."""
        for _ in range(_MAX_VERSIONS):
            *fields, step = struct.unpack(layout, self._bytes(at, struct.calcsize(layout)))
            yield at, fields
            if not step:
                return
            at += step
        raise damaged("its list of versions has no end")
