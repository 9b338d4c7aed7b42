"""A library's imports and exports, each read once for all its hard links."""

from collections.abc import Iterator, Set
from contextlib import contextmanager

from gpufleet_agent.libraries import native
from gpufleet_agent.libraries.binary import Import
from gpufleet_agent.libraries.file_cache import FileCache, identity_of
from gpufleet_agent.system import files

# Each holds at most about 20 MB. PyTorch takes a sixth of that.
_MAX_REMEMBERED = 100_000
_imports: FileCache[list[Import]] = FileCache(_MAX_REMEMBERED)
_used: FileCache[list[Import]] = FileCache(_MAX_REMEMBERED)
# For each file, the symbols that were found, and a hash of each set that was asked for.
_exports: FileCache[tuple[set[Import], set[int]]] = FileCache(2 * _MAX_REMEMBERED)


class SymbolFile:
    """Each method raises OSError if the file is damaged."""

    def __init__(self, path: str) -> None:
        self._path, self._identity = path, identity_of(path)
        self._binary: native.Symbols | None = None

    def imports(self) -> list[Import]:
        if (known := _imports.get(self._identity)) is None:
            with self._opened() as binary:
                known = binary.imported()
            _imports.put(self._identity, known, len(known) + 1)
        return known

    def exported(self, wanted: frozenset[Import]) -> Set[Import]:
        found, asked = _exports.get(self._identity) or (set(), set())
        if hash(wanted) not in asked and not wanted <= found:
            with self._opened() as binary:
                new = binary.exported(wanted - found)
            found |= new
            asked.add(hash(wanted))
            _exports.put(self._identity, (found, asked), len(new) + 1)
        return wanted & found

    def in_order_of_use(self, symbols: frozenset[Import]) -> list[Import]:
        key = self._identity, hash(symbols)
        if (known := _used.get(key)) is None:
            with self._opened() as binary:
                known = binary.in_order_of_use(symbols)
            _used.put(key, known, len(known) + 1)
        return known

    @contextmanager
    def _opened(self) -> Iterator[native.Symbols]:
        with files.open_regular(self._path) as file:
            # Look-ups jump about, so a buffer would only be filled in vain.
            raw = getattr(file, "raw", file)
            self._binary = self._binary or native.Symbols(raw)
            self._binary.read_from(raw)
            yield self._binary
