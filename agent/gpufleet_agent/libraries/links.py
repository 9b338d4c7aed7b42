"""Looks up each library's imports, and records those that depend on which copies are loaded."""

import os
from collections.abc import Iterator, Set
from contextlib import suppress
from itertools import islice

from gpufleet_agent.libraries import native
from gpufleet_agent.libraries.binary import Import
from gpufleet_agent.libraries.copies import Copies, needs_of
from gpufleet_agent.libraries.symbols import SymbolFile
from gpufleet_agent.system import files, paths
from gpufleet_proto.facts_pb2 import Environment, Library, Probe, Symbol
from gpufleet_proto.libraries import is_driver_library

_MAX_GROUPS = 256
_MAX_BESIDE = 128
_MAX_REPORTED_NAME = 1024
_NOTHING: frozenset[Import] = frozenset()


def read_links(environment: Environment, host_root: str) -> None:
    """Fill in `linked`, and the doubtful symbols of every library in the environment's facts."""
    roots = [library for library in _roots(environment) if library.path]
    try:
        copies = Copies(environment, roots, host_root)
    except OSError as error:
        for library in roots:
            library.symbols_probe.CopyFrom(files.unreadable(error))
        return
    _Lookups(copies, environment).record_doubtful()
    # An entry point is also one of its distribution's modules, and lies in a folder.
    for library in roots:
        if (first := copies.by_path[library.path]) is not library:
            library.symbols_probe.CopyFrom(first.symbols_probe)
            library.doubtful_symbols.extend(first.doubtful_symbols)
    environment.linked.extend(sorted(copies.found, key=lambda library: library.path))


def _roots(environment: Environment) -> Iterator[Library]:
    yield environment.interpreter
    yield from environment.preloads
    for folder in environment.folders:
        yield from (library for library in folder.libraries if not is_driver_library(library.name))
    for site in environment.sites:
        yield from (entry for build in site.builds for entry in build.entry_points)
        yield from (module.library for found in site.distributions for module in found.modules)


class _Lookups:
    def __init__(self, copies: Copies, environment: Environment) -> None:
        interpreter = environment.interpreter
        self._sites = [site.path for site in environment.sites]
        self._copies, self._interpreter = copies, interpreter
        self._files: dict[str, SymbolFile] = {}
        # Python and what it links are in every library's scope.
        self._global = [[interpreter]] if interpreter.path else []
        self._global += filter(None, self._certain([*needs_of(interpreter)]))
        is_python = native.START_OF_PYTHON and self._certainly_defined(
            frozenset([native.START_OF_PYTHON]), self._global
        )
        self._knows_python = bool(is_python)
        if not is_python:
            self._global += filter(None, self._certain(native.always_loaded()))

    def record_doubtful(self) -> None:
        libraries = self._copies.by_path.values()
        doubtful: dict[str, list[Import]] = {}
        for library in libraries:
            if library.probe.state == Probe.READ:
                library.symbols_probe.CopyFrom(files.read())
        for library in libraries:
            if library.probe.state == Probe.READ and library is not self._interpreter:
                try:
                    doubtful[library.path] = self._doubtful(library)
                except OSError as error:
                    _mark_damaged(library, error)
        wanted = frozenset(symbol for symbols in doubtful.values() for symbol in symbols)
        anywhere = frozenset(s for s in wanted if not native.is_bound_to_library(s))
        definers: dict[Import, list[str]] = {}
        for library in libraries:
            for symbol in self._exported(library, anywhere) or ():
                definers.setdefault(symbol, []).append(library.path)
        for symbol in wanted - anywhere:
            named = self._copies.by_name[paths.comparable(symbol.library)]
            definers[symbol] = [c.path for c in named if self._exported(c, frozenset([symbol]))]
        self._look_beside(doubtful, definers)
        for path, symbols in doubtful.items():
            _record(self._copies.by_path[path], symbols, definers)

    def _look_beside(
        self, doubtful: dict[str, list[Import]], definers: dict[Import, list[str]]
    ) -> None:
        """Look for what is defined nowhere in each plug-in's own folder, where its host may lie."""
        by_folder: dict[str, set[Import]] = {}
        for path, symbols in doubtful.items():
            undefined = {s for s in symbols if s not in definers}
            if undefined and any(files.is_under(path, site) for site in self._sites):
                by_folder.setdefault(os.path.dirname(path), set()).update(undefined)
        for folder, undefined in by_folder.items():
            beside = (p for p in files.paths_in(folder) if p not in self._copies.by_path)
            beside = (p for p in beside if native.may_be_library(os.path.basename(p)))
            for path in islice(beside, _MAX_BESIDE):
                with suppress(OSError):
                    for symbol in SymbolFile(path).exported(frozenset(undefined)):
                        definers.setdefault(symbol, []).append(path)

    def _doubtful(self, library: Library) -> list[Import]:
        if library.path in self._copies.trusted:
            return []
        file = self._file(library)
        links_driver = any(map(is_driver_library, (*library.needed, *library.other_needed)))
        by_library: dict[str, list[Import]] = {}
        for symbol in file.imports():
            if not native.comes_from_outside(symbol, links_driver, self._knows_python):
                by_library.setdefault(paths.comparable(symbol.library), []).append(symbol)
        versions, left = [], set(by_library.pop("", ()))
        needs = needs_of(library)
        for name, symbols in by_library.items():
            # With no copy, the loader stops before it comes to symbols.
            if name in needs and (named := self._copies.by_name.get(name)):
                found = self._certainly_defined(frozenset(symbols), [named])
                versions += [s for s in symbols if not s.name and s not in found]
                left.update(s for s in symbols if s.name and s not in found)
        scope = self._certain(needs)
        if all(scope):
            free = frozenset(s for s in left if not native.is_bound_to_library(s))
            left -= self._certainly_defined(free, [*self._global[:1], *scope, *self._global[1:]])
        else:
            left = set(filter(native.is_bound_to_library, left))
        return versions + (file.in_order_of_use(frozenset(left)) if left else [])

    def _certain(self, names: list[str]) -> list[list[Library]]:
        """Return the copies of each name, and of each that all copies of one of those need."""
        seen, scope = set(names), []
        for name in names:
            copies = self._copies.by_name.get(name, [])
            scope.append(copies)
            needs = [needs_of(copy) for copy in copies] or [[]]
            for other in needs[0]:
                if other not in seen and all(other in need for need in needs[1:]):
                    seen.add(other)
                    names.append(other)
        return scope

    def _certainly_defined(
        self, wanted: frozenset[Import], scope: list[list[Library]]
    ) -> Set[Import]:
        """Return the symbols that all readable copies of one of the libraries define."""
        left = wanted
        for copies in scope:
            if not left:
                break
            answers = [self._exported(copy, left) for copy in copies]
            if read := [answer for answer in answers if answer is not None]:
                left = left - frozenset(read[0]).intersection(*read[1:])
        return wanted - left

    def _exported(self, library: Library, wanted: frozenset[Import]) -> Set[Import] | None:
        if library.probe.state != Probe.READ or library.symbols_probe.state == Probe.UNREADABLE:
            return None
        if library.path in self._copies.trusted:
            return wanted
        try:
            return self._file(library).exported(wanted) if wanted else _NOTHING
        except OSError as error:
            _mark_damaged(library, error)
            return None

    def _file(self, library: Library) -> SymbolFile:
        if library.path not in self._files:
            self._files[library.path] = SymbolFile(library.path)
        return self._files[library.path]


def _mark_damaged(library: Library, error: OSError) -> None:
    library.symbols_probe.CopyFrom(files.unreadable(f"{library.path}: {error.strerror}"))


def _record(library: Library, symbols: list[Import], definers: dict[Import, list[str]]) -> None:
    """Record each version, and the first of the symbols that the same libraries define."""
    groups: dict[tuple[object, ...], Symbol] = {}
    for symbol in symbols:
        defined_in = sorted(definers.get(symbol, ()))
        bound_to = symbol.library if native.is_bound_to_library(symbol) else ""
        key = (b"" if symbol.name else symbol.version, bound_to, *defined_in)
        if key in groups:
            groups[key].others += 1
            continue
        groups[key] = Symbol(
            name=symbol.name[:_MAX_REPORTED_NAME].decode("utf-8", "replace"),
            version=symbol.version.decode("utf-8", "replace") or None,
            library=symbol.library or None,
            defined_in=defined_in,
        )
    if len(groups) > _MAX_GROUPS:
        why = f"{library.path}: its symbols are spread over too many libraries"
        library.symbols_probe.CopyFrom(files.unreadable(why))
    else:
        library.doubtful_symbols.extend(groups.values())
