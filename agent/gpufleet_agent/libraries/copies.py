"""Finds every copy of each library that an environment's compiled code may load."""

import contextlib
import os
import re
from collections.abc import Iterable

from gpufleet_agent.libraries import native
from gpufleet_agent.libraries.folders import search_folders
from gpufleet_agent.libraries.library import read_library
from gpufleet_agent.system import files, paths
from gpufleet_proto.facts_pb2 import Environment, Library
from gpufleet_proto.libraries import is_driver_library

MAX_LIBRARIES = 4000
_MAX_RECORD_BYTES = 16 << 20
_MAX_SHIPPED_COPIES = 8
_METADATA_FOLDER = re.compile(r"(\w[\w.]*)-(\d[\w.+!]{0,63})\.dist-info")


def needs_of(library: Library) -> list[str]:
    """Return the names that it links. The driver belongs to the host, so it is left out."""
    names = (*library.needed, *library.other_needed)
    return [paths.comparable(name) for name in names if not is_driver_library(name)]


class SystemLibraries:
    """The places that the loader searches last."""

    def __init__(self, root: str) -> None:
        self.root = root
        self.default_folders = list(dict.fromkeys(native.default_folders(root)))
        self.cache: dict[str, list[str]] = {}
        # If it cannot be read, the system's own facts say so.
        with files.recording(), contextlib.suppress(OSError):
            for name, path in native.cache_entries(root):
                self.cache.setdefault(name, []).append(path)

    def paths_of(self, name: str) -> list[str]:
        """Return where the loader would try, in order."""
        return [*self.cache.get(name, ()), *(files.join(f, name) for f in self.default_folders)]

    def or_this_machine(self) -> "SystemLibraries":
        """Return it, unless it has no C library: such a root stands in for the hardware alone."""
        runs_programs = all(
            name in self.cache or any(map(files.is_file, self.paths_of(name)))
            for name in native.always_loaded()
        )
        return self if runs_programs else SystemLibraries("")


class Copies:
    """The libraries that are reached from some roots, by any search path of any launch."""

    def __init__(self, environment: Environment, roots: Iterable[Library], host_root: str) -> None:
        self._environment, self._host = environment, SystemLibraries(host_root)
        self._c_library_root = self._host.or_this_machine()
        self._shared = [*search_folders(environment.interpreter)]
        self._shared += native.searched_folders(environment)
        self._listings: dict[str, dict[str, str]] = {}
        self._asked: set[str] = set()
        # The folders that each library inherits from those that need it.
        self._inherited: dict[str, dict[str, None]] = {}
        self._pending: list[Library] = []
        self.by_path: dict[str, Library] = {}
        self.by_name: dict[str, list[Library]] = {}
        # Those that are not among the roots.
        self.found: list[Library] = []
        # The paths of Windows' own DLLs, of which it may pick another version by a manifest.
        self.trusted: set[str] = set()
        for root in roots:
            self._add(root)
        for name in native.always_loaded():
            self._ask_system(name)
        # A framework may open these by name.
        for name in filter(native.is_loadable_name, self._host.cache):
            if not is_driver_library(name):
                self._ask_system(name)
        self._follow()
        searched: set[str] = set()
        while absent := self._asked - self.by_name.keys() - searched:
            searched |= absent
            self._search_records(absent)
            self._follow()

    def _add(self, library: Library) -> None:
        if library.path in self.by_path:
            return
        if len(self.by_path) == MAX_LIBRARIES:
            raise OSError(f"it links more than {MAX_LIBRARIES:,} libraries")
        self.by_path[library.path] = library
        for name in filter(None, (library.name, library.soname)):
            self.by_name.setdefault(paths.comparable(name), []).append(library)
        self._inherited[library.path] = {}
        self._pending.append(library)

    def _read(self, path: str, name: str | None = None) -> Library | None:
        if path not in self.by_path and (library := read_library(path, name=name)):
            if native.is_part_of_system(library, self._host.root):
                self.trusted.add(path)
                library.ClearField("needed")
                library.ClearField("other_needed")
            self._add(library)
            self.found.append(library)
        return self.by_path.get(path)

    def _follow(self) -> None:
        while self._pending:
            library = self._pending.pop()
            handed_on = self._inherited[library.path] | dict.fromkeys(native.handed_on(library))
            folders = dict.fromkeys([*handed_on, *library.runpath, *self._shared])
            for name in needs_of(library):
                self._ask_system(name)
                places = (self._listing(folder).get(name) for folder in folders)
                for copy in filter(None, map(self._read, filter(None, places))):
                    if not handed_on.keys() <= self._inherited[copy.path].keys():
                        self._inherited[copy.path] |= handed_on
                        self._pending.append(copy)

    def _ask_system(self, name: str) -> None:
        if name in self._asked:
            return
        self._asked.add(name)
        if "/" in name:
            if name.startswith("/"):
                self._read(name, name)
            return
        system = self._host if native.is_loadable_name(name) else self._c_library_root
        for path in system.cache.get(name, ()):
            if library := self._read(path, name):
                library.is_cached = True
                return
        for folder in system.default_folders:
            if self._read(files.join(folder, name)):
                return
        # Only now can a change to the cache matter. Otherwise each install would cause a rescan.
        native.watch_cache(system.root)

    def _listing(self, folder: str) -> dict[str, str]:
        if folder not in self._listings:
            try:
                names = files.names_in(folder)
            except OSError:
                names = []
            self._listings[folder] = {
                paths.comparable(name): files.join(folder, name)
                for name in names
                if native.may_be_library(name)
            }
        return self._listings[folder]

    def _search_records(self, names: set[str]) -> None:
        """Read the copies that distributions ship off every search path, to open by themselves."""
        for site in self._environment.sites:
            for folder in files.paths_in(site.path):
                if not (match := _METADATA_FOLDER.fullmatch(os.path.basename(folder))):
                    continue
                # A record changes only with its site folder.
                with files.recording():
                    record = files.read_text_or_empty(f"{folder}/RECORD", _MAX_RECORD_BYTES)
                for below in _recorded_as(record, names):
                    path = files.real_path(os.path.dirname(files.join(site.path, below)))
                    if library := self._read(files.join(path, os.path.basename(below))):
                        library.package.name = re.sub(r"[-_.]+", "-", match[1]).lower()
                        library.package.version = match[2]


def _recorded_as(record: str, names: set[str]) -> list[str]:
    comparable = record.lower() if os.name == "nt" else record
    if not any(f"{name}," in comparable for name in names):
        return []
    recorded = (line.rsplit(",", 2)[0] for line in record.splitlines())
    wanted = [path for path in recorded if paths.comparable(path.rpartition("/")[2]) in names]
    wanted = [path for path in wanted if not path.startswith(("..", "/"))]
    return wanted[: _MAX_SHIPPED_COPIES * len(names)]
