"""The packages of a list that no rule reads, and the gaps that they leave in its verdict."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from gpufleet_compat.described.builds.gpu_packages import is_gpu_package
from gpufleet_compat.described.facts.environment import has_rules
from gpufleet_compat.frameworks import FRAMEWORKS, framework_of
from gpufleet_compat.model.package_spec import CONDA_CUDAS, PackageSpec
from gpufleet_compat.model.versions import prefix_matches
from gpufleet_proto.text import abridged


def packages_not_judged(
    wanted: Mapping[str, PackageSpec], judged: Collection[str], python: str | None
) -> list[PackageSpec]:
    """`judged` names the add-ons and conda's libraries that the catalogue covers."""
    chooses_build = any(
        framework_of(name) and package.conda_build is not None for name, package in wanted.items()
    )
    for_cpu = [framework.conda_cpu_package for framework in FRAMEWORKS.values()]

    def is_judged(package: PackageSpec) -> bool:
        name = package.name
        if name == "python":
            return bool(package.release) and prefix_matches(package.release, python or "")
        return bool(
            framework_of(name)
            or name in judged
            or (package.kind == "release" and has_rules(name))
            or (chooses_build and name in (*CONDA_CUDAS, *for_cpu, "cudnn"))
        )

    return [package for package in wanted.values() if not is_judged(package)]


def gaps_left_by(packages: Sequence[PackageSpec], frameworks: Collection[str]) -> Iterator[str]:
    """Yield sentences on why a verdict of ok would not cover these packages."""
    with_gpu_code = [
        package.name
        for package in packages
        if package.kind in ("release", "url") and is_gpu_package(package, frameworks)
    ]
    if with_gpu_code:
        yield f"GPU packages that were not judged: {abridged(with_gpu_code)}."
    if unread := [package.name for package in packages if package.kind == "unread"]:
        yield f"What these install was not read: {abridged(unread)}."
