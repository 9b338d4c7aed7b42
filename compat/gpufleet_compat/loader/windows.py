"""Windows' loader, replayed over facts.

A DLL that is already loaded is used again, and names match in any letter case. Where the rest are
looked for depends on the call that started the load, and holds for all that it imports.
"""

import ntpath
import re
from collections.abc import Sequence
from functools import partial

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.loader.glibc import (
    BY_PATH,
    Finder,
    LibraryIndex,
    LoadedLibrary,
    Missing,
    Process,
    WholeIndex,
)
from gpufleet_compat.model.versions import is_older
from gpufleet_proto import paths
from gpufleet_proto.facts_pb2 import Environment, Library
from gpufleet_proto.variables import UNKNOWABLE, entries_in

PATH = "PATH"
APPLICATION = "python.exe's folder"
SYSTEM = "Windows' own folders"
OWN_FOLDER = "the framework's own folder"
ADDED = "os.add_dll_directory"
ZLIB = "zlibwapi.dll"

_VISUAL_CPP = re.compile(r"(msvcp|vcruntime|concrt|vcomp|libomp)140[\w.]*\.dll")
_IN_EVERY_WINDOWS = [f"{name}.dll" for name in ("ntdll", "kernel32", "msvcrt", "advapi32")]
# Other delay imports, such as the profiler's, may never be called.
_USED_BY_EVERY_JOB = ("cudart", "cublas", "cudnn", "zlibwapi")

# Each folder, with the reason why it is searched.
Order = list[tuple[str, str]]


def is_visual_cpp(name: str) -> bool:
    return _VISUAL_CPP.fullmatch(name) is not None


def dll_path_of(value: str) -> list[str]:
    """Return PATH's folders, less quoted ones: cmd strips the quotes, but the loader does not."""
    return [
        ntpath.normpath(entry)
        for entry in entries_in(value, "windows")
        if (paths.is_windows(entry) and '"' not in entry) or UNKNOWABLE in entry
    ]


def application_folder(environment: Environment) -> str:
    """Return the running python.exe's folder. From 3.7.2, a venv's only starts its base Python."""
    interpreter = environment.interpreter
    is_a_copy = environment.kind == "venv" and is_older(environment.python_version, "3.7.2")
    program = interpreter.path if is_a_copy else interpreter.real_path or interpreter.path
    return paths.parent(program)


def is_from_store(environment: Environment) -> bool:
    """Return True for the Microsoft Store's Python, for which Windows searches no PATH."""
    places = f"{environment.interpreter.real_path}|{environment.interpreter.path}"
    return bool(
        re.search(r"\\windowsapps\\", places, re.IGNORECASE)
        or re.search(r"\\packages\\pythonsoftwarefoundation\.", environment.path, re.IGNORECASE)
    )


class DllProcess(Process):
    def __init__(self, files: LibraryIndex, environment: Environment, path: Sequence[str]) -> None:
        super().__init__(files, environment.interpreter, path)
        self._is_from_store = is_from_store(environment)
        self._searches_path_for_python = is_older(environment.python_version, "3.8")
        application = application_folder(environment)
        self._application = [] if self._is_from_store else [(application, APPLICATION)]
        self._system = [(folder, SYSTEM) for folder in files.system.default_folders or [""]]
        self.added: list[str] = []
        # conda's Python does this as it starts, activated or not.
        if application and environment.kind in ("conda", "venv"):
            searched = self.library_path if self._searches_path_for_python else self.added
            searched.insert(0, paths.join(application, "Library/bin"))
        # Python cannot start without the first. The Store's folder cannot be listed.
        running = ["vcruntime140.dll", *["vcruntime140_1.dll"] * self._is_from_store]
        if isinstance(files, WholeIndex):
            minor = "".join(environment.python_version.split(".")[:2])
            running += [*_IN_EVERY_WINDOWS, "python3.dll", f"python{minor}.dll"]
        for name in running:
            self.loaded[name] = LoadedLibrary(Library(name=name), application, APPLICATION)

    def standard_order(self) -> Order:
        """Return the search order of LoadLibrary with a bare name, whatever the Python."""
        return [*self._application, *self._system, *self._path()]

    def restricted_order(self, own_folder: str = "") -> Order:
        added = [(folder, ADDED) for folder in self.added]
        own = [(own_folder, OWN_FOLDER)] if own_folder else []
        return [*own, *self._application, *added, *self._system[:1]]

    def import_extension(self, extension: Library) -> LoadedLibrary:
        return self.open_path(extension, self._import_order(extension))

    def _finder_for(self, module: Library) -> Finder:
        return partial(self._search, order=self._import_order(module), at_import=True)

    def _import_order(self, extension: Library) -> Order:
        folder = paths.parent(extension.path)
        before_38 = [(folder, OWN_FOLDER), *self._system, *self._path()]
        return before_38 if self._searches_path_for_python else self.restricted_order(folder)

    def open_with_ctypes(self, name: str, caller: LoadedLibrary) -> None:
        order = self.standard_order() if self._searches_path_for_python else self.restricted_order()
        self._open(name, caller, order, at_import=True)

    def open_path(self, library: Library, order: Order) -> LoadedLibrary:
        name = nvidia.canonical_name(library.name)
        if name not in self.loaded:
            opened = LoadedLibrary(library, paths.parent(library.path), BY_PATH)
            self._add({name: opened}, partial(self._search, order=order, at_import=True))
        return self.loaded[name]

    def open_name(self, name: str, caller: LoadedLibrary) -> LoadedLibrary | None:
        return self._open(name, caller, self.standard_order(), at_import=False)

    def open_delay_imports(self) -> None:
        for caller in list(self.loaded.values()):
            for name in caller.library.delay_needed:
                if name.lower().startswith(_USED_BY_EVERY_JOB):
                    self.open_name(name, caller)

    def _path(self) -> Order:
        return [] if self._is_from_store else [(folder, PATH) for folder in self.library_path]

    def _open(
        self, name: str, caller: LoadedLibrary, order: Order, at_import: bool
    ) -> LoadedLibrary | None:
        name = nvidia.canonical_name(name)
        if name not in self.loaded and (loaded := self._search(name, caller, order, at_import)):
            self._add({name: loaded}, partial(self._search, order=order, at_import=at_import))
        return self.loaded.get(name)

    def _search(
        self, name: str, caller: LoadedLibrary, order: Order, at_import: bool
    ) -> LoadedLibrary | None:
        files = self.files
        doubts: list[str] = []
        for folder, via in order:
            key = paths.key(folder)
            if library := files.by_folder.get(key, {}).get(name):
                return LoadedLibrary(library, folder, via, caller, tuple(doubts))
            if via == SYSTEM and files.system_is_unread:
                doubts.append(f"System32 was not read: {files.system.probe.detail}")
            elif UNKNOWABLE in folder:
                doubts.append(f"part of {PATH} cannot be told by reading")
            elif key in files.unreadable:
                doubts.append(files.unreadable[key])
        searched = tuple(dict.fromkeys(via for _, via in order))
        return self._not_found(Missing(name, caller.library, at_import, tuple(doubts), searched))
