"""Fixes for compiled code that lacks a library or a symbol."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from gpufleet_common.gpu_packages import GPU_PACKAGES
from gpufleet_compat.addon import Addon
from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.catalogue.addon_fit import fitting_release, framework_for
from gpufleet_compat.fixes import steps
from gpufleet_compat.fixes.installing import PIP_COMPONENTS
from gpufleet_compat.loader.glibc import LIBRARY_PATH, PRELOAD, LoadedLibrary, Process
from gpufleet_compat.loader.linking import LinkFault
from gpufleet_compat.loader.windows import is_visual_cpp
from gpufleet_compat.model.findings import Fix
from gpufleet_compat.model.launches import Launch
from gpufleet_compat.model.requirements import parse_requirements
from gpufleet_compat.model.versions import release_tuple, satisfies
from gpufleet_compat.stack import Stack
from gpufleet_proto import paths
from gpufleet_proto.facts_pb2 import Environment, Symbol
from gpufleet_proto.verdicts_pb2 import Step

_CUDA = re.compile(
    r"cu(?:dart|blas|fft|rand|solver|sparse|dnn|pti|file|tensor)\w*|nccl|npp\w+"
    r"|nv(?:JitLink|rtc\S*|jpeg\w*|ToolsExt|shmem\w*|infer\w*|onnxparser|fatbin|vm)"
)
_RUNTIME = re.compile(r"(?:c|m|dl|rt|pthread|stdc\+\+|gcc_s|gomp|gfortran)|(?:msvcp|vc\w+)140\w*")
# The first GCC whose libstdc++ has each version, from the ABI policy in libstdc++'s manual.
_GCC = {
    "GLIBCXX": {26: "9", 27: "9.2", 28: "9.3", 29: "11", 30: "12", 31: "13", 32: "13.2", 33: "14"},
    "CXXABI": {12: "9", 13: "11", 14: "13", 15: "14"},
}
# Libraries that wheels leave to the system, and their packages in Debian and Ubuntu.
_DEBIAN = {
    "libGL.so.1": "libgl1",
    "libEGL.so.1": "libegl1",
    "libglib-2.0.so.0": "libglib2.0-0",
    "libgthread-2.0.so.0": "libglib2.0-0",
    "libgomp.so.1": "libgomp1",
    "libstdc++.so.6": "libstdc++6",
    "libSM.so.6": "libsm6",
    "libICE.so.6": "libice6",
    "libX11.so.6": "libx11-6",
    "libXext.so.6": "libxext6",
    "libXrender.so.1": "libxrender1",
    "libxcb.so.1": "libxcb1",
    "libnuma.so.1": "libnuma1",
    "libibverbs.so.1": "libibverbs1",
    "libz.so.1": "zlib1g",
}


@dataclass(frozen=True)
class Importer:
    """The framework or add-on whose import fails."""

    name: str
    version: str
    title: str
    requires: Sequence[str]
    environment: Environment
    launch: Launch
    os: str
    process: Process
    stack: Stack | None
    is_framework: bool

    @staticmethod
    def of_stack(stack: Stack) -> "Importer":
        build, install = stack.build, stack.install
        named = build.distribution, build.version, stack.title, install.requirements
        where = stack.environment, stack.launch, install.os
        return Importer(*named, *where, stack.whole_process, stack, True)

    @staticmethod
    def of_addon(addon: Addon, process: Process) -> "Importer":
        named = addon.name, addon.package.version, addon.title, addon.package.requires
        where = addon.environment, addon.launch, addon.os
        return Importer(*named, *where, process, addon.stack, addon.is_framework)

    def framework_of(self, library: str) -> str:
        """Return the name of the GPU package that a library is part of, or ""."""
        stem = nvidia.library_of(library)
        if self.stack and stem.startswith(tuple(self.stack.framework.library_prefixes)):
            return self.stack.framework.name
        patterns = ((p.name, p.dlls if self.os == "windows" else p.libraries) for p in GPU_PACKAGES)
        return next((name for name, own in patterns if own and re.fullmatch(own, stem)), "")

    def takes_from_framework(self, fault: LinkFault, symbol: Symbol) -> bool:
        """Return whether an add-on expects the symbol of its framework."""
        if not self.stack or self.is_framework or symbol.name.startswith(("Py", "_Py")):
            return False
        if fault.provider:
            return self.framework_of(fault.provider.library.name) == self.stack.framework.name
        linked = (
            [symbol.library] if symbol.library else [*fault.user.needed, *fault.user.other_needed]
        )
        # The catalogue records only the symbols that a framework lacks.
        is_from_catalogue = not (symbol.library or fault.user.other_needed)
        return is_from_catalogue or self.stack.framework.name in map(self.framework_of, linked)

    def fix(self, advice: str, *its_steps: Step) -> Fix:
        return steps.fix(self.stack or self.environment, advice, *its_steps)


def is_cuda_library(name: str) -> bool:
    return _CUDA.fullmatch(nvidia.library_of(name)) is not None


def is_system_library(name: str, *, strictly: bool = False) -> bool:
    """Return whether the system supplies it: `strictly`, whether it is a compiler's runtime."""
    if strictly or name.lower().endswith(".dll"):
        return _RUNTIME.fullmatch(nvidia.library_of(name)) is not None
    # auditwheel puts a hash in the name of each library that it bundles.
    return not re.search(r"-[0-9a-f]{8}[.-]|^libpython|^libmkl|/", name)


def is_version_of_system(symbol: Symbol) -> bool:
    return symbol.version.startswith(("GLIBC_", "GLIBCXX_", "CXXABI_", "GCC_", "GOMP_", "OMP_"))


def for_missing_library(importer: Importer, fault: LinkFault) -> Fix:
    name, stack = fault.missing, importer.stack
    is_cuda, framework = is_cuda_library(name), importer.framework_of(name)
    if framework and not is_cuda and not importer.is_framework:
        if stack and stack.framework.name == framework:
            return _for_other_framework(importer, stack)
        return Fix(f"Install the release of {framework} that {importer.title} was built for.")
    if is_cuda and stack and not importer.is_framework:
        if not stack.build.uses_cuda or stack.load.chosen(nvidia.library_of(name)):
            return _for_other_framework(importer, stack)
    copies = [folder for folder, _ in importer.process.files.copies(name) if "stubs" not in folder]
    if copies and importer.os != "windows":
        advice = f"Put {copies[0]} on {LIBRARY_PATH}, and activate the environment again."
        return importer.fix(advice, steps.prepend(LIBRARY_PATH, copies[0]))
    if is_cuda:
        return _for_missing_cuda(importer, name)
    if is_visual_cpp(name):
        return Fix("Install the Visual C++ Redistributable (x64); that takes an administrator.")
    if re.match(r"(?:lib)?av(?:codec|device|filter|format|util)\b", name):
        advice = "Install FFmpeg with its shared libraries."
        if importer.environment.kind == "conda":
            return importer.fix(advice, steps.conda_install("ffmpeg<8"))
        if importer.os == "windows":
            return Fix(advice)
        step = steps.for_admin("apt-get", "install", "ffmpeg")
        return importer.fix(f"{advice} On Debian and Ubuntu:", step)
    if name.startswith("libmkl"):
        return Fix(f"Install the release of MKL that has {name}.")
    if not is_system_library(name) or framework:
        advice = f"Install {importer.name} again, as built for this Python, with all its files."
        return importer.fix(advice, _reinstall(importer))
    if name not in _DEBIAN:
        return Fix(f"Install the package that has {name}, or put its folder on {LIBRARY_PATH}.")
    wanted = {_DEBIAN[other] for other in importer.process.missing if other in _DEBIAN}
    advice = f"Install the system's package that has {name}. On Debian and Ubuntu:"
    return importer.fix(advice, steps.for_admin("apt-get", "install", *sorted(wanted)))


def for_missing_symbol(importer: Importer, fault: LinkFault, symbol: Symbol) -> Fix:
    provider = fault.provider
    if importer.stack and importer.takes_from_framework(fault, symbol):
        return _for_other_framework(importer, importer.stack)
    if symbol.version.startswith("GLIBC_"):
        return Fix(
            f"glibc cannot be upgraded apart from the system. Install a build of {importer.name} "
            "for an older glibc, such as an earlier release, build it here, or use a container."
        )
    if symbol.name.startswith("iJIT_"):
        advice = "MKL dropped it in 2024.1. Install an earlier MKL."
        step = steps.conda_install if importer.environment.kind == "conda" else steps.install
        return importer.fix(advice, step("mkl<2024.1"))
    if provider and provider.via == PRELOAD:
        origin = importer.launch.last_to_set(PRELOAD)
        return Fix(f"Take {provider.library.path} out of {PRELOAD}, in {origin}.")
    if provider and is_cuda_library(provider.library.name):
        return _for_old_cuda(importer, provider, symbol)
    if provider and importer.os != "windows":
        return _for_old_library(importer, provider, symbol)
    if provider and is_visual_cpp(provider.library.name.lower()):
        return Fix(f"Update the Visual C++ runtime that {provider.library.path} belongs to.")
    advice = f"Install {importer.name} again, as built for this Python and these packages."
    return importer.fix(advice, _reinstall(importer))


def _for_other_framework(importer: Importer, stack: Stack) -> Fix:
    framework, name = stack.framework, importer.name
    python = importer.environment.python_version or None
    fitting = fitting_release(name, framework.name, stack.build.version, python, importer.os)
    # The very build that fails is no cure, whatever it declares.
    if not fitting or fitting == f"{name}=={importer.version}":
        other = framework_for(name, importer.version)
        return Fix(
            f"Install a build of {name} for {stack.title} and its CUDA, or build it here from "
            "source, with pip's --no-build-isolation and --no-cache-dir."
            + (f" This one goes with {other}." if other else "")
        )
    index = framework.index_arguments(fitting)[-1:]
    is_installed = (
        fitting.partition("==")[2].partition("+")[0] == importer.version.partition("+")[0]
    )
    step = steps.reinstall if is_installed else steps.install
    advice = f"Install the build of {name} that goes with {stack.title}."
    return importer.fix(advice, step(fitting, index="".join(index)))


def _for_missing_cuda(importer: Importer, name: str) -> Fix:
    component = PIP_COMPONENTS.get(nvidia.library_of(name))
    majors = {release_tuple(cuda)[0] for cuda in nvidia.toolkits_with(name)}
    sites = [site.path for site in importer.environment.sites if site.role == site.OWN]
    if not (component and sites and majors in ({11}, {12}) and importer.os == "linux"):
        return Fix(f"Install the CUDA library {name}, where the loader looks for it.")
    package = f"nvidia-{component.replace('_', '-')}-cu{majors.pop()}"
    folder = f"{sites[0]}/nvidia/{component}/lib"
    advice = f"Install {name} in this environment, and activate it again."
    return importer.fix(advice, steps.install(package), steps.prepend(LIBRARY_PATH, folder))


def _for_old_cuda(importer: Importer, provider: LoadedLibrary, symbol: Symbol) -> Fix:
    package, name = provider.library.package, provider.library.name
    if symbol.defined_in and importer.os != "windows":
        return _preload(importer, provider, symbol.defined_in[0])
    for required in parse_requirements(importer.requires):
        if required.name == package.name and not satisfies(
            package.version, str(required.specifier)
        ):
            advice = f"Install the {package.name} that {importer.title} requires."
            return importer.fix(advice, steps.install(f"{package.name}{required.specifier}"))
    if importer.stack and not importer.is_framework:
        return _for_other_framework(importer, importer.stack)
    return Fix(f"Install a newer {package.name or name}.")


def _for_old_library(importer: Importer, provider: LoadedLibrary, symbol: Symbol) -> Fix:
    environment, name = importer.environment, provider.library.name
    better = [path for path in symbol.defined_in if paths.name(path) == name]
    is_condas = environment.kind == "conda" and paths.is_under(provider.folder, environment.path)
    if name != "libstdc++.so.6":
        if better:
            return _preload(importer, provider, better[0])
        return Fix(f"Install the release of {name} that {importer.title} was built with.")
    family, _, number = symbol.version.rpartition("_")
    known, last = _GCC.get(family, {}), (release_tuple(number) or (0,))[-1]
    gcc = known.get(last) or ("15" if known and last > max(known) else "9")
    newer = steps.conda_install(f"libstdcxx-ng>={gcc}")
    if is_condas:
        return importer.fix("Install a newer libstdc++ in this environment.", newer)
    if better:
        return _preload(importer, provider, better[0])
    if environment.kind == "conda":
        advice = "Install a newer libstdc++ in this environment, and have it loaded first."
        return importer.fix(advice, newer, steps.prepend(PRELOAD, f"{environment.path}/lib/{name}"))
    return Fix(
        f"It needs the libstdc++ of GCC {gcc} or later. Upgrade the system's, use a conda "
        f"environment, or install an earlier release of {importer.name}."
    )


def _preload(importer: Importer, provider: LoadedLibrary, path: str) -> Fix:
    advice = f"Have {path} loaded instead of the copy in {provider.folder}."
    return importer.fix(
        f"{advice} Then activate the environment again.", steps.prepend(PRELOAD, path)
    )


def _reinstall(importer: Importer) -> Step:
    if importer.stack and importer.is_framework:
        return steps.reinstall_framework(importer.stack)
    return steps.reinstall(f"{importer.name}=={importer.version}")
