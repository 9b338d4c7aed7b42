"""glibc's dynamic loader, replayed over facts.

For each name, in order: a library already loaded, as by LD_PRELOAD; the RPATH of the caller, of
what loaded it, and of the executable, unless the caller has a RUNPATH; LD_LIBRARY_PATH; the
caller's own RUNPATH; ld.so.cache; the default folders. A library opened with `dlopen` inherits
only the executable's.
"""

import copy
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import repeat
from typing import NamedTuple

from gpufleet_compat.catalogue.nvidia import canonical_name
from gpufleet_proto import paths
from gpufleet_proto.facts_pb2 import Environment, Folder, Library, Probe, SystemLibraries
from gpufleet_proto.libraries import is_driver_library
from gpufleet_proto.variables import UNKNOWABLE

LIBRARY_PATH = "LD_LIBRARY_PATH"
PRELOAD = "LD_PRELOAD"
CACHE = "ld.so.cache"
EXECUTABLE = "the interpreter"
BY_PATH = "a path in the framework's code"

# A folder, and the search path that names it.
Place = tuple[str, str]


# Never changed, but not frozen: that would make each take three times as long to build.
@dataclass(slots=True)
class LoadedLibrary:
    library: Library
    # The folder, as the search path spells it, and which search path that was.
    folder: str = ""
    via: str = ""
    needed_by: "LoadedLibrary | None" = None
    # Places ahead of it in the search that could not be read.
    doubts: tuple[str, ...] = ()

    @property
    def was_read(self) -> bool:
        """Whether it could be read. If not, nothing that it opens can be called missing."""
        return self.library.probe.state != Probe.UNREADABLE


@dataclass(frozen=True)
class Missing:
    name: str
    caller: Library
    # It is linked, so the import fails. Otherwise the framework does without the GPU.
    fails_import: bool
    doubts: tuple[str, ...]
    # On Windows, the kinds of place that were searched, since those depend on the call.
    searched: tuple[str, ...] = ()


class Opening(NamedTuple):
    """One call of `dlopen`: the keys in `loaded` of what it asked for, and of all it added."""

    roots: list[str]
    added: list[str]


class _SearchPaths(NamedTuple):
    has_runpath: bool
    rpath: list[Place]
    runpath: list[Place]


class LibraryIndex:
    """The libraries on the way to CUDA that one environment could see, by folder and name."""

    def __init__(self, system: SystemLibraries, environment: Environment) -> None:
        self.system, self.environment = system, environment
        self.system_is_unread = system.probe.state in (Probe.UNREADABLE, Probe.NOT_COLLECTED)
        self.folders: list[Folder] = [*environment.folders, *system.folders]
        self.libraries = {
            (path, canonical_name(library.name)): library
            for folder in self.folders
            for path in [folder.path.rstrip("/")]
            for library in folder.libraries[:]
        }
        self.preloads = {library.path: library for library in environment.preloads}
        self.cached = {library.name: library for library in reversed(system.cache)}
        self.unreadable = {
            paths.key(folder.path): folder.probe.detail
            for folder in self.folders
            if folder.probe.state == Probe.UNREADABLE
        }
        defaults = [(folder, "the default folders") for folder in system.default_folders]
        self.last_places = [("", CACHE), *defaults]
        # A message's fields are slow to read, and it has no hash, so these go by its `id`. Each
        # entry holds the library, so that no other can get that `id`.
        self._needs: dict[int, tuple[Library, list[str]]] = {}
        self._search_paths: dict[int, tuple[Library, _SearchPaths]] = {}

    @cached_property
    def by_folder(self) -> dict[str, dict[str, Library]]:
        """The libraries, by `paths.key` of the folder and then by name."""
        folders: dict[str, dict[str, Library]] = {}
        for (folder, name), library in self.libraries.items():
            folders.setdefault(paths.key(folder), {})[name] = library
        return folders

    def copies(self, name: str) -> list[tuple[str, Library]]:
        """Return the folder and library of every copy, the environment's own first."""
        name = canonical_name(name)
        return [(key[0], library) for key, library in self.libraries.items() if key[1] == name]

    @cached_property
    def whole(self) -> "WholeIndex":
        return WholeIndex(self.system, self.environment)

    def search_paths_of(self, library: Library) -> _SearchPaths:
        if not (known := self._search_paths.get(id(library))):
            name, has_runpath = library.name, library.has_runpath
            rpath = zip([] if has_runpath else library.rpath[:], repeat(f"the RPATH of {name}"))
            runpath = zip(library.runpath[:], repeat(f"the RUNPATH of {name}"))
            found = _SearchPaths(has_runpath, [*rpath], [*runpath])
            known = self._search_paths[id(library)] = library, found
        return known[1]

    def needs_of(self, library: Library) -> list[str]:
        if not (known := self._needs.get(id(library))):
            needs = [*map(canonical_name, self._needed(library))]
            known = self._needs[id(library)] = library, needs
        return known[1]

    def _needed(self, library: Library) -> list[str]:
        return library.needed[:]

    def in_cache(self, name: str, caller: Library) -> Library | None:
        return self.cached.get(name)


class WholeIndex(LibraryIndex):
    """Every library that compiled code needs. A process with this index follows them all."""

    def __init__(self, system: SystemLibraries, environment: Environment) -> None:
        super().__init__(system, environment)
        linked = environment.linked[:]
        self._cached_others = {library.name: library for library in linked if library.is_cached}
        self.by_path = {library.path: library for library in linked}
        self.libraries = {key: self._with_symbols(lib) for key, lib in self.libraries.items()}
        self.cached = {name: self._with_symbols(lib) for name, lib in self.cached.items()}
        for library in linked:
            if not library.is_cached or library.name not in self.cached:
                key = paths.parent(library.path), canonical_name(library.name)
                self.libraries.setdefault(key, library)

    def _with_symbols(self, library: Library) -> Library:
        """Return the environment's reading of a system's file, unless a plan has replaced it."""
        read = self.by_path.get(library.path)
        is_same = read and (read.real_path, read.version) == (library.real_path, library.version)
        return read if read and is_same else library

    def _needed(self, library: Library) -> list[str]:
        others = [] if is_driver_library(library.name) else library.other_needed[:]
        return library.needed[:] + others

    def in_cache(self, name: str, caller: Library) -> Library | None:
        if library := self.cached.get(name):
            return library
        return self._cached_others.get(name) if name in caller.other_needed[:] else None


class Process:
    def __init__(
        self, files: LibraryIndex, executable: Library, library_path: Sequence[str]
    ) -> None:
        self.files = files
        self.executable = executable
        self.library_path = list(library_path)
        self.loaded: dict[str, LoadedLibrary] = {}
        self.missing: dict[str, Missing] = {}
        # In memory from the start. Each joins `loaded` once the framework asks for its name.
        self.preloaded: dict[str, LoadedLibrary] = {}
        self._preload_doubts: tuple[str, ...] = ()
        self.openings: list[Opening] = []
        # Gives the copy that a package's own code opens by path, if the search finds none.
        self.shipped: Callable[[str], Library | None] = lambda _name: None

    def restarted(self) -> "Process":
        """Return this process as it was when it started."""
        fresh = Process(self.files, self.executable, self.library_path)
        fresh.preloaded, fresh._preload_doubts = self.preloaded, self._preload_doubts
        fresh.shipped = self.shipped
        return fresh

    def continued(self) -> "Process":
        """Return a copy with what is loaded so far, and no record of how it came to be."""
        later = copy.copy(self)
        later.loaded, later.missing, later.openings = dict(self.loaded), {}, []
        return later

    def adopt(self, trial: "Process") -> None:
        """Take over what a `restarted` copy has loaded, while this one has loaded nothing."""
        self.loaded, self.openings = trial.loaded, trial.openings
        for name, missing in trial.missing.items():
            self.missing.setdefault(name, missing)

    def preload(self, entries: Sequence[str]) -> None:
        """Load LD_PRELOAD's entries, and then what they need. One that is not there is skipped."""
        start, doubts = self.restarted(), []
        for entry in entries:
            library = self._preload_named(entry)
            if library and library.probe.state == Probe.UNREADABLE:
                doubts.append(library.probe.detail)
            elif library:
                opened = LoadedLibrary(
                    library, paths.parent(library.path), PRELOAD, None, tuple(doubts)
                )
                start.loaded.setdefault(library.name, opened)
        is_whole = isinstance(self.files, WholeIndex)
        if is_whole:
            start.loaded[EXECUTABLE] = LoadedLibrary(self.executable)
        start._add(dict(start.loaded), partial(start._find, at_import=True))
        self.preloaded, self._preload_doubts = start.loaded, tuple(doubts)
        if is_whole:
            # Whoever can start Python has these from somewhere.
            start.open_name("libc.so.6", LoadedLibrary(Library(other_needed=["libc.so.6"])))
            self.preloaded |= {name: LoadedLibrary(Library(name=name)) for name in start.missing}
        else:
            # Python itself does not start without these.
            self.missing.update(start.missing)

    def _preload_named(self, entry: str) -> Library | None:
        files = self.files
        if entry in files.preloads or "/" in entry:
            return files.preloads.get(entry)
        program = LoadedLibrary(self.executable)
        folders = [folder for folder, _ in self.search_path(program)]
        copies = [files.preloads.get(f"{folder.rstrip('/')}/{entry}") for folder in folders]
        copies.append(files.cached.get(entry))
        copies += [files.preloads.get(f"{path}/{entry}") for path in files.system.default_folders]
        return next(filter(None, copies), None)

    def open_file(self, library: Library, *, at_import: bool = True) -> LoadedLibrary:
        """Replay `dlopen` with a path."""
        folder = paths.parent(library.path)
        opened = LoadedLibrary(library, folder, BY_PATH, None, self._preload_doubts)
        opened = self.preloaded.get(library.name, opened)
        if library.name not in self.loaded:
            self._add({library.name: opened}, partial(self._find, at_import=at_import))
        return self.loaded[library.name]

    def import_module(self, library: Library) -> None:
        """Replay the import of a compiled module, whose file name other packages may use too."""
        if library.path not in [loaded.library.path for loaded in self.loaded.values()]:
            opened = LoadedLibrary(library, paths.parent(library.path), BY_PATH)
            self._add({library.path: opened}, self._finder_for(library))

    def _finder_for(self, module: Library) -> "Finder":
        return partial(self._find, at_import=True)

    def open_name(self, name: str, caller: LoadedLibrary) -> LoadedLibrary | None:
        """Replay `dlopen` with a bare name."""
        find = partial(self._find, at_import=False)
        if name not in self.loaded and (loaded := find(name, caller)):
            opened = LoadedLibrary(loaded.library, loaded.folder, loaded.via, None, loaded.doubts)
            self._add({name: opened}, find)
        return self.loaded.get(name)

    def would_miss(self, name: str, caller: LoadedLibrary) -> Missing | None:
        """Return what `open_name` would record as missing, without loading anything."""
        trial = self.restarted()
        trial.open_name(name, caller)
        return trial.missing.get(name)

    def search_path(self, caller: LoadedLibrary) -> list[Place]:
        """Return each folder searched before the cache, with the search path that names it."""
        paths_of = self.files.search_paths_of
        own, places = paths_of(caller.library), []
        if not own.has_runpath:
            link: LoadedLibrary | None = caller
            while link:
                places += paths_of(link.library).rpath
                link = link.needed_by
            places += paths_of(self.executable).rpath
        return [*places, *zip(self.library_path, repeat(LIBRARY_PATH)), *own.runpath]

    def _add(self, opened: Mapping[str, LoadedLibrary], find: "Finder") -> None:
        """Load libraries, and then breadth first all that they need."""
        self.loaded.update(opened)
        opening = Opening(list(opened), list(opened))
        self.openings.append(opening)
        queue = deque(opened.values())
        is_whole = isinstance(self.files, WholeIndex)
        while queue:
            caller = queue.popleft()
            if is_whole:
                library = caller.library
                self.loaded.setdefault(canonical_name(library.soname or library.name), caller)
            for needed in self.files.needs_of(caller.library):
                if needed not in self.loaded and (loaded := find(needed, caller)):
                    self.loaded[needed] = loaded
                    opening.added.append(needed)
                    queue.append(loaded)

    def _find(self, name: str, caller: LoadedLibrary, at_import: bool) -> LoadedLibrary | None:
        if name in self.preloaded:
            return self.preloaded[name]
        files, doubts = self.files, list(self._preload_doubts)
        if isinstance(files, WholeIndex) and (library := files.by_path.get(name)):
            return LoadedLibrary(library, paths.parent(name), "its path", caller)
        for folder, via in self.search_path(caller) + files.last_places:
            if via == CACHE:
                library = files.in_cache(name, caller.library)
                folder = paths.parent(library.path) if library else ""
                if files.system_is_unread:
                    doubts.append(f"{CACHE} was not read: {files.system.probe.detail}")
            else:
                library = files.libraries.get((folder.rstrip("/"), name))
            if library:
                return LoadedLibrary(library, folder, via, caller, tuple(doubts))
            if UNKNOWABLE in folder:
                doubts.append(f"part of {via} cannot be told by reading")
            elif files.unreadable and folder.rstrip("/") in files.unreadable:
                doubts.append(files.unreadable[folder.rstrip("/")])
        return self._not_found(Missing(name, caller.library, at_import, tuple(doubts)))

    def _not_found(self, missing: Missing) -> LoadedLibrary | None:
        if library := self.shipped(missing.name):
            return LoadedLibrary(library, paths.parent(library.path), BY_PATH)
        self.missing.setdefault(missing.name, missing)
        return None


Finder = Callable[[str, LoadedLibrary], LoadedLibrary | None]


def library_path_of(value: str) -> list[str]:
    """Relative and empty entries depend on where a program is started, so they find nothing."""
    entries = value.replace(";", ":").split(":")
    return [entry for entry in entries if entry.startswith("/") or UNKNOWABLE in entry]
