"""One framework, launched one way, with the libraries that it would load."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.frameworks.base import Framework
from gpufleet_compat.frameworks.install import Install
from gpufleet_compat.frameworks.needs import Needs
from gpufleet_compat.loader.glibc import (
    BY_PATH,
    LIBRARY_PATH,
    PRELOAD,
    LibraryIndex,
    LoadedLibrary,
    Process,
)
from gpufleet_compat.loader.linking import LinkFault, faults_of, scope_of
from gpufleet_compat.loader.start import Shipped, modules_of, start
from gpufleet_compat.loader.windows import PATH, ZLIB, DllProcess
from gpufleet_compat.model.launches import Launch
from gpufleet_compat.model.versions import dotted, is_older, minor_of, release_tuple
from gpufleet_proto.facts_pb2 import Build, Environment, Library


@dataclass(frozen=True)
class Load:
    process: Process
    # The framework's library whose search path counts.
    caller: LoadedLibrary

    def chosen(self, library: str) -> LoadedLibrary | None:
        """Return the loaded library with this plain name, such as "cudart"."""
        loaded = self.process.loaded.items()
        return next((lib for name, lib in loaded if nvidia.library_of(name) == library), None)

    @cached_property
    def cudnn(self) -> LoadedLibrary | None:
        """The file that determines cuDNN's version, which from 8 on is one of the parts."""
        return self.chosen("cudnn_graph") or self.chosen("cudnn_ops_infer") or self.chosen("cudnn")

    @property
    def cudnn_version(self) -> str | None:
        version = self.cudnn.library.version if self.cudnn else ""
        return dotted(release_tuple(version)[:3]) or None

    @property
    def cuda_version(self) -> str | None:
        cudart = self.chosen("cudart")
        if not cudart:
            return None
        toolkits = nvidia.toolkits_with(cudart.library.name)
        by_name = toolkits[0] if toolkits else cudart.library.name.rpartition(".so.")[2]
        stated = minor_of(cudart.library.version)
        return stated or dotted(release_tuple(by_name)[: 2 if len(toolkits) == 1 else 1]) or None


@dataclass(frozen=True)
class Stack:
    framework: Framework
    install: Install
    launch: Launch
    files: LibraryIndex

    @property
    def environment(self) -> Environment:
        return self.install.environment

    @property
    def build(self) -> Build:
        return self.install.build

    @property
    def title(self) -> str:
        return f"{self.framework.title} {self.build.version}".strip()

    @property
    def is_described(self) -> bool:
        return self.install.is_described

    @property
    def loads_dlls(self) -> bool:
        """Whether Windows' loader is replayed. A described stack has no folder order to replay."""
        return self.install.os == "windows" and not self.is_described

    @cached_property
    def needs(self) -> Needs:
        return self.framework.needs(self.install)

    @cached_property
    def load(self) -> Load:
        return self._load(start(self.files, self.launch.variables, self.loads_dlls))

    def load_with(self, first: Sequence[str] = (), last: Sequence[str] = ()) -> Load:
        """Replay the loader with more folders on LD_LIBRARY_PATH, or PATH, to try out a fix."""
        if not (first or last):
            return self.load
        return self._load(start(self.files, self.launch.variables, self.loads_dlls, first, last))

    @property
    def was_examined(self) -> bool:
        """Whether its symbols were looked up. Not so by an older agent, nor for a planned build."""
        return any(entry.symbols_probe.state for entry in self.build.entry_points)

    @cached_property
    def whole_process(self) -> Process:
        """The same replay through every library, and not only those on the way to CUDA."""
        process = start(self.files.whole, self.launch.variables, self.loads_dlls)
        process.shipped = Shipped(self.files.whole, self.install.imports, self.build.distribution)
        return self._load(process).process

    @cached_property
    def global_scope(self) -> list[LoadedLibrary]:
        """The libraries whose symbols every later library can use."""
        first = self.build.entry_points[:1] if self.framework.opens_first_globally else []
        return scope_of(self.whole_process, [entry.name for entry in first])

    @cached_property
    def link_faults(self) -> list[LinkFault]:
        """What stops its own libraries from loading, less the CUDA libraries that are missing."""
        if not self.was_examined:
            return []
        process = self.whole_process
        own = modules_of(self.install.imports, {self.build.distribution})
        faults = []
        for opening in process.openings:
            root = process.loaded.get(opening.roots[0])
            # cuDNN opens its parts lazily, and has a rule of its own.
            if root and not (root.via != BY_PATH and nvidia.is_cudnn(root.library.name)):
                faults += faults_of(process, opening, self.global_scope, own)
        return [fault for fault in faults if fault.missing not in self.load.process.missing]

    def _load(self, process: Process) -> Load:
        if not isinstance(process, DllProcess):
            caller = self.framework.load(process, self.install, self.needs)
            return self._at_first_use(process, caller)
        caller = self.framework.load_dlls(process, self.install, self.needs, self.launch.variables)
        load = self._at_first_use(process, caller)
        process.open_delay_imports()
        if load.cudnn and _opens_zlib(load.cudnn_version or "0"):
            process.open_name(ZLIB, load.cudnn)
        return load

    def _at_first_use(self, process: Process, caller: LoadedLibrary) -> Load:
        load = Load(process, caller)
        process.open_name("nvcuda.dll" if self.install.os == "windows" else "libcuda.so.1", caller)
        dispatcher = load.chosen("cudnn")
        if dispatcher and dispatcher.was_read:
            for name in _cudnn_parts(dispatcher.library, self.install.os):
                process.open_name(name, dispatcher)
        return load

    def symptom(self, situation: str, **details: str) -> str:
        return self.framework.symptom(situation).format(**details)

    def explain_choice(self, loaded: LoadedLibrary) -> str:
        library = loaded.library
        package = f"{library.package.name} {library.package.version}".strip()
        if self.is_described:
            return f"The stack has {package or library.path}."
        origin = ""
        if loaded.via in (LIBRARY_PATH, PATH):
            origin = f", set by {self.launch.origin_of(loaded.via, loaded.folder)}"
        elif loaded.via == PRELOAD:
            origin = f", set by {self.launch.last_to_set(PRELOAD)}"
        what = package or (f"version {library.version}" if library.version else "")
        which = f" ({what})" if what else ""
        return f"The loader picks {library.path}{which} by {loaded.via}{origin}."


def _opens_zlib(cudnn: str) -> bool:
    return "." in cudnn and not is_older(cudnn, "8.3") and is_older(cudnn, "8.9.4")


def _cudnn_parts(dispatcher: Library, os: str) -> list[str]:
    major = int(nvidia.major_of(dispatcher.name) or 0)
    parts = nvidia.cudnn_parts(major)
    # Few programs ever reach the part for recurrent networks and attention.
    return [nvidia.cudnn_file(major, os, part) for part in parts if not part.startswith("adv")]
