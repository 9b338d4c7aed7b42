"""Whether the catalogue covers a version of the driver, CUDA or cuDNN."""

from functools import cache

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.catalogue.published_builds import releases
from gpufleet_compat.described.requirements.ranges import is_between
from gpufleet_compat.frameworks import FRAMEWORKS
from gpufleet_compat.model.requirements import lowest_allowed
from gpufleet_compat.model.versions import minor_of, release_tuple

# Windows numbers a branch's releases upwards from it: 425.31 is of branch 418.
_BRANCH_WIDTH = 8
# Each is more than a year of NVIDIA's releases.
_DRIVER_MARGIN = 50
_MINOR_MARGINS = {"cuda": 5, "cudnn": 12}


def catalogue_hint(key: str, version: str) -> str:
    """Return a sentence on what the catalogue has, or "" if it has this version."""
    if key == "driver":
        (major, *rest), branches = release_tuple(version), nvidia.branches()
        branch = nvidia.branch_of(version)
        is_known = branch in branches and major - branch < (_BRANCH_WIDTH if rest else 1)
        nearest = sorted(sorted(branches, key=lambda known: abs(known - major))[:2])
        return "" if is_known else f"The nearest branches are {nearest[0]} and {nearest[1]}"
    if key == "cuda":
        toolkits = nvidia.toolkits()
        return "" if minor_of(version) in toolkits else f"It has {', '.join(toolkits)}"
    series = _cudnn_series()
    is_known = any(is_between(version, *ends) for ends in series)
    return "" if is_known else f"It has the releases from {series[0][0]} to {series[-1][1]}"


def is_far_beyond_catalogue(key: str, version: str) -> bool:
    """Return whether a version is too new to be a release that the catalogue has merely missed."""
    major, minor, *_ = *release_tuple(version), 0, 0
    if key not in _MINOR_MARGINS:
        return major > nvidia.branches()[-1] + _DRIVER_MARGIN
    known = nvidia.toolkits() if key == "cuda" else [last for _, last in _cudnn_series()]
    last_minors = {numbers[0]: numbers[1] for numbers in map(release_tuple, known)}
    return major > max(last_minors) + 1 or minor > last_minors.get(major, 0) + _MINOR_MARGINS[key]


@cache
def _cudnn_series() -> list[tuple[str, str]]:
    """Return the first and last release of each series. The open one ends at the newest in use."""
    in_use = (
        minor_of(lowest_allowed(row.requires, "cudnn") or row.cudnn)
        for framework in FRAMEWORKS.values()
        for distribution in framework.gpu_distributions
        for row in releases(distribution, "linux")
    )
    newest = max(in_use, key=release_tuple)
    return [(first, last or newest) for first, last in nvidia.cudnn_series()]
