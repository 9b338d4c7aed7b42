"""A process as Python starts it, and the libraries that packages open by path."""

import re
from collections.abc import Container, Mapping, Sequence
from functools import cached_property

from gpufleet_common.gpu_packages import GPU_PACKAGES
from gpufleet_compat.catalogue.nvidia import canonical_name
from gpufleet_compat.loader.glibc import (
    LIBRARY_PATH,
    PRELOAD,
    LibraryIndex,
    Process,
    WholeIndex,
    library_path_of,
)
from gpufleet_compat.loader.windows import PATH, DllProcess, dll_path_of
from gpufleet_compat.model.launches import Imports
from gpufleet_compat.model.requirements import parse_requirements
from gpufleet_proto import paths
from gpufleet_proto.facts_pb2 import Library
from gpufleet_proto.variables import preloads_in


def start(
    files: LibraryIndex,
    variables: Mapping[str, str],
    loads_dlls: bool,
    first: Sequence[str] = (),
    last: Sequence[str] = (),
) -> Process:
    """Return a new process, with more folders at either end of LD_LIBRARY_PATH or PATH."""
    if loads_dlls:
        path = [*first, *dll_path_of(variables.get(PATH, "")), *last]
        return DllProcess(files, files.environment, path)
    path = [*first, *library_path_of(variables.get(LIBRARY_PATH, "")), *last]
    process = Process(files, files.environment.interpreter, path)
    process.preload(preloads_in(variables.get(PRELOAD, "")))
    return process


def modules_of(imports: Imports, names: Container[str]) -> set[str]:
    """Return the paths of some distributions' modules. Their code may open any with RTLD_GLOBAL."""
    distributions = (found for site in imports.sites for found in site.distributions)
    return {m.library.path for d in distributions if d.package.name in names for m in d.modules}


class Shipped:
    """Finds a library that no search path reaches, but that a distribution may open by its path.

    A wheel does not ship a library for nothing, so its code is taken to open it first. NVIDIA's
    wheels have no code, and count only if `requires` names them, or NVIDIA's loader for them.
    """

    def __init__(
        self, files: WholeIndex, imports: Imports, distribution: str, requires: Sequence[str] = ()
    ) -> None:
        self._files, self._imports = files, imports
        self._distribution, self._requires = distribution, requires

    def __call__(self, name: str) -> Library | None:
        copies = self._copies.get(name, [])
        own = (library for owner, library in copies if owner == self._distribution)
        others = (library for owner, library in copies if self._may_use(owner))
        return next(own, None) or next(others, None)

    def _may_use(self, owner: str) -> bool:
        required = {requirement.name for requirement in parse_requirements(self._requires)}
        if owner.startswith("nvidia-"):
            return bool({owner, "cuda-toolkit", "cuda-pathfinder"} & required)
        # A framework's libraries are loaded by importing it, which is replayed.
        frameworks = (package for package in GPU_PACKAGES if not package.standalone)
        return not any(re.fullmatch(package.distributions, owner) for package in frameworks)

    @cached_property
    def _copies(self) -> dict[str, list[tuple[str, Library]]]:
        sites = self._imports.sites
        owned = [
            (distribution.package.name, module.library)
            for site in sites
            for distribution in site.distributions
            for module in distribution.modules
        ]
        owned += [
            (library.package.name, library)
            for library in self._files.libraries.values()
            if library.package.name and any(paths.is_under(library.path, s.path) for s in sites)
        ]
        copies: dict[str, list[tuple[str, Library]]] = {}
        for owner, library in owned:
            for name in filter(None, (library.name, library.soname)):
                copies.setdefault(canonical_name(name), []).append((owner, library))
        return copies
