"""Which build of TensorFlow a list of packages installs."""

import re
from dataclasses import replace

from gpufleet_compat.catalogue.published_builds import releases
from gpufleet_compat.catalogue.resolved_build import ResolvedBuild
from gpufleet_compat.frameworks.resolving import Request
from gpufleet_compat.model.package_spec import PackageSpec
from gpufleet_compat.model.versions import is_older, release_tuple, satisfies

# Maps an installed name to the distribution whose releases it follows.
FOLLOWS = {
    "tf-nightly-gpu": "tensorflow-gpu",
    "tf-nightly": "tensorflow",
    "tensorflow-gpu": "tensorflow-gpu",
    "tensorflow": "tensorflow",
    "tf-nightly-cpu": "tensorflow-cpu",
    "tensorflow-cpu": "tensorflow-cpu",
    "tensorflow-intel": "tensorflow-intel",
}
FORKS = re.compile(r"(nvidia|intel)-tensorflow|tensorflow-(rocm|directml|macos|aarch64)")
# The last release of this name holds no code, and its setup.py refuses to run.
PLACEHOLDER = ("tensorflow-gpu", "2.12.0")


def resolve(request: Request) -> ResolvedBuild | None:
    if fork := next((spec for spec in request.wanted.values() if FORKS.fullmatch(spec.name)), None):
        doubt = f"{fork.name} is not in the catalogue"
        return ResolvedBuild("tensorflow", fork.version, None, doubt=doubt)
    listed = [request.wanted[name] for name in FOLLOWS if name in request.wanted]
    if len(listed) == 1 and _is_placeholder(listed[0]):
        return ResolvedBuild("tensorflow", PLACEHOLDER[1], None, placeholder=PLACEHOLDER[0])
    listed.sort(key=lambda spec: _is_retired_name(spec, request.os))
    builds = [
        request.choose(spec, _followed(spec, request.os), with_cuda="and-cuda" in spec.extras)
        for spec in listed
    ]
    # They write over each other, and whoever lists both means the one for the GPU.
    best = min(builds, key=lambda build: (not build.row, not _has_cuda(build)), default=None)
    return replace(best, build_is_assumed=True) if best and len(builds) > 1 else best


def _is_retired_name(spec: PackageSpec, os: str) -> bool:
    """Return True for a release after the last tensorflow-gpu; conda and people keep the name."""
    last = releases("tensorflow-gpu", os)[-1].version
    return FOLLOWS[spec.name] == "tensorflow-gpu" and is_older(last, spec.release)


def _followed(spec: PackageSpec, os: str) -> str:
    return "tensorflow" if _is_retired_name(spec, os) else FOLLOWS[spec.name]


def _is_placeholder(spec: PackageSpec) -> bool:
    """Return True for PyPI's empty tensorflow-gpu. conda's of that version is a real one."""
    name, version = PLACEHOLDER
    is_pips = spec.conda_build is None and not spec.is_spelt_for_conda
    is_pinned = (*release_tuple(spec.release), 0)[:3] == release_tuple(version)
    earlier = (row.version for row in releases(name, "linux"))
    is_all_that_fits = spec.bounds and not any(satisfies(v, spec.bounds) for v in earlier)
    return bool(
        spec.name == name
        and is_pips
        and (is_pinned or (is_all_that_fits and satisfies(version, spec.bounds)))
    )


def _has_cuda(build: ResolvedBuild) -> bool:
    return bool(build.row and build.row.cuda)
