"""Another published build that would work with this GPU and driver."""

from dataclasses import replace
from functools import cache, lru_cache
from typing import NamedTuple

from gpufleet_compat.catalogue import gpu_code, nvidia
from gpufleet_compat.catalogue.known_failures import concerns_gpu, known_failures
from gpufleet_compat.catalogue.published_builds import PublishedBuild, releases
from gpufleet_compat.fixes import steps
from gpufleet_compat.fixes.replacing import replace_framework
from gpufleet_compat.frameworks.base import Framework
from gpufleet_compat.frameworks.images import with_build
from gpufleet_compat.host_gpu import HostGpu, host_gpus
from gpufleet_compat.model.findings import Fix
from gpufleet_compat.model.versions import Numbers, dotted, is_older, minor_of, release_tuple
from gpufleet_compat.stack import Stack


class _Target(NamedTuple):
    """Everything that decides whether a build suits."""

    framework: Framework
    python: str
    os: str
    driver_os: str
    driver_version: str | None
    capabilities: tuple[str, ...]


def near_miss_advice(stack: Stack, host_gpu: HostGpu) -> str:
    """Name a build that would suit with a newer driver or another Python, or return ""."""
    target, release = _target_and_release(stack, host_gpu)
    any_driver, any_python = target._replace(driver_version=None), target._replace(python="")
    for relaxed in (any_driver, any_python, any_driver._replace(python="")):
        if row := _nearest(relaxed, release):
            needs = []
            driver = nvidia.minimum_driver(row.cuda, target.driver_os)
            if driver and is_older(target.driver_version or driver, driver):
                needs.append(f"driver {driver} or later")
            pythons = _pythons(row.distribution, row.version, target.os)
            if pythons and not _runs_on(row, target.os, target.python):
                needs.append(f"Python {pythons[-1]}")
            if needs:
                return f"{stack.framework.title} {row.version} would, with {' and '.join(needs)}."
    return ""


def _target_and_release(stack: Stack, host_gpu: HostGpu) -> tuple[_Target, Numbers]:
    target = _Target(
        stack.framework,
        minor_of(stack.environment.python_version),
        host_gpu.os,
        host_gpu.driver_os,
        host_gpu.driver_version,
        (host_gpu.capability,) if host_gpu.capability else (),
    )
    return target, (*release_tuple(stack.build.version), 0, 0, 0)[:3]


@lru_cache(maxsize=1024)
def _nearest(target: _Target, release: Numbers) -> PublishedBuild | None:
    """Return a suitable build of the installed release, or else of the closest one."""
    rows = [
        row
        for distribution in target.framework.gpu_distributions
        for row in releases(distribution, target.os)
        if _suits(row, target)
    ]

    def distance(row: PublishedBuild) -> tuple[object, ...]:
        major, minor, patch = (*release_tuple(row.version), 0, 0)[:3]
        steps = abs((major - release[0]) * 100 + minor - release[1])
        return (major, minor, patch) != release, steps, -patch, not row.was_read, row.distribution

    best = min(reversed(rows), key=distance, default=None)
    # One documented row stands for every patch of its release.
    if best and not best.was_read and release_tuple(best.version)[:2] == release[:2]:
        return replace(best, version=dotted(release))
    return best


@cache
def _pythons(distribution: str, version: str, os: str) -> list[str]:
    """Return a release's Pythons. Only PyPI's builds list them, so Linux's are the fallback."""
    for rows in (releases(distribution, os), releases(distribution, "linux")):
        if listed := {python for row in rows if row.version == version for python in row.pythons}:
            return sorted(listed, key=release_tuple)
    return []


def _runs_on(row: PublishedBuild, os: str, python: str) -> bool:
    if not python:
        return True
    if pythons := _pythons(row.distribution, row.version, os):
        return python in pythons
    # A release supports no newer Python than the next one does.
    linux_rows = releases(row.distribution, "linux")
    later = (other for other in linux_rows if is_older(row.version, other.version))
    newest = next((other.pythons[-1] for other in later if other.pythons), python)
    return not is_older(newest, python)


def _suits(row: PublishedBuild, target: _Target) -> bool:
    if not row.cuda or not _runs_on(row, target.os, target.python):
        return False
    if not target.framework.is_worth_suggesting(row):
        return False
    minimum = nvidia.minimum_driver(row.cuda, target.driver_os)
    if not minimum or is_older(target.driver_version or minimum, minimum):
        return False
    return all(_runs_on_gpu(row, target, capability) for capability in target.capabilities)


def _runs_on_gpu(row: PublishedBuild, target: _Target, capability: str) -> bool:
    failures = known_failures(
        target.framework.name, row.version, os=target.os, cuda=row.cuda, is_published=True
    )
    floor = nvidia.cudnn_floor(row.cudnn, row.cuda) or "0"
    return (
        gpu_code.fit(capability, row.sass, row.ptx, row.cuda) == "machine-code"
        and not is_older(capability, floor)
        and not any(concerns_gpu(failure, capability) for failure in failures)
    )


def switch_build(
    stack: Stack, host_gpu: HostGpu, *, otherwise: str, alternatively: str = ""
) -> Fix:
    if host_gpu.sweep:
        return Fix(otherwise)
    target, release = _target_and_release(stack, host_gpu)
    every_gpu = sorted({gpu.capability for gpu in host_gpus(host_gpu.snapshot) if gpu.capability})
    row = _nearest(target._replace(capabilities=(*every_gpu,)), release) or _nearest(
        target, release
    )
    if not row:
        return Fix(otherwise)
    build = f"{stack.framework.title} {row.version} for CUDA {minor_of(row.cuda)}"
    needed, caveat = replace_framework(stack, row)
    advice = [f"Install {build}, which suits this GPU and driver.", caveat, alternatively]
    if tag := with_build(stack.environment.image.name, row):
        advice[0] = f"Use the tag {tag}, or install {build}, which suits this GPU and driver."
    return steps.fix(stack, " ".join(filter(None, advice)), *needed)
