"""The functions that a PE file imports, and look-ups of those that it exports."""

import struct
from collections.abc import Iterable, Iterator
from itertools import count

from gpufleet_agent.libraries.binary import MAX_IMPORTS, MAX_SYMBOL_NAME_BYTES, Import, damaged
from gpufleet_agent.libraries.pe import EXPORTS, IMPORTS, Pe

_BY_ORDINAL = 1 << 63
_MAX_NAMES_BYTES = 32 << 20


class PeSymbols(Pe):
    def imported(self) -> list[Import]:
        """Return what the loader binds at once. One imported by its ordinal is named "#12"."""
        imports: list[Import] = []
        total = 0
        for index, library in enumerate(self.imports()):
            entry = self._exactly(self._directory(IMPORTS) + index * 20, 20)
            names, addresses = struct.unpack("<I12xI", entry)
            for name in self._imported_names(names or addresses):
                total += len(name)
                if len(imports) == MAX_IMPORTS or total > _MAX_NAMES_BYTES:
                    raise damaged("it imports too many symbols")
                imports.append(Import(name, library=library))
        return imports

    def exported(self, wanted: Iterable[Import]) -> set[Import]:
        return {symbol for symbol in wanted if self._exports(symbol.name)}

    def in_order_of_use(self, symbols: Iterable[Import]) -> list[Import]:
        chosen = set(symbols)
        return [symbol for symbol in dict.fromkeys(self.imported()) if symbol in chosen]

    def _exports(self, name: bytes) -> bool:
        if not (name.startswith(b"#") and name[1:].isdigit() and len(name) < 7):
            return self._export_address(name) is not None
        if not (table := self._directory(EXPORTS)):
            return False
        base, functions, addresses = struct.unpack("<16xII4xI8x", self._exactly(table, 40))
        index = int(name[1:]) - base
        return bool(0 <= index < functions and self._number(addresses + index * 4, 4))

    def _imported_names(self, table: int) -> Iterator[bytes]:
        for address in count(table, 8):
            if not (entry := self._number(address, 8)):
                return
            if entry & _BY_ORDINAL:
                yield b"#%d" % (entry & 0xFFFF)
            else:
                # A hint of two bytes comes first.
                yield self._name(entry + 2, MAX_SYMBOL_NAME_BYTES) or b"?"
