"""Approximates conda's builds from PyPI's. conda installs the CUDA that each was built for."""

import re
from collections.abc import Mapping
from dataclasses import replace

from gpufleet_compat.catalogue.published_builds import PublishedBuild, releases, series
from gpufleet_compat.catalogue.resolved_build import ResolvedBuild
from gpufleet_compat.frameworks import FRAMEWORKS
from gpufleet_compat.frameworks.base import Framework
from gpufleet_compat.model.package_spec import PackageSpec, conda_cuda_version
from gpufleet_compat.model.versions import dotted, prefix_matches, release_tuple

_LIBRARIES = {"cuda": "cuda", "cuda-toolkit": "cuda", "cudatoolkit": "cuda", "cudnn": "cudnn"}


def conda_build_of(
    resolved: ResolvedBuild,
    row: PublishedBuild,
    package: PackageSpec,
    others: Mapping[str, PackageSpec],
) -> ResolvedBuild:
    framework, build = FRAMEWORKS[resolved.framework], package.conda_build or ""
    resolved = replace(resolved, from_conda=True)
    is_for_cpu = re.search("cpu|mkl|eigen", build + package.name) and "cuda" not in build
    if is_for_cpu or framework.conda_cpu_package in others:
        return replace(resolved, row=replace(row, cuda=""))
    cuda = _cuda_in(build) or conda_cuda_version(others)
    if not (cuda or "gpu" in build + package.name or "cuda" in build):
        doubt = "The file does not say which of conda's builds it gets"
        return replace(resolved, row=None, doubt=doubt)
    wheel = _closest_wheel(framework, row, cuda)
    built = replace(
        wheel,
        distribution=row.distribution,
        version=row.version,
        cuda=cuda or wheel.cuda,
        bundled=True,
        links=[],
        suffixes={},
    )
    return replace(resolved, row=built)


def _cuda_in(build: str) -> str:
    """Return "11.8" for py3.10_cuda11.8_cudnn8.7.0_0 and for cuda118py310h_0."""
    match = re.search(r"cuda(\d\d?)\.?(\d)(?!\d)", build)
    return ".".join(match.groups()) if match else ""


def conda_libraries(packages: Mapping[str, PackageSpec]) -> dict[str, PackageSpec]:
    """Return the packages that give a toolkit and a cuDNN, under the keys "cuda" and "cudnn"."""
    libraries = {}
    for name, key in _LIBRARIES.items():
        package = packages.get(name)
        # PyPI's cuda-toolkit only lists other wheels.
        if package and release_tuple(package.release):
            if name != "cuda-toolkit" or package.conda_build is not None:
                libraries[key] = package
    return libraries


def _closest_wheel(framework: Framework, row: PublishedBuild, cuda: str) -> PublishedBuild:
    """Return the wheel most like conda's build, which is assumed to support the same GPUs."""
    names = filter(None, [framework.native_distribution, *framework.gpu_distributions])
    prefix = dotted(series(row.version))
    wheels = [
        wheel
        for name in names
        for wheel in releases(name, "linux")
        if wheel.cuda and prefix_matches(wheel.version, prefix)
    ]
    same_cuda = [wheel for wheel in wheels if prefix_matches(wheel.cuda, cuda)]
    same_major = [wheel for wheel in wheels if prefix_matches(wheel.cuda, cuda.partition(".")[0])]
    return (same_cuda or same_major or wheels or [row])[-1]
