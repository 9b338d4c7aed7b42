"""Which build of TensorFlow a list of packages installs."""

import re
from dataclasses import replace

from gpufleet_compat.catalogue.published_builds import releases
from gpufleet_compat.catalogue.resolved_build import ResolvedBuild
from gpufleet_compat.frameworks.resolving import Request
from gpufleet_compat.model.package_spec import PackageSpec
from gpufleet_compat.model.versions import is_older, release_tuple, satisfies

# By the name that is installed, the distribution whose releases it follows.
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
    if fork := next((one for one in request.wanted.values() if FORKS.fullmatch(one.name)), None):
        doubt = f"{fork.name} is not in the catalogue"
        return ResolvedBuild("tensorflow", fork.version, None, doubt=doubt)
    listed = [request.wanted[name] for name in FOLLOWS if name in request.wanted]
    if len(listed) == 1 and _is_placeholder(listed[0]):
        return ResolvedBuild("tensorflow", PLACEHOLDER[1], None, placeholder=PLACEHOLDER[0])
    listed.sort(key=lambda wanted: _is_retired_name(wanted, request.os))
    choices = [
        request.choose(wanted, _followed(wanted, request.os), with_cuda="and-cuda" in wanted.extras)
        for wanted in listed
    ]
    # They write over each other, and whoever lists both means the one for the GPU.
    best = min(choices, key=lambda one: (not one.row, not _has_cuda(one)), default=None)
    return replace(best, build_is_assumed=True) if best and len(choices) > 1 else best


def _is_retired_name(wanted: PackageSpec, os: str) -> bool:
    """tensorflow-gpu ended, but conda and people still use its name for later releases."""
    last = releases("tensorflow-gpu", os)[-1].version
    return FOLLOWS[wanted.name] == "tensorflow-gpu" and is_older(last, wanted.release)


def _followed(wanted: PackageSpec, os: str) -> str:
    return "tensorflow" if _is_retired_name(wanted, os) else FOLLOWS[wanted.name]


def _is_placeholder(wanted: PackageSpec) -> bool:
    """conda's package of that name and version is a real one."""
    name, version = PLACEHOLDER
    is_pips = wanted.conda_build is None and not wanted.is_spelt_for_conda
    is_pinned = (*release_tuple(wanted.release), 0)[:3] == release_tuple(version)
    earlier = (row.version for row in releases(name, "linux"))
    is_all_that_fits = wanted.bounds and not any(satisfies(one, wanted.bounds) for one in earlier)
    return bool(
        (wanted.name, is_pips) == (name, True)
        and (is_pinned or (is_all_that_fits and satisfies(version, wanted.bounds)))
    )


def _has_cuda(choice: ResolvedBuild) -> bool:
    return bool(choice.row and choice.row.cuda)
