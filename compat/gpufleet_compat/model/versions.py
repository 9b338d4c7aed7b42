"""Versions as tuples of numbers, so that 12.10 comes after 12.9 and 450.66 before 450.142."""

import re
from functools import lru_cache

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

Numbers = tuple[int, ...]

_LEADING_NUMBERS = re.compile(r"[0-9]{1,12}(?:\.[0-9]{1,12})*")


@lru_cache(maxsize=4096)
def release_tuple(version: str) -> Numbers:
    """The leading numbers: (2, 16, 0) for "2.16.0rc0", and () for what starts with none."""
    match = _LEADING_NUMBERS.match(version)
    return tuple(int(part) for part in match[0].split(".")) if match else ()


def dotted(parts: Numbers) -> str:
    return ".".join(map(str, parts))


def minor_of(version: str | None) -> str:
    """ "11.2" for "11.2.152"."""
    return dotted(release_tuple(version or "")[:2])


def tagged(version: str, variant: str | None) -> str:
    return f"{version}+{variant}" if variant else version


def is_older(version: str, than: str) -> bool:
    """Certainly older. A partial version is not older than any that it could stand for."""
    ours, theirs = release_tuple(version), release_tuple(than)
    shared = min(len(ours), len(theirs))
    return ours[:shared] < theirs[:shared]


def prefix_matches(one: str, other: str) -> bool:
    """Equal as far as both go: "11" agrees with "11.2"."""
    return not is_older(one, other) and not is_older(other, one)


@lru_cache(maxsize=4096)
def satisfies(version: str, specifier: str) -> bool:
    """PEP 440 matching, with a pre-release taken as its release. Nonsense matches nothing."""
    try:
        return SpecifierSet(specifier).contains(Version(version).base_version)
    except (InvalidSpecifier, InvalidVersion):
        return False


def joined(*ranges: str) -> str:
    """Return the range that is all of these at once, spelt the same in any order."""
    return ",".join(sorted({bound for text in ranges for bound in text.split(",") if bound}))


@lru_cache(maxsize=4096)
def allows(bounds: str, version: str) -> bool:
    """Return whether pip takes `version` to meet `bounds`. With no bounds, any version does."""
    try:
        return not bounds or SpecifierSet(bounds).contains(Version(version), prereleases=True)
    except (InvalidSpecifier, InvalidVersion):
        # conda has versions such as 2024a, which meet only themselves.
        return bounds == f"=={version}"
