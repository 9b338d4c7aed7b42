"""Whether compiled GPU code can run on a given compute capability."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

from gpufleet_compat.model.versions import Numbers, is_older, release_tuple

Fit = Literal["machine-code", "ptx", "gpu-too-old", "gpu-too-new"]

# The GPUs of Jetson boards. They and other GPUs do not run each other's machine code.
_TEGRA = {(3, 2), (5, 3), (6, 2), (7, 2), (8, 7), (10, 1)}
# From this CUDA on, a Jetson runs the machine code of its major like any other GPU.
_TEGRA_UNIFIED = "13.2"


@lru_cache(maxsize=256)
def capability_of_target(target: str) -> Numbers:
    """Return (9, 0) for "90a"."""
    digits = re.match(r"\d{0,4}", target)
    return divmod(int(digits[0] or 0) if digits else 0, 10)


def fit(capability: str, sass: Sequence[str], ptx: Sequence[str], cuda: str | None = None) -> Fit:
    """Return how a build's code serves a GPU. `cuda` is the release that it was built with."""
    gpu = (*release_tuple(capability), 0, 0)[:2]
    needs_exact_match = gpu in _TEGRA and (not cuda or is_older(cuda, _TEGRA_UNIFIED))
    for target in sass:
        built = capability_of_target(target)
        if built == gpu or not (needs_exact_match or built in _TEGRA):
            if _runs(target, gpu, across_majors=False):
                return "machine-code"
    if any(_runs(target, gpu, across_majors=True) for target in ptx):
        return "ptx"
    # A GPU in a gap between targets, as 5.0 is between 3.7 and 5.2, counts as too old.
    newest = max(map(capability_of_target, [*sass, *ptx]), default=gpu)
    return "gpu-too-old" if gpu < newest else "gpu-too-new"


def _runs(target: str, gpu: Numbers, *, across_majors: bool) -> bool:
    """Return True if `gpu` runs `target`. An "a" target needs that GPU, an "f" its major."""
    built = capability_of_target(target)
    if target.endswith("a"):
        return built == gpu
    return built <= gpu and (built[0] == gpu[0] or (across_majors and not target.endswith("f")))


def is_tegra(capability: str) -> bool:
    return release_tuple(capability) in _TEGRA


def format_targets(targets: Sequence[str]) -> str:
    capabilities = sorted(set(map(capability_of_target, targets)))
    return ", ".join(f"{major}.{minor}" for major, minor in capabilities) or "none"
