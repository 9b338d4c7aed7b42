"""Versions as tuples of numbers, so that 12.10 comes after 12.9 and 450.66 before 450.142."""

import re
from functools import lru_cache

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

Numbers = tuple[int, ...]

_LEADING_NUMBERS = re.compile(r"[0-9]{1,12}(?:\.[0-9]{1,12})*")


@lru_cache(maxsize=4096)
def release_tuple(version: str) -> Numbers:
    """Return the leading numbers: (2, 16, 0) for "2.16.0rc0", and () if there are none."""
    match = _LEADING_NUMBERS.match(version)
    return tuple(int(part) for part in match[0].split(".")) if match else ()


def dotted(parts: Numbers) -> str:
    return ".".join(map(str, parts))


@lru_cache(maxsize=1024)
def minor_of(version: str | None) -> str:
    """Return "11.2" for "11.2.152"."""
    return dotted(release_tuple(version or "")[:2])


def tagged(version: str, variant: str | None) -> str:
    return f"{version}+{variant}" if variant else version


@lru_cache(maxsize=8192)
def is_older(version: str, than: str) -> bool:
    """Return True if `version` is certainly older: "11" is not older than "11.2"."""
    ours, theirs = release_tuple(version), release_tuple(than)
    shared = min(len(ours), len(theirs))
    return ours[:shared] < theirs[:shared]


def prefix_matches(version: str, other: str) -> bool:
    """Return True if two versions are equal as far as both go, like "11" and "11.2"."""
    return not is_older(version, other) and not is_older(other, version)


@lru_cache(maxsize=4096)
def satisfies(version: str, specifier: str) -> bool:
    """Match by PEP 440, taking a pre-release as its release. Invalid input matches nothing."""
    try:
        return SpecifierSet(specifier).contains(Version(version).base_version)
    except (InvalidSpecifier, InvalidVersion):
        return False


def intersect_ranges(*ranges: str) -> str:
    """Return the intersection of version ranges, spelt the same in any order."""
    return ",".join(sorted({bound for text in ranges for bound in text.split(",") if bound}))


@lru_cache(maxsize=4096)
def allows(bounds: str, version: str) -> bool:
    """Return whether pip takes `version` to meet `bounds`. With no bounds, any version does."""
    try:
        return not bounds or SpecifierSet(bounds).contains(Version(version), prereleases=True)
    except (InvalidSpecifier, InvalidVersion):
        # conda has versions such as 2024a, which meet only themselves.
        return bounds == f"=={version}"
