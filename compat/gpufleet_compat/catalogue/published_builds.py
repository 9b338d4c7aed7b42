"""The catalogue of published framework builds."""

from dataclasses import dataclass, field
from functools import cache, lru_cache

from gpufleet_compat.catalogue.data_files import json_lines
from gpufleet_compat.model.versions import Numbers, is_older, prefix_matches, release_tuple


@dataclass(eq=False, kw_only=True)
class PublishedBuild:
    """One build, in the order of a line of the catalogue. CONTRIBUTING.md explains the fields."""

    distribution: str
    version: str
    variant: str = ""
    platform: str
    cuda: str = ""
    cudnn: str = ""
    sass: list[str] = field(default_factory=list)
    ptx: list[str] = field(default_factory=list)
    links: list[str] = field(default_factory=list)
    suffixes: dict[str, str] = field(default_factory=dict)
    search: str = ""
    nvidia_folders: list[str] = field(default_factory=list)
    bundled: bool = False
    ships_libdevice: bool = False
    requires: list[str] = field(default_factory=list)
    pythons: list[str] = field(default_factory=list)
    minimum_jaxlib: str = ""
    source: str
    # False for rows of builds-documented.jsonl, which come from build scripts or docs.
    was_read: bool = True


@cache
def releases(distribution: str, os: str) -> list[PublishedBuild]:
    """Return a distribution's builds, oldest first. Within a release, read wheels come last."""
    rows = [
        PublishedBuild(was_read=was_read, **row)
        for was_read, name in ((False, "builds-documented.jsonl"), (True, "builds-read.jsonl"))
        for row in json_lines(name, containing=f'"distribution":"{distribution}"')
        if row["platform"] in (os, "any")
    ]
    return sorted(rows, key=lambda row: release_tuple(row.version))


def series(version: str) -> Numbers:
    """Return the version prefix of releases that are built alike: x.y, or before 1.0, 0.x.y."""
    return release_tuple(version)[: 3 if is_older(version, "1") else 2]


@lru_cache(maxsize=1024)
def published(
    distribution: str, version: str, os: str, variant: str | None = None
) -> PublishedBuild | None:
    """Return a release's build, or the nearest in its series. With no `variant`, PyPI's."""
    rows = [
        row
        for row in releases(distribution, os)
        if row.variant == variant or (variant is None and (row.was_read or not row.variant))
    ]
    if exact := [row for row in rows if prefix_matches(row.version, version)]:
        return exact[-1]
    wanted = series(version)
    near = [row for row in rows if series(row.version) == wanted]
    earlier = [row for row in near if release_tuple(row.version) < release_tuple(version)]
    return earlier[-1] if earlier else next(iter(near), None)
