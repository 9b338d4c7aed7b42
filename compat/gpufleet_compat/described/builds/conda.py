"""conda's builds are not PyPI's, but its solver installs the CUDA that each was built for."""

import re
from collections.abc import Mapping
from dataclasses import replace

from gpufleet_compat.catalogue.published_builds import Published, releases, series
from gpufleet_compat.catalogue.resolved_build import ResolvedBuild
from gpufleet_compat.frameworks import FRAMEWORKS
from gpufleet_compat.frameworks.base import Framework
from gpufleet_compat.model.package_spec import PackageSpec, cuda_beside
from gpufleet_compat.model.versions import dotted, prefix_matches, release_tuple

_LIBRARIES = {"cuda": "cuda", "cuda-toolkit": "cuda", "cudatoolkit": "cuda", "cudnn": "cudnn"}


def as_conda_builds_it(
    choice: ResolvedBuild, row: Published, package: PackageSpec, others: Mapping[str, PackageSpec]
) -> ResolvedBuild:
    framework, build = FRAMEWORKS[choice.framework], package.conda_build or ""
    choice = replace(choice, from_conda=True)
    is_for_cpu = re.search("cpu|mkl|eigen", build + package.name) and "cuda" not in build
    if is_for_cpu or framework.conda_cpu_package in others:
        return replace(choice, row=replace(row, cuda=""))
    cuda = _cuda_in(build) or cuda_beside(others)
    if not (cuda or "gpu" in build + package.name or "cuda" in build):
        doubt = "The file does not say which of conda's builds it gets"
        return replace(choice, row=None, doubt=doubt)
    like = _likest_wheel(framework, row, cuda)
    built = replace(
        like,
        distribution=row.distribution,
        version=row.version,
        cuda=cuda or like.cuda,
        bundled=True,
        links=[],
        suffixes={},
    )
    return replace(choice, row=built)


def _cuda_in(build: str) -> str:
    """ "11.8" for py3.10_cuda11.8_cudnn8.7.0_0 and for cuda118py310h_0."""
    match = re.search(r"cuda(\d\d?)\.?(\d)(?!\d)", build)
    return ".".join(match.groups()) if match else ""


def conda_libraries(packages: Mapping[str, PackageSpec]) -> dict[str, PackageSpec]:
    """Return the packages that give a toolkit and a cuDNN, under the keys "cuda" and "cudnn"."""
    found = {}
    for name, key in _LIBRARIES.items():
        package = packages.get(name)
        # PyPI's cuda-toolkit only lists other wheels.
        if package and release_tuple(package.release):
            if name != "cuda-toolkit" or package.conda_build is not None:
                found[key] = package
    return found


def _likest_wheel(framework: Framework, row: Published, cuda: str) -> Published:
    """The GPUs that conda's build serves are taken to be those of this wheel."""
    names = filter(None, [framework.native_distribution, *framework.gpu_distributions])
    wanted = dotted(series(row.version))
    wheels = [
        one
        for name in names
        for one in releases(name, "linux")
        if one.cuda and prefix_matches(one.version, wanted)
    ]
    same_cuda = [one for one in wheels if prefix_matches(one.cuda, cuda)]
    same_major = [one for one in wheels if prefix_matches(one.cuda, cuda.partition(".")[0])]
    return (same_cuda or same_major or wheels or [row])[-1]
