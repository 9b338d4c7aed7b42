"""Parses the requirements that a package declares."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from packaging.requirements import InvalidRequirement, Requirement

from gpufleet_compat.model.versions import release_tuple


def parse_requirements(requirements: Sequence[str]) -> Iterator[Requirement]:
    """Parse requirements, skipping invalid ones. The results are cached: do not modify them."""
    return filter(None, map(_requirement, requirements))


@lru_cache(maxsize=1024)
def requirement(text: str) -> Requirement:
    """Parse one of the catalogue's requirements. The result is cached: do not modify it."""
    return Requirement(text)


@lru_cache(maxsize=4096)
def _requirement(text: str) -> Requirement | None:
    try:
        return Requirement(text)
    except (InvalidRequirement, RecursionError):
        return None


def lowest_allowed(requirements: Sequence[str], name_part: str) -> str | None:
    """Return the lower bound on the first required package with `name_part` in its name."""
    for requirement in parse_requirements(requirements):
        if name_part in requirement.name:
            bounds = [s.version for s in requirement.specifier if s.operator in ("==", ">=", "~=")]
            return max(bounds, key=release_tuple, default=None)
    return None
