"""The catalogue of published add-ons and standalone GPU packages."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from gpufleet_compat.catalogue.data_files import json_lines
from gpufleet_compat.model.versions import release_tuple

FILES = {False: "addons-documented.jsonl", True: "addons-read.jsonl"}


@dataclass(kw_only=True)
class PublishedModule:
    """A compiled file that links CUDA or holds GPU code."""

    path: str
    links: list[str] = field(default_factory=list)
    sass: list[str] = field(default_factory=list)
    ptx: list[str] = field(default_factory=list)


@dataclass(eq=False, kw_only=True)
class PublishedAddon:
    """One build, in the order of a line of the catalogue. CONTRIBUTING.md explains the fields."""

    distribution: str
    # A documented row covers the releases from `first` to `version`.
    first: str = ""
    version: str
    variant: str = ""
    platform: str
    cuda: str = ""
    cudnn: str = ""
    glibc: str = ""
    modules: list[PublishedModule] = field(default_factory=list)
    framework: str = ""
    # Whether its framework's own index has it for each variant, under the same tags.
    companion: bool = False
    loads_with: list[str] = field(default_factory=list)
    missing_symbols: dict[str, list[str]] = field(default_factory=dict)
    requires: list[str] = field(default_factory=list)
    pythons: list[str] = field(default_factory=list)
    source: str
    # False for rows that come from build scripts or docs.
    was_read: bool = True


def addon_from(row: dict[str, Any], *, was_read: bool = True) -> PublishedAddon:
    modules = [PublishedModule(**module) for module in row.get("modules", ())]
    return PublishedAddon(**{**row, "modules": modules}, was_read=was_read)


@lru_cache(maxsize=2048)
def addon_releases(distribution: str, os: str) -> list[PublishedAddon]:
    """Return a distribution's builds, oldest first."""
    rows = [
        addon_from(row, was_read=was_read)
        for was_read, name in FILES.items()
        for row in json_lines(name, containing=f'"distribution":"{distribution}"')
        if row["platform"] in (os, "any")
    ]
    return sorted(rows, key=lambda row: release_tuple(row.version))
