"""Ranges of versions: whether several overlap, and which versions stand for one."""

from collections.abc import Iterable, Iterator
from functools import lru_cache

from packaging.version import InvalidVersion, Version

from gpufleet_compat.model.versions import allows, dotted, is_older


@lru_cache(maxsize=4096)
def can_be_met(bounds: str) -> bool:
    return not bounds or bool(versions_in(bounds))


def is_between(version: str, first: str, last: str) -> bool:
    return not is_older(version, first) and not is_older(last, version)


def versions_in(bounds: str, others: Iterable[str] = ()) -> list[str]:
    """Return versions within `bounds`, oldest first, that stand for all others in it.

    They lie at or just below the ends of `bounds` and of the ranges in `others`, or, if none
    of those fits, just above.
    """
    ends = {end for text in (bounds, *others) for end in _ends(text)}
    at_or_below = {str(end) for end in ends} | {_below(end.release) for end in ends}
    above = {version for end in ends for version in _above(end.release)}
    for candidates in (at_or_below, above):
        if fitting := [version for version in candidates if allows(bounds, version)]:
            return sorted(fitting, key=lambda version: (Version(version), version))
    return []


def _ends(bounds: str) -> Iterator[Version]:
    for bound in filter(None, bounds.split(",")):
        try:
            yield Version(bound.lstrip("<>=!~ ").removesuffix(".*"))
        except InvalidVersion:
            continue


def _below(release: tuple[int, ...]) -> str:
    """Return 1.25.99 for 1.26.0."""
    while release and not release[-1]:
        release = release[:-1]
    return dotted((*release[:-1], release[-1] - 1, 99)) if release else "0"


def _above(release: tuple[int, ...]) -> tuple[str, str]:
    return dotted((*release, 0, 0, 1)), dotted((*release[:-1], release[-1] + 1))
