"""Another published build that would work with this GPU and driver."""

from dataclasses import replace
from functools import cache, lru_cache
from typing import NamedTuple

from gpufleet_compat.catalogue import gpu_code, nvidia
from gpufleet_compat.catalogue.known_failures import concerns_gpu, known_failures
from gpufleet_compat.catalogue.published_builds import Published, releases
from gpufleet_compat.fixes import commands
from gpufleet_compat.frameworks.base import Framework
from gpufleet_compat.host_gpu import HostGpu
from gpufleet_compat.model.findings import Fix
from gpufleet_compat.model.versions import Numbers, dotted, is_older, minor_of, release_tuple
from gpufleet_compat.stack import Stack


class _Wanted(NamedTuple):
    """All that decides whether a build suits."""

    framework: Framework
    python: str
    os: str
    driver_os: str
    driver_version: str | None
    capability: str | None


def nearly_suiting(stack: Stack, machine: HostGpu) -> str:
    """Where no build suits: one that would with a newer driver or another Python, or "" if none."""
    wanted, own = _sought(stack, machine)
    any_driver, any_python = wanted._replace(driver_version=None), wanted._replace(python="")
    for freer in (any_driver, any_python, any_driver._replace(python="")):
        if row := _nearest(freer, own):
            needs = []
            driver = nvidia.minimum_driver(row.cuda, wanted.driver_os)
            if driver and is_older(wanted.driver_version or driver, driver):
                needs.append(f"driver {driver} or later")
            if not _runs_on(row, wanted.os, wanted.python) and (
                pythons := _pythons(row.distribution, row.version, wanted.os)
            ):
                needs.append(f"Python {pythons[-1]}")
            if needs:
                return f"{stack.framework.title} {row.version} would, with {' and '.join(needs)}."
    return ""


def _sought(stack: Stack, machine: HostGpu) -> tuple[_Wanted, Numbers]:
    wanted = _Wanted(
        stack.framework,
        minor_of(stack.environment.python_version),
        machine.os,
        machine.driver_os,
        machine.driver_version,
        machine.capability,
    )
    return wanted, (*release_tuple(stack.build.version), 0, 0, 0)[:3]


@lru_cache(maxsize=1024)
def _nearest(wanted: _Wanted, own: Numbers) -> Published | None:
    """The same release if some build of it will do; otherwise the closest one."""
    rows = [
        row
        for distribution in wanted.framework.gpu_distributions
        for row in releases(distribution, wanted.os)
        if _suits(row, wanted)
    ]

    def distance(row: Published) -> tuple[object, ...]:
        major, minor, patch = (*release_tuple(row.version), 0, 0)[:3]
        steps = abs((major - own[0]) * 100 + minor - own[1])
        return (major, minor, patch) != own, steps, -patch, not row.was_read, row.distribution

    best = min(reversed(rows), key=distance, default=None)
    # One documented row stands for every patch of its release.
    if best and not best.was_read and release_tuple(best.version)[:2] == own[:2]:
        return replace(best, version=dotted(own))
    return best


@cache
def _pythons(distribution: str, version: str, os: str) -> list[str]:
    """Only PyPI's builds list theirs. Linux's stand in for a release that it has only there."""
    for rows in (releases(distribution, os), releases(distribution, "linux")):
        if listed := {each for one in rows if one.version == version for each in one.pythons}:
            return sorted(listed, key=release_tuple)
    return []


def _runs_on(row: Published, os: str, python: str) -> bool:
    if not python:
        return True
    if pythons := _pythons(row.distribution, row.version, os):
        return python in pythons
    # It knew no Python that the next release does not.
    later = (
        one for one in releases(row.distribution, "linux") if is_older(row.version, one.version)
    )
    return not is_older(next((one.pythons[-1] for one in later if one.pythons), python), python)


def _suits(row: Published, wanted: _Wanted) -> bool:
    if not row.cuda or not _runs_on(row, wanted.os, wanted.python):
        return False
    if not wanted.framework.is_worth_suggesting(row):
        return False
    minimum = nvidia.minimum_driver(row.cuda, wanted.driver_os)
    if not minimum or is_older(wanted.driver_version or minimum, minimum):
        return False
    capability = wanted.capability
    if not capability:
        return True
    failures = known_failures(
        wanted.framework.name, row.version, os=wanted.os, cuda=row.cuda, is_published=True
    )
    floor = nvidia.cudnn_floor(row.cudnn, row.cuda) or "0"
    return (
        gpu_code.fit(capability, row.sass, row.ptx, row.cuda) == "machine-code"
        and not is_older(capability, floor)
        and not any(concerns_gpu(failure, capability) for failure in failures)
    )


def switch_build(stack: Stack, machine: HostGpu, *, otherwise: str, alternatively: str = "") -> Fix:
    row = _nearest(*_sought(stack, machine))
    if not row:
        return Fix(otherwise)
    build = f"{stack.framework.title} {row.version} for CUDA {minor_of(row.cuda)}"
    advice = f"Install {build}, which suits this GPU and driver. {alternatively}".strip()
    steps = [commands.pip_install(stack, *stack.framework.pip_arguments(row))]
    # These distributions share files, so the old one must go first and the new be written whole.
    if row.distribution != stack.build.distribution:
        installed = [
            *filter(stack.install.imports.package, stack.framework.overlapping_distributions)
        ]
        steps[:0] = [commands.pip_uninstall(stack, *installed)] if installed else []
    return commands.fix(advice, *steps)
