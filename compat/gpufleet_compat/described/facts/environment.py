"""The environment that installing a list of packages would give."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

from gpufleet_common.watched_packages import CAN_FAIL, WATCHED
from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.catalogue.known_failures import clashing_packages
from gpufleet_compat.catalogue.published_builds import PublishedBuild, published
from gpufleet_compat.catalogue.resolved_build import ResolvedBuild
from gpufleet_compat.described.builds.addons import ResolvedAddon
from gpufleet_compat.described.builds.declared import declared_ranges
from gpufleet_compat.described.facts import synthetic
from gpufleet_compat.described.facts.addons import distribution_of
from gpufleet_compat.described.facts.synthetic import READ
from gpufleet_compat.fixes.installing import PIP_COMPONENTS
from gpufleet_compat.frameworks import FRAMEWORKS, framework_of
from gpufleet_compat.loader.glibc import LIBRARY_PATH
from gpufleet_compat.model import launches
from gpufleet_compat.model.package_spec import PackageSpec
from gpufleet_compat.model.repeated_fields import remove_where
from gpufleet_compat.model.requirements import parse_requirements
from gpufleet_compat.model.versions import is_older, minor_of, satisfies
from gpufleet_proto import paths
from gpufleet_proto.facts_pb2 import (
    Build,
    Distribution,
    Environment,
    Folder,
    Package,
    Site,
    VariableSource,
)

# No framework imports without these. They get no version, so that no rule faults them.
_ALWAYS_INSTALLED = ("numpy", "protobuf")


def has_rules(name: str) -> bool:
    """Return whether some rule reads this package beside a framework."""
    wheel = re.fullmatch(r"nvidia-([a-z-]+?)(?:-cu\d\d)?", name)
    parts = (*PIP_COMPONENTS.values(), "cudnn", "cuda_nvcc")
    is_cuda_wheel = bool(wheel and wheel[1].replace("-", "_") in parts)
    return is_cuda_wheel or name in (*_ALWAYS_INSTALLED, *clashing_packages())


def gets_wheels(build: ResolvedBuild, os: str) -> bool:
    """Return whether pip installs with this build those of NVIDIA's wheels that it declares."""
    with_cuda = build.with_cuda or FRAMEWORKS[build.framework].brings_cuda
    return with_cuda and os == "linux" and not build.from_conda


def install(
    environment: Environment,
    site: Site,
    builds: Sequence[ResolvedBuild],
    wanted: dict[str, PackageSpec],
    os: str,
) -> None:
    """Add to `site` and `environment` what pip would, in place of what has the same name."""
    names = {package.name for package in site.packages}
    site.packages.extend(Package(name=name) for name in _ALWAYS_INSTALLED if name not in names)
    wheels: dict[str, str] = {}
    for build in builds:
        wheels |= _install_build(environment, site, build, os, wheels)
    names = {package.name for package in site.packages}
    for name, package in wanted.items():
        framework = FRAMEWORKS.get(framework_of(name) or "")
        if package.version and name.startswith("nvidia-"):
            wheels[name] = package.version
        elif package.release and name in (*_ALWAYS_INSTALLED, *clashing_packages()):
            _put(site, Package(name=name, version=package.release))
        elif package.version and framework and framework.native_distribution:
            if not (package.variant and name in names):
                _put(site, Package(name=name, version=package.version))
    if os == "linux":
        _install_wheels(environment, site, wheels)
        for build in builds:
            if build.row and FRAMEWORKS[build.framework].brings_cuda and not build.from_conda:
                _link_to_jitlink(environment, site, build.row)
    site.probe.CopyFrom(READ)


def install_addons(
    site: Site, addons: Sequence[ResolvedAddon], os: str, python: str | None
) -> None:
    """Add the distributions beside the frameworks, in place of what has the same name."""
    frameworks = [build.framework for build in site.builds]
    for addon in addons:
        distribution = distribution_of(addon, site, frameworks, os)
        _put(site, distribution.package)
        remove_where(site.distributions, partial(_is_named, addon.name))
        if addon.version and (addon.name in CAN_FAIL or (addon.row and addon.row.framework)):
            site.distributions.append(distribution)
    # What they require comes too, at a version that is assumed to suit.
    for addon in addons:
        ranges = declared_ranges(addon.row, os, python, addon.extras) if addon.row else {}
        for name in sorted(ranges.keys() & WATCHED - set(FRAMEWORKS)):
            old = next((package for package in site.packages if package.name == name), None)
            is_listed = any(other.name == name for other in addons)
            if not old or not (
                is_listed or has_rules(name) or satisfies(old.version, ranges[name])
            ):
                _put(site, Package(name=name))
                remove_where(site.distributions, partial(_is_named, name))


def _is_named(name: str, distribution: Distribution) -> bool:
    return distribution.package.name == name


def install_conda_libraries(environment: Environment, versions: Mapping[str, str], os: str) -> None:
    """Put conda's "cuda" and "cudnn" in the environment, first on its library path."""
    if not versions:
        return
    is_windows = os == "windows"
    path = paths.join(environment.path, "Library/bin" if is_windows else "lib")
    folder = next((folder for folder in environment.folders if folder.path == path), None)
    folder = folder or environment.folders.add(path=path, probe=READ)
    for key, version in versions.items():
        libraries_of = synthetic.toolkit_libraries if key == "cuda" else synthetic.cudnn_libraries
        libraries = libraries_of(version, os, f"conda's {key} {version}")
        _remove_libraries(folder, {nvidia.library_of(library.name) for library in libraries})
        folder.libraries.extend(synthetic.folder_of(path, libraries).libraries)
    variable, separator = ("PATH", ";") if is_windows else (LIBRARY_PATH, ":")
    before = launches.activated(environment).variables.get(variable, "")
    environment.variable_sources.add(
        kind=VariableSource.ACTIVATION,
        origin="conda",
        variables={variable: separator.join(filter(None, [path, before]))},
    )


def _remove_libraries(folder: Folder, names: Collection[str]) -> None:
    remove_where(folder.libraries, lambda library: nvidia.library_of(library.name) in names)


def _put(site: Site, package: Package) -> None:
    """Add a package, replacing any of the same name."""
    old = next((old for old in site.packages if old.name == package.name), None)
    (old or site.packages.add()).CopyFrom(package)


def _install_build(
    environment: Environment, site: Site, resolved: ResolvedBuild, os: str, pending: dict[str, str]
) -> dict[str, str]:
    """Put a build in, and return the versions of NVIDIA's wheels that it comes with.

    `pending` has the wheels of the builds before it, which are not in `site` yet.
    """
    framework = FRAMEWORKS[resolved.framework]
    build = synthetic.build_of(resolved, site.path)
    if paths.is_windows(site.path):
        remove_where(environment.folders, lambda folder: paths.is_under(folder.path, build.path))
    remove_where(site.builds, lambda old: old.framework == resolved.framework)
    site.builds.append(build)
    parts = re.compile(framework.package.distributions)
    remove_where(site.distributions, lambda old: bool(parts.fullmatch(old.package.name)))
    row, record = resolved.row, synthetic.record_of(resolved)
    if not (row and record):
        return {}
    _put(site, record)
    if resolved.from_conda:
        environment.conda_packages.append(record)
    if framework.native_distribution not in ("", record.name):
        _put(site, Package(name=framework.native_distribution, version=record.version))

    if os == "linux" and not resolved.from_conda:
        # Every variant pins the compiler that PyPI's does, which add-ons import too.
        on_pypi = published(row.distribution, row.version, os) or row
        if pin := declared_ranges(on_pypi, os, "3.11").get("triton", "").removeprefix("=="):
            _put(site, Package(name="triton", version=pin))
            remove_where(site.distributions, partial(_is_named, "triton"))

    # pip keeps what the new build accepts, and replaces the rest.
    wheels = synthetic.nvidia_wheels(replace(resolved, with_cuda=gets_wheels(resolved, os)))
    installed = {package.name: package.version for package in site.packages} | pending
    for required in parse_requirements(record.requires):
        version = installed.get(required.name, "")
        is_accepted = satisfies(version, str(required.specifier))
        if required.name in wheels and is_accepted:
            wheels[required.name] = version
        elif required.name in _ALWAYS_INSTALLED and version and not is_accepted:
            _put(site, Package(name=required.name))

    if row.cuda and synthetic.bundles_cuda(resolved):
        # A library in an NVIDIA wheel is not bundled: another release of the wheel can remove it.
        folders = (synthetic.pip_folder("", *wheel, row.cuda) for wheel in wheels.items())
        held = {library.name for folder in filter(None, folders) for library in folder.libraries}
        needs = synthetic.needed_libraries(row, os, f"its own, in {record.name}")
        own = [library for library in needs if library.name not in held]
        environment.folders.append(synthetic.folder_of(_bundled_folder(build, environment), own))
        # A build that was not read lists no links, though it links all that it brings.
        if framework.brings_cuda and not row.links:
            site.builds[-1].entry_points[0].needed.extend(library.name for library in own)
    return wheels


def _bundled_folder(build: Build, environment: Environment) -> str:
    """Return the folder in which a build's loader finds its bundled CUDA."""
    if not paths.is_windows(build.path):
        return build.path
    if folder := FRAMEWORKS[build.framework].dll_folder:
        return paths.join(build.path, folder)
    return paths.join(environment.path, "Library/bin")


def _install_wheels(environment: Environment, site: Site, versions: Mapping[str, str]) -> None:
    cuda = next((build.cuda_version for build in site.builds if build.cuda_version), "")
    # Wheels for two CUDAs share folders, and the last to claim a name counts. A list does not say
    # which was installed last, so it is taken to be the one that suits.
    for name in sorted(versions, key=lambda name: name.endswith(f"-cu{cuda[:2]}")):
        _put(site, Package(name=name, version=versions[name]))
        if folder := synthetic.pip_folder(site.path, name, versions[name], minor_of(cuda)):
            _remove_files_of(name, environment)
            environment.folders.append(folder)


def _link_to_jitlink(environment: Environment, site: Site, row: PublishedBuild) -> None:
    """Have a build's cuSPARSE need nvJitLink, which the library path may supply too old."""
    if is_older(row.cuda or "0", "12.1"):
        return
    own = [folder for folder in environment.folders if paths.is_under(folder.path, site.path)]
    libraries = {library.name: (folder, library) for folder in own for library in folder.libraries}
    # PyTorch opens NVRTC as well, and so supplies it to what is imported later.
    nvrtc = f"libnvrtc.so.{row.cuda.partition('.')[0]}"
    for build in site.builds:
        if build.distribution == row.distribution and nvrtc in libraries:
            build.entry_points[0].needed.extend({nvrtc} - {*build.entry_points[0].needed})
    linker = f"libnvJitLink.so.{row.cuda.partition('.')[0]}"
    if linker in libraries and "libcusparse.so.12" in libraries:
        (folder, provider), (_, user) = libraries[linker], libraries["libcusparse.so.12"]
        stated = provider.package.version
        provider.jitlink_interface = minor_of(stated) or row.cuda
        user.needed.append(linker)
        user.jitlink_interface = row.cuda
        # From 2.6 PyTorch opens its own copy by path.
        user.has_runpath = is_older(row.version, "2.6")
        (user.runpath if user.has_runpath else user.rpath).append(folder.path)


def _remove_files_of(package: str, environment: Environment) -> None:
    """Remove a wheel's libraries. Overwriting is not enough, as another major has other names."""
    for folder in environment.folders:
        remove_where(folder.libraries, lambda library: library.package.name == package)
