"""Replacing a framework's build, together with the add-ons that are made for it."""

from functools import lru_cache

from gpufleet_compat.catalogue.addon_fit import ON_FRAMEWORK_INDEX, companions, fitting_release
from gpufleet_compat.catalogue.published_builds import PublishedBuild
from gpufleet_compat.fixes import steps
from gpufleet_compat.fixes.installers import name_of
from gpufleet_compat.frameworks.base import Framework
from gpufleet_compat.model.package_spec import PackageSpec
from gpufleet_compat.model.requirements import parse_requirements
from gpufleet_compat.model.versions import allows, is_older, minor_of, release_tuple, tagged
from gpufleet_compat.stack import Stack
from gpufleet_proto.facts_pb2 import Package
from gpufleet_proto.verdicts_pb2 import Step


def replace_framework(stack: Stack, row: PublishedBuild) -> tuple[list[Step], str]:
    """Return the steps that put this build in, and a sentence on any add-on that cannot follow."""
    framework = stack.framework
    main = steps.from_pip_arguments(framework.pip_arguments(row))
    installed = {
        package.name: package
        for site in reversed(stack.install.imports.sites)
        for package in steps.packages_in(site)
    }
    version = tagged(row.version, row.variant if main.index else None)
    apart, stranded = [], []
    for name in _tied(stack, installed, version):
        wanted = _release_for(stack, name, version)
        if not wanted:
            stranded.append(name)
        elif main.index and name not in ON_FRAMEWORK_INDEX:
            apart.append(wanted)
        else:
            main.packages.append(wanted)
    needed = [*_removals(stack, row, main, installed), main]
    needed += [steps.install(*apart)] if apart else []
    caveat = f"No release of {' or '.join(stranded)} is known to go with it." if stranded else ""
    return needed, caveat


def _tied(stack: Stack, installed: dict[str, Package], version: str) -> list[str]:
    """Return the installed add-ons that must move with the framework."""
    own = [name for name in stack.framework.companions if name in installed]
    if release_tuple(version) == release_tuple(stack.build.version):
        # Only the variant changes, and only these are built for each variant.
        return own
    return sorted({*own, *companions(stack.framework.name, installed)})


def _release_for(stack: Stack, name: str, version: str) -> str | None:
    framework, python = stack.framework, stack.environment.python_version or None
    wanted = fitting_release(name, framework.name, version, python, stack.install.os)
    if name not in framework.companions or is_older(framework.last_in_lockstep, version):
        return wanted
    # Released in step with the framework, so its series is known even without a row.
    series = _companion_series(framework, name, minor_of(version))
    if wanted and wanted.startswith(f"{name}=={series}."):
        return wanted
    return f"{name}=={series}.*" if series else name


@lru_cache(maxsize=256)
def _companion_series(framework: Framework, name: str, series: str) -> str:
    every = (f"{major}.{minor}" for major in range(3) for minor in range(60))
    return next(
        (own for own in every if framework.series_for(PackageSpec(name, own)) == series), ""
    )


def _removals(
    stack: Stack, row: PublishedBuild, main: Step, installed: dict[str, Package]
) -> list[Step]:
    """Return the steps that remove what an installer would keep, or only write over."""
    framework, build = stack.framework, stack.build
    moving = {name_of(req.name): str(req.specifier) for req in parse_requirements(main.packages)}
    by_conda = []
    if stack.install.conda_package and not stack.is_described:
        parts = (framework.conda_cpu_package, stack.install.conda_package.name)
        by_conda = [
            package.name
            for package in stack.environment.conda_packages
            if package.name in parts
            or framework.owns(framework.aliases.get(package.name, package.name))
        ]
    if not stack.is_described:
        by_conda += [n for n in moving if n in installed and installed[n].installer == "conda"]
    by_conda = [name for name in dict.fromkeys(by_conda) if not _is_misnamed(stack, name)]
    # To pip, 2.6.0+cpu meets ==2.6.0.
    kept = [
        name
        for name, bounds in moving.items()
        if name in installed and allows(bounds, installed[name].version)
        if name == build.distribution or ("+" in installed[name].version and "+" not in bounds)
    ]
    # These distributions share files, so the old one must go first and the new be written whole.
    if row.distribution != build.distribution:
        kept += filter(stack.install.imports.package, framework.overlapping_distributions)
    conda_has = {*by_conda, build.distribution if stack.install.conda_package else ""}
    by_pip = [name for name in dict.fromkeys(kept) if name not in conda_has]
    return [
        *([steps.conda_uninstall(*by_conda)] if by_conda else []),
        *([steps.uninstall(*by_pip)] if by_pip else []),
    ]


def _is_misnamed(stack: Stack, name: str) -> bool:
    """Return whether conda knows this distribution by another name."""
    return name == stack.framework.name and bool(stack.framework.conda_name)
