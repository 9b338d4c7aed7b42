"""Why a replayed `dlopen` would fail: a library, a version or a symbol that is not there.

Python, ctypes and the frameworks all open with RTLD_NOW, so every new library is bound at once. A
symbol comes from the program, from a library opened with RTLD_GLOBAL, or from any library that the
opened one needs, however indirectly.
"""

from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass

from gpufleet_compat.catalogue.nvidia import canonical_name, library_of
from gpufleet_compat.loader.glibc import LoadedLibrary, Opening, Process
from gpufleet_compat.loader.windows import DllProcess
from gpufleet_proto import paths
from gpufleet_proto.facts_pb2 import Library, Probe, Symbol
from gpufleet_proto.libraries import is_driver_library


@dataclass(frozen=True)
class LinkFault:
    """One reason why `opened` fails. With neither `missing` nor `symbol`, `user` is unreadable."""

    opened: LoadedLibrary
    # The library that asks.
    user: Library
    missing: str = ""
    symbol: Symbol | None = None
    # The loaded library that should have had the symbol, if that can be told.
    provider: LoadedLibrary | None = None
    # Why it may load after all.
    doubts: tuple[str, ...] = ()


def scope_of(process: Process, names: Iterable[str]) -> list[LoadedLibrary]:
    """Return the loaded libraries of these names, and breadth first all that they need."""
    queue = list(names)
    seen, scope = set(queue), []
    for name in queue:
        if loaded := process.loaded.get(name):
            scope.append(loaded)
            queue += (new := [n for n in process.files.needs_of(loaded.library) if n not in seen])
            seen.update(new)
    return scope


def faults_of(
    process: Process,
    opening: Opening,
    global_scope: Sequence[LoadedLibrary],
    also_global: Container[str] = (),
) -> list[LinkFault]:
    """Return the faults of the first kind that the loader meets. `also_global` holds paths."""
    # What Python starts with is bound lazily.
    names = [name for name in opening.added if name not in process.preloaded]
    added = [process.loaded[name] for name in names if name in process.loaded]
    if not any(_may_fail(process, loaded.library) for loaded in added):
        return []
    if not (scope := scope_of(process, opening.roots)):
        return []
    for loaded in scope:
        library = loaded.library
        for probe in (library.probe, library.symbols_probe):
            if probe.state == Probe.UNREADABLE and not is_driver_library(library.name):
                is_new = any(loaded is new for new in added)
                return [LinkFault(scope[0], library, doubts=(probe.detail,))] if is_new else []
    if missing := list(_missing(process, scope[0], added)):
        return missing
    needs = (name for loaded in scope for name in process.files.needs_of(loaded.library))
    if any(name not in process.loaded and not is_driver_library(name) for name in needs):
        return []  # An earlier opening has failed for it.
    visible = [*process.preloaded.values(), *global_scope, *scope]
    # Versions are checked first. Then what is needed is bound before what needs it.
    wanted = [(new, s) for new in added for s in new.library.doubtful_symbols if not s.name]
    wanted += [(new, s) for new in added[::-1] for s in new.library.doubtful_symbols if s.name]
    faults = []
    for user, symbol in wanted:
        name = canonical_name(symbol.library)
        named = process.loaded.get(name)
        if not symbol.name or isinstance(process, DllProcess):
            is_found = not named or _may_define(named, symbol)
        else:
            is_found = any(path in also_global for path in symbol.defined_in)
            is_found |= _has_host_beside(process, user.library, symbol)
            is_found |= any(loaded.library.path in symbol.defined_in for loaded in visible)
            # Only what a plan has put in, or the catalogue, is not examined.
            suspects = [named] if named else scope if user.library.other_needed else []
            is_found |= any(_may_define(loaded, symbol) for loaded in suspects)
        if not is_found:
            provider = named or _other_copy(symbol, visible) or _by_prefix(symbol, scope)
            doubts = provider.doubts if provider else ()
            faults.append(LinkFault(scope[0], user.library, "", symbol, provider, doubts))
    return faults


def _may_fail(process: Process, library: Library) -> bool:
    """Return False for a library that was read whole, and lacks no library or symbol."""
    return (
        bool(library.doubtful_symbols)
        or Probe.UNREADABLE in (library.probe.state, library.symbols_probe.state)
        or not process.missing.keys().isdisjoint(process.files.needs_of(library))
    )


def _missing(
    process: Process, opened: LoadedLibrary, added: list[LoadedLibrary]
) -> Iterator[LinkFault]:
    seen = set()
    for user in added:
        for name in process.files.needs_of(user.library):
            is_absent = name in process.missing and name not in process.loaded
            # The driver has rules of its own.
            if is_absent and name not in seen and not is_driver_library(name):
                seen.add(name)
                yield LinkFault(opened, user.library, name, doubts=process.missing[name].doubts)


def _may_define(loaded: LoadedLibrary, symbol: Symbol) -> bool:
    library = loaded.library
    if library.symbols_probe.state == Probe.READ:
        return library.path in symbol.defined_in
    return not is_driver_library(library.name)


def _has_host_beside(process: Process, plug_in: Library, symbol: Symbol) -> bool:
    """Return whether its package has it in the same folder, and so opens that file globally."""
    folder = paths.parent(plug_in.path)
    is_beside = folder in map(paths.parent, symbol.defined_in)
    return is_beside and any(
        paths.is_under(folder, s.path) for s in process.files.environment.sites
    )


def _by_prefix(symbol: Symbol, scope: list[LoadedLibrary]) -> LoadedLibrary | None:
    """Return the library that a symbol is named after, as ncclCommRegister is after libnccl."""
    stems = {library_of(loaded.library.name).lower(): loaded for loaded in scope[1:]}
    name = symbol.name.lstrip("_").lower()
    fitting = (stem for stem in stems if len(stem) > 2 and name.startswith(stem))
    return stems.get(max(fitting, key=len, default=""))


def _other_copy(symbol: Symbol, visible: list[LoadedLibrary]) -> LoadedLibrary | None:
    """Return the loaded library of which another copy has the symbol."""
    names = {paths.name(path) for path in symbol.defined_in}
    return next((loaded for loaded in visible if loaded.library.name in names), None)
