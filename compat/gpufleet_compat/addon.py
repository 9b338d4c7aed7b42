"""One distribution, launched one way, with the framework whose verdict it belongs to."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.frameworks import FRAMEWORKS
from gpufleet_compat.frameworks.addon_modules import Failure, Loaded, Selection, loaded_modules
from gpufleet_compat.frameworks.base import Framework
from gpufleet_compat.loader.glibc import LibraryIndex
from gpufleet_compat.model.launches import Imports, Launch
from gpufleet_compat.stack import Stack
from gpufleet_proto.facts_pb2 import CompiledModule, Distribution, Environment, Package, Site
from gpufleet_proto.verdicts_pb2 import Finding, Verdict

# Their usual builds carry GPU code, which they run only if a program asks for it.
_ON_THE_CPU_BY_DEFAULT = ("catboost", "lightgbm", "open3d", "taichi", "warp-lang", "xgboost")
_NVIDIAS = re.compile(r"(lib)?(cu(blas|dnn|fft|file|rand|solver|sparse)|nccl|nv(jpeg|shmem))")


@dataclass(frozen=True, eq=False)
class Addon:
    """A distribution as one launch imports it. A framework's own distribution is one too."""

    distribution: Distribution
    site: Site
    environment: Environment
    imports: Imports
    launch: Launch
    files: LibraryIndex
    os: str
    # The framework that it is, that it needs, or that needs it. Without one it is judged alone.
    stack: Stack | None
    host_has_gpu: bool = True

    @property
    def package(self) -> Package:
        return self.distribution.package

    @property
    def name(self) -> str:
        return self.package.name

    @property
    def title(self) -> str:
        return f"{self.name} {self.package.version}".strip()

    @property
    def is_described(self) -> bool:
        return self.environment.kind == "described"

    @property
    def is_framework(self) -> bool:
        """Whether it is its stack's own distribution, or a part of it."""
        return bool(self.stack and _is_part_of(self.stack, self.name))

    @property
    def modules(self) -> Sequence[CompiledModule]:
        return self.distribution.modules

    @cached_property
    def selection(self) -> Selection:
        """The modules that it would load in this launch."""
        stack = self.stack
        cuda = stack.needs.cuda if stack and stack.build.uses_cuda and self.host_has_gpu else None
        selection = loaded_modules(self.distribution, cuda, self.launch.variables)
        for_gpu = [module for module in self.modules if _uses_cuda(module)]
        is_chosen = any(loaded.module in for_gpu for loaded in selection.loaded)
        # With no framework and no choice, any use of the GPU goes through that one module.
        if len(for_gpu) == 1 and self.host_has_gpu and not (stack or is_chosen):
            selection.loaded.append(Loaded(for_gpu[0], self._without_gpu_module))
        return selection

    @cached_property
    def candidates(self) -> list[Loaded]:
        """Its own modules for a GPU, of which one must load, where nothing shows which it picks."""
        is_chosen = any(_uses_cuda(loaded.module) for loaded in self.selection.loaded)
        if self.stack or is_chosen or not (self.host_has_gpu and self.uses_cuda):
            return []
        for_gpu = [module for module in self.modules if _uses_cuda(module)]
        own = [module for module in for_gpu if not is_nvidias(module)]
        return [Loaded(module, self._without_gpu_module) for module in own or for_gpu]

    @cached_property
    def uses_cuda(self) -> bool:
        """Whether it has kernels, or loads CUDA. A spare module that links CUDA does not count."""
        loaded = [loaded.module for loaded in self.selection.loaded]
        linking = self.modules if self._is_for_gpu else loaded
        return any(map(has_gpu_code, self.modules)) or any(map(links_cuda, linking))

    @property
    def _is_for_gpu(self) -> bool:
        return bool(re.search(r"gpu|cuda|-cu\d+", self.name))

    @property
    def _without_gpu_module(self) -> Failure:
        return "broken" if self._is_for_gpu else "degraded"

    @property
    def needs_gpu(self) -> bool:
        """Whether a GPU is what it is installed for, and not only something that it may use."""
        modules = [loaded.module for loaded in self.selection.loaded if loaded.status == "broken"]
        has_kernels = any(map(has_gpu_code, modules)) and self.name not in _ON_THE_CPU_BY_DEFAULT
        return self._is_for_gpu or has_kernels or any(map(links_cuda, modules))


def addon_of(finding: Finding, verdict: Verdict) -> str:
    """Return the add-on that a finding is about, or "" for the verdict's own package or host."""
    framework, name = FRAMEWORKS.get(verdict.framework), finding.distribution
    is_declared = framework and re.fullmatch(framework.package.distributions, name)
    return "" if is_declared or name == verdict.framework else name


def has_gpu_code(module: CompiledModule) -> bool:
    return bool(module.gpu_code.sass or module.gpu_code.ptx)


def links_cuda(module: CompiledModule) -> bool:
    return any(map(nvidia.is_nvidia_library, module.library.needed))


def is_nvidias(module: CompiledModule) -> bool:
    """Return whether it is a copy of one of NVIDIA's libraries."""
    return bool(_NVIDIAS.match(module.library.name))


def _uses_cuda(module: CompiledModule) -> bool:
    return has_gpu_code(module) or links_cuda(module)


def addons_of(
    environment: Environment,
    launch: Launch,
    files: LibraryIndex,
    os: str,
    stacks: Mapping[str, Stack],
    *,
    host_has_gpu: bool = True,
) -> list[Addon]:
    """Return the distributions that a launch imports, given its stacks by framework."""
    of_stacks = (stack.install.imports for stack in stacks.values())
    imports = next(of_stacks, None) or Imports(environment, launch)
    visible = _visible(imports)
    homes = _homes({name: found for name, (_, found) in visible.items()}, stacks)
    return [
        Addon(found, site, environment, imports, launch, files, os, homes.get(name), host_has_gpu)
        for name, (site, found) in visible.items()
    ]


def _visible(imports: Imports) -> dict[str, tuple[Site, Distribution]]:
    """Return the distributions by name, less those that an earlier site hides."""
    visible: dict[str, tuple[Site, Distribution]] = {}
    earlier: set[str] = set()
    for site in imports.sites:
        for distribution in site.distributions:
            if distribution.package.name not in earlier:
                visible[distribution.package.name] = site, distribution
        earlier.update(visible, (p.name for p in site.packages if not p.files_missing))
    return visible


def _is_part_of(stack: Stack, name: str) -> bool:
    declared = stack.framework.package.distributions
    return name == stack.build.distribution or bool(re.fullmatch(declared, name))


def _homes(by_name: Mapping[str, Distribution], stacks: Mapping[str, Stack]) -> dict[str, Stack]:
    """Return the stack of each distribution that has one."""
    homes: dict[str, Stack] = {}
    for name, distribution in by_name.items():
        own = [stack for stack in stacks.values() if _is_part_of(stack, name)]
        needed = [stacks[framework] for framework in distribution.frameworks if framework in stacks]
        linked = [s for s in needed if links_framework(distribution, s.framework, s.install.os)]
        if candidates := own or linked or needed:
            homes[name] = candidates[0]
    # What a framework or its add-on imports fails with it.
    pending = list(homes)
    for name in pending:
        for other in by_name[name].imports:
            if other in by_name and other not in homes:
                homes[other] = homes[name]
                pending.append(other)
    return homes


def links_framework(distribution: Distribution, framework: Framework, os: str) -> bool:
    """Return whether a compiled module of the distribution links a library of the framework."""
    pattern = framework.package.dlls if os == "windows" else framework.package.libraries
    libraries = [module.library for module in distribution.modules]
    names = {name for library in libraries for name in (*library.needed, *library.other_needed)}
    return bool(pattern) and any(re.fullmatch(pattern, nvidia.library_of(name)) for name in names)
