"""The environment that installing a list of packages would give."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.catalogue.known_failures import clashing_packages
from gpufleet_compat.catalogue.resolved_build import ResolvedBuild
from gpufleet_compat.described import synthetic_facts
from gpufleet_compat.described.synthetic_facts import READ
from gpufleet_compat.fixes.installing import PIP_COMPONENTS
from gpufleet_compat.frameworks import FRAMEWORKS
from gpufleet_compat.loader.glibc import LIBRARY_PATH
from gpufleet_compat.model import launches
from gpufleet_compat.model.package_spec import PackageSpec
from gpufleet_compat.model.repeated_fields import remove_where
from gpufleet_compat.model.requirements import parsed
from gpufleet_compat.model.versions import minor_of, satisfies
from gpufleet_proto import paths
from gpufleet_proto.facts_pb2 import (
    Build,
    Environment,
    Folder,
    Library,
    Package,
    Site,
    VariableSource,
)

# No framework imports without these. With no version, no rule holds anything against them.
_INSTALLED_ALONG = ("numpy", "protobuf")


def is_followed(name: str) -> bool:
    """Return whether some rule reads this package beside a framework."""
    wheel = re.fullmatch(r"nvidia-([a-z-]+?)(?:-cu\d\d)?", name)
    parts = (*PIP_COMPONENTS.values(), "cudnn", "cuda_nvcc")
    is_cuda_wheel = bool(wheel and wheel[1].replace("-", "_") in parts)
    return is_cuda_wheel or name in (*_INSTALLED_ALONG, *clashing_packages())


def gets_wheels(choice: ResolvedBuild, os: str) -> bool:
    """Return whether pip installs with this build those of NVIDIA's wheels that it declares."""
    with_cuda = choice.with_cuda or FRAMEWORKS[choice.framework].brings_cuda
    return with_cuda and os == "linux" and not choice.from_conda


def install(
    environment: Environment,
    site: Site,
    choices: Sequence[ResolvedBuild],
    wanted: dict[str, PackageSpec],
    os: str,
) -> None:
    """Adds to `site` and `environment` what pip would, in place of what has the same name."""
    packages = {name: Package(name=name) for name in _INSTALLED_ALONG}
    packages |= {package.name: package for package in site.packages}
    nvidia_wheels: dict[str, str] = {}
    for choice in choices:
        build = synthetic_facts.build_of(choice, site.path)
        if paths.is_windows(site.path):
            _remove_folders_under(build.path, environment)
        others = [other for other in site.builds if other.framework != choice.framework]
        del site.builds[:]
        site.builds.extend([*others, build])
        wheels = synthetic_facts.pulled_in(replace(choice, with_cuda=gets_wheels(choice, os)))
        there = {name: package.version for name, package in packages.items()} | nvidia_wheels
        nvidia_wheels |= _not_yet_met(wheels, there, choice)
        if (record := synthetic_facts.record_of(choice)) and choice.row:
            packages[record.name] = record
            if choice.from_conda:
                environment.conda_packages.append(record)
            # pip would replace what the new build does not accept.
            for needed in parsed(record.requires):
                had = packages[needed.name].version if needed.name in _INSTALLED_ALONG else ""
                if had and not satisfies(had, str(needed.specifier)):
                    packages[needed.name] = Package(name=needed.name)
            if choice.framework == "jax" and record.name != "jaxlib":
                packages["jaxlib"] = Package(name="jaxlib", version=record.version)
            if choice.row.cuda and synthetic_facts.brings_its_own(choice):
                own = synthetic_facts.needed_libraries(choice.row, os, f"its own, in {record.name}")
                own = _not_in_wheels(own, wheels, choice.row.cuda)
                environment.folders.append(
                    synthetic_facts.folder_of(_home_of_own(build, environment), own)
                )
                # A build that was not read lists no links, and PyTorch opens nothing by name.
                if choice.framework == "torch" and not choice.row.links:
                    site.builds[-1].entry_points[0].needed.extend(one.name for one in own)
    for name, one in wanted.items():
        if one.version and name.startswith("nvidia-"):
            nvidia_wheels[name] = one.version
        elif one.release and name in (*_INSTALLED_ALONG, *clashing_packages()):
            packages[name] = Package(name=name, version=one.release)
        elif one.version and name in ("jaxlib", "jax") and not (one.variant and name in packages):
            packages[name] = Package(name=name, version=one.version)
    cuda = next((build.cuda_version for build in site.builds if build.cuda_version), "")
    # Wheels for two CUDAs share folders, and the last to claim a name counts. A list does not say
    # which was installed last, so it is taken to be the one that suits.
    suitable_last = sorted(nvidia_wheels, key=lambda name: name.endswith(f"-cu{cuda[:2]}"))
    for name in suitable_last if os == "linux" else ():
        version = nvidia_wheels[name]
        packages[name] = Package(name=name, version=version)
        if folder := synthetic_facts.pip_folder(site.path, name, version, minor_of(cuda)):
            _remove_files_of(name, environment)
            environment.folders.append(folder)
    kept = [Package.FromString(package.SerializeToString()) for package in packages.values()]
    del site.packages[:]
    site.packages.extend(kept)
    site.probe.CopyFrom(READ)


def _not_yet_met(
    wheels: Mapping[str, str], there: Mapping[str, str], choice: ResolvedBuild
) -> dict[str, str]:
    """Leave out each wheel that is there in a version that the build accepts, as pip does."""
    met = {
        needed.name
        for needed in parsed(choice.row.requires if choice.row else [])
        if satisfies(there.get(needed.name, ""), str(needed.specifier))
    }
    return {name: version for name, version in wheels.items() if name not in met}


def _not_in_wheels(libraries: list[Library], wheels: Mapping[str, str], cuda: str) -> list[Library]:
    """Return the libraries that no wheel holds, and that no other wheel can therefore replace."""
    folders = (synthetic_facts.pip_folder("", *wheel, cuda) for wheel in wheels.items())
    held = {library.name for folder in filter(None, folders) for library in folder.libraries}
    return [library for library in libraries if library.name not in held]


def install_conda_libraries(environment: Environment, versions: Mapping[str, str], os: str) -> None:
    """Put conda's "cuda" and "cudnn" in the environment, first on its library path."""
    if not versions:
        return
    is_windows = os == "windows"
    path = paths.join(environment.path, "Library/bin" if is_windows else "lib")
    folder = next((folder for folder in environment.folders if folder.path == path), None)
    folder = folder or environment.folders.add(path=path, probe=READ)
    for key, version in versions.items():
        libraries_of = (
            synthetic_facts.toolkit_libraries if key == "cuda" else synthetic_facts.cudnn_libraries
        )
        libraries = libraries_of(version, os, f"conda's {key} {version}")
        replaced = {nvidia.library_of(library.name) for library in libraries}
        _remove_libraries(folder, replaced)
        folder.libraries.extend(synthetic_facts.folder_of(path, libraries).libraries)
    variable, separator = ("PATH", ";") if is_windows else (LIBRARY_PATH, ":")
    before = launches.activated(environment).variables.get(variable, "")
    environment.variable_sources.add(
        kind=VariableSource.ACTIVATION,
        origin="conda",
        variables={variable: separator.join(filter(None, [path, before]))},
    )


def _remove_libraries(folder: Folder, names: Collection[str]) -> None:
    remove_where(folder.libraries, lambda library: nvidia.library_of(library.name) in names)


def _home_of_own(build: Build, environment: Environment) -> str:
    """Where a build's loader finds the CUDA that came with it."""
    if not paths.is_windows(build.path):
        return build.path
    if build.framework == "torch":
        return paths.join(build.path, "lib")
    return paths.join(environment.path, "Library/bin")


def _remove_folders_under(package: str, environment: Environment) -> None:
    remove_where(environment.folders, lambda folder: paths.is_under(folder.path, package))


def _remove_files_of(package: str, environment: Environment) -> None:
    """Another major has other file names, so writing over the old ones is not enough."""
    for folder in environment.folders:
        remove_where(folder.libraries, lambda library: library.package.name == package)
