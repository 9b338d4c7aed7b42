"""One framework, launched one way, with the libraries that it would load."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.frameworks.base import Framework
from gpufleet_compat.frameworks.install import Install
from gpufleet_compat.frameworks.needs import Needs
from gpufleet_compat.loader.glibc import (
    LIBRARY_PATH,
    PRELOAD,
    LibraryIndex,
    LoadedLibrary,
    Process,
    library_path_of,
)
from gpufleet_compat.loader.windows import PATH, ZLIB, DllProcess, dll_path_of
from gpufleet_compat.model.launches import Launch
from gpufleet_compat.model.versions import dotted, is_older, minor_of, release_tuple
from gpufleet_proto.facts_pb2 import Build, Environment, Library
from gpufleet_proto.variables import preloads_in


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
        return self.load_with()

    def load_with(self, first: Sequence[str] = (), last: Sequence[str] = ()) -> Load:
        """Replay the loader with more folders on LD_LIBRARY_PATH, or PATH, to try out a fix."""
        variables = self.launch.variables
        if self.loads_dlls:
            path = [*first, *dll_path_of(variables.get(PATH, "")), *last]
            dlls = DllProcess(self.files, self.environment, path)
            caller = self.framework.load_dlls(dlls, self.install, self.needs, variables)
            load = self._at_first_use(dlls, caller)
            dlls.open_delay_imports()
            if load.cudnn and _opens_zlib(load.cudnn_version or "0"):
                dlls.open_name(ZLIB, load.cudnn)
            return load
        path = [*first, *library_path_of(variables.get(LIBRARY_PATH, "")), *last]
        process = Process(self.files, self.environment.interpreter, path)
        process.preload(preloads_in(variables.get(PRELOAD, "")))
        return self._at_first_use(process, self.framework.load(process, self.install, self.needs))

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
