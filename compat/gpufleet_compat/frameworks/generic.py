"""Any GPU package, as its declaration and its files describe it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from fnmatch import fnmatch

from gpufleet_common.gpu_packages.declaration import GpuPackage
from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.frameworks.base import Framework
from gpufleet_compat.frameworks.install import Install
from gpufleet_compat.frameworks.loading import preload
from gpufleet_compat.frameworks.needs import Needs
from gpufleet_compat.loader.glibc import LoadedLibrary, Process
from gpufleet_compat.loader.windows import DllProcess
from gpufleet_compat.model import launches
from gpufleet_compat.model.versions import prefix_matches, release_tuple
from gpufleet_proto import paths
from gpufleet_proto.facts_pb2 import Build, GpuCode, Library, Probe
from gpufleet_proto.variables import folders_in

# How a library came to be loaded, when another package's import brought it.
AFTER_IMPORT_OF = "an earlier import of "


class Generic(Framework):
    def __init__(self, package: GpuPackage, others: Mapping[str, Framework]) -> None:
        super().__init__(package)
        self._others = others

    def symptom(self, situation: str) -> str:
        declared = self.package.not_opened if situation == "not-opened" else ""
        return declared or super().symptom(situation)

    def reinstalled_as(self, install: Install) -> str:
        return install.build.distribution

    def installed_as(self, build: Build) -> str:
        # Bindings come as a requirement of the distribution that people ask for.
        return build.distribution.removesuffix("-bindings")

    def needs(self, install: Install) -> Needs:
        build, package = install.build, self.package
        code = _gpu_code(install)
        cuda = build.cuda_version
        if code.cuda_version and prefix_matches(cuda or code.cuda_version, code.cuda_version):
            cuda = code.cuda_version
        linked = [name for entry in build.entry_points for name in entry.needed]
        names = _file_names(cuda, install.os) | {nvidia.library_of(name): name for name in linked}
        opens = [names[stem] for stem in (*package.opens, *package.on_demand) if stem in names]
        cudnn = next(map(nvidia.major_of, filter(nvidia.is_cudnn, linked)), "")
        if cudnn and _own_cudnn(build):
            parts = nvidia.cudnn_parts(int(cudnn))
            opens += [nvidia.cudnn_file(int(cudnn), install.os, p) for p in parts if p[:3] != "adv"]
        return Needs(
            cuda=cuda or None,
            # None of these packages checks cuDNN's minor.
            cudnn=f"{cudnn}.0" if cudnn else build.cudnn_version or None,
            sass=build.sass or code.sass,
            ptx=() if package.refuses_newer_gpus else build.ptx or code.ptx,
            opens=opens,
            on_demand=package.on_demand,
            compiles_with_nvvm=package.compiles_with_nvvm,
        )

    def load(self, process: Process, install: Install, needs: Needs) -> LoadedLibrary:
        build = install.build
        if build.preloads:
            preload(process, install, [*build.preloads, *needs.on_demand], needs.cuda)
        callers = [
            process.open_file(entry, at_import=not self._is_gpu_module(entry))
            for entry in build.entry_points
        ] or [LoadedLibrary(Library())]
        # The library that links the most of CUDA is the one whose search path a fix must reach.
        caller = max(callers, key=lambda entry: len(entry.library.needed))
        for name in needs.opens:
            process.open_name(name, caller)

        def loaded_by(framework: Framework, its: Install) -> Process:
            earlier = process.restarted()
            framework.load(earlier, its, framework.needs(its))
            return earlier

        variables = launches.activated(install.environment).variables
        supplies = self._supplies(process, install, variables, loaded_by)
        _supply(process, supplies, lambda library: process.open_file(library, at_import=False))
        self._finish(process, install)
        return caller

    def load_dlls(
        self, process: DllProcess, install: Install, needs: Needs, variables: Mapping[str, str]
    ) -> LoadedLibrary:
        if self.package.finds_linked_dlls:
            toolkits = folders_in(variables.get("CUDA_PATH", ""), "windows")
            process.added += [
                *(paths.join(root, "bin") for root in toolkits),
                *process.library_path,
            ]
        caller = super().load_dlls(process, install, needs, variables)
        for name, missing in process.missing.items():
            if self._is_gpu_module(missing.caller):
                # Unlike Python, it opens this one with PATH among the places searched.
                process.missing[name] = replace(missing, fails_import=False)

        def loaded_by(framework: Framework, its: Install) -> Process:
            earlier = DllProcess(process.files, install.environment, process.library_path)
            framework.load_dlls(earlier, its, framework.needs(its), variables)
            return earlier

        def open_dll(library: Library) -> LoadedLibrary:
            own = process.restricted_order(paths.parent(library.path))
            return process.open_path(library, [*own, *process.standard_order()])

        for name in [name for name, lib in process.missing.items() if not lib.fails_import]:
            if process.open_name(name, caller):
                del process.missing[name]
        _supply(process, self._supplies(process, install, variables, loaded_by), open_dll)
        self._finish(process, install)
        return caller

    def _is_gpu_module(self, library: Library) -> bool:
        stem = self.package.gpu_module
        return bool(stem) and fnmatch(library.path.replace("\\", "/"), f"*/{stem}.*")

    def _supplies(
        self,
        process: Process,
        install: Install,
        variables: Mapping[str, str],
        loaded_by: Callable[[Framework, Install], Process],
    ) -> dict[str, tuple[Library, str]]:
        """Return by name the libraries that it can get beyond the loader's search, and how."""
        supplies: dict[str, tuple[Library, str]] = {}
        if not process.missing:
            return supplies
        roots = list(self._searched_roots(install, variables))
        for (folder, name), library in process.files.libraries.items():
            if any(paths.is_under(folder, root) for root in roots) and "stubs" not in folder:
                supplies.setdefault(name, (library, "its own search"))
        for build in install.imports.builds():
            other = self._others.get(build.framework)
            if other and other.brings_cuda and build.uses_cuda:
                its = Install(install.environment, install.imports, build, install.os)
                for name, loaded in loaded_by(other, its).loaded.items():
                    supplies.setdefault(name, (loaded.library, AFTER_IMPORT_OF + other.name))
        return supplies

    def _searched_roots(self, install: Install, variables: Mapping[str, str]) -> Iterator[str]:
        search = self.package.search
        if search and install.build.preloads:
            yield from (paths.join(site.path, "nvidia") for site in install.imports.sites)
            if search.beyond_pip:
                yield from filter(None, map(variables.get, ("CUDA_HOME", "CUDA_PATH")))
                if install.environment.kind == "conda":
                    yield install.environment.path

    def _finish(self, process: Process, install: Install) -> None:
        # Its copy only opens cuDNN's parts, of any minor, and `needs` names those.
        if own := _own_cudnn(install.build):
            process.loaded.pop(nvidia.canonical_name(own.name), None)
        search = self.package.search
        if search and search.beyond_pip and install.build.preloads and process.missing:
            # These were read only to work out plans and fixes.
            unloaded = launches.folders_of_other_modules(install.environment)
            of_system = {folder.path.rstrip("/") for folder in process.files.system.folders}
            for name, missing in process.missing.items():
                if copies := [
                    copy
                    for folder, copy in process.files.copies(name)
                    if folder in of_system or not any(paths.is_under(folder, u) for u in unloaded)
                ]:
                    doubt = f"its own search for CUDA may find {copies[0].path}"
                    process.missing[name] = replace(missing, doubts=(*missing.doubts, doubt))


def _supply(
    process: Process,
    supplies: Mapping[str, tuple[Library, str]],
    open_library: Callable[[Library], LoadedLibrary],
) -> None:
    """Load what is missing from `supplies`, and then what those miss."""
    left = dict(supplies)
    while name := next((name for name in process.missing if name in left), None):
        library, via = left.pop(name)
        del process.missing[name]
        process.loaded[name] = replace(open_library(library), via=via)


def _file_names(cuda: str, os: str) -> dict[str, str]:
    """Return the file names of CUDA's libraries, by the last release that `cuda` may stand for."""
    releases = [each for each in nvidia.toolkits() if cuda and prefix_matches(cuda, each)]
    if not releases:
        return {}
    major = release_tuple(cuda)[0]
    # NVRTC has kept one name for each major since 11.2.
    minor = 2 if major == 11 else 0
    nvrtc = f"libnvrtc.so.{major}.{minor}".removesuffix(".0")
    nvrtc = f"nvrtc64_{major}{minor}_0.dll" if os == "windows" else nvrtc
    return nvidia.toolkit_files(releases[-1], os) | {"nvrtc": nvrtc}


def _own_cudnn(build: Build) -> Library | None:
    return next((entry for entry in build.entry_points if nvidia.is_cudnn(entry.name)), None)


def _gpu_code(install: Install) -> GpuCode:
    """Return the GPU code of the last of its entry points that has any."""
    by_path = {
        module.library.path: module.gpu_code
        for site in install.imports.sites
        for distribution in site.distributions
        for module in distribution.modules
        if module.gpu_code.probe.state == Probe.READ
    }
    codes = [by_path[entry.path] for entry in install.build.entry_points if entry.path in by_path]
    return codes[-1] if codes else GpuCode()
