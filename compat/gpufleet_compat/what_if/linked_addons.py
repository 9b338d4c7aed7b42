"""The add-ons whose fate a change of packages leaves open.

Their symbols were compared with the libraries that are installed. Of another release, the
catalogue knows only some symbols that it lacks.
"""

from gpufleet_compat.addon import links_framework
from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.catalogue.addon_fit import FROM_CATALOGUE, release_of
from gpufleet_compat.described.facts.addons import symbol_lacking
from gpufleet_compat.frameworks import FRAMEWORKS
from gpufleet_compat.model.launches import Imports, activated, os_of
from gpufleet_compat.model.versions import minor_of
from gpufleet_proto.facts_pb2 import Build, Distribution, Environment, Probe


def linked_to_replaced(before: Environment, after: Environment) -> list[str]:
    """Return the add-ons that stay, and link a framework or an NVIDIA package that does not."""
    old, new = (Imports(side, activated(side)) for side in (before, after))
    builds = {_identity(build) for build in old.builds()}
    frameworks = [
        FRAMEWORKS[build.framework]
        for build in new.builds()
        if build.framework in FRAMEWORKS and _identity(build) not in builds
    ]
    libraries = {
        package.name.removeprefix("nvidia-").replace("cuda-runtime", "cudart").rsplit("-cu", 1)[0]
        for site in new.sites
        for package in site.packages
        if package.name.startswith("nvidia-")
        if (was := old.package(package.name)) and was.version != package.version
    }

    def is_affected(distribution: Distribution) -> bool:
        compared = [m for m in distribution.modules if m.library.symbols_probe.state == Probe.READ]
        needed = {nvidia.library_of(name).lower() for m in compared for name in m.library.needed}
        # The catalogue lists only the NVIDIA libraries that a module links.
        is_catalogued = distribution.probe.detail == FROM_CATALOGUE
        return bool(compared) and (
            any(links_framework(distribution, one, os_of(after)) for one in frameworks)
            or (is_catalogued and any(one.name in distribution.frameworks for one in frameworks))
            or not libraries.isdisjoint(name.removesuffix("lt") for name in needed)
        )

    earlier = [distribution for site in old.sites for distribution in site.distributions]
    return [
        distribution.package.name
        for site in new.sites
        for distribution in site.distributions
        if not any(one.owns(distribution.package.name) for one in frameworks)
        if is_affected(distribution) and distribution in earlier
    ]


def add_missing_symbols(environment: Environment, names: list[str]) -> None:
    """Give these add-ons the symbols that the catalogue knows their framework to lack."""
    imports, os = Imports(environment, activated(environment)), os_of(environment)
    builds = {build.framework: build for build in imports.builds() if build.uses_cuda}
    for distribution in (one for site in imports.sites for one in site.distributions):
        package = distribution.package
        row = release_of(package.name, package.version, os) if package.name in names else None
        if not (row and os == "linux" and (build := builds.get(row.framework))):
            continue
        if not (symbol := symbol_lacking(row, build)):
            continue
        read = tuple(f"/{module.path}" for module in row.modules)
        for library in (module.library for module in distribution.modules):
            if library.path.endswith(read):
                # As a module from the catalogue does, it then names only CUDA's libraries.
                library.needed[:] = list(filter(nvidia.is_nvidia_library, library.needed))
                library.ClearField("other_needed")
                library.ClearField("doubtful_symbols")
                library.doubtful_symbols.add(name=symbol)


def _identity(build: Build) -> tuple[str, ...]:
    return build.framework, build.version.partition("+")[0], minor_of(build.cuda_version)
