"""Which release of an add-on goes with which release of its framework."""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from packaging.specifiers import SpecifierSet

from gpufleet_compat.catalogue.data_files import json_lines
from gpufleet_compat.catalogue.published_addons import FILES, PublishedAddon, addon_releases
from gpufleet_compat.catalogue.published_builds import published, releases
from gpufleet_compat.model.requirements import parse_requirements
from gpufleet_compat.model.versions import allows, is_older, minor_of, satisfies, tagged

# The add-ons that their framework's own index has for each of its variants, under the same tags.
ON_FRAMEWORK_INDEX = frozenset(
    row["distribution"] for row in json_lines(FILES[True], containing='"companion":true')
)
# The detail of a Distribution's probe, where the catalogue stands in for its files.
FROM_CATALOGUE = "catalogue"


class Tag(NamedTuple):
    """What a local version such as pt28cu128 or cu12torch2.6cxx11abiFALSE says of a build."""

    series: str
    variant: str
    new_abi: bool | None

    @property
    def is_known(self) -> bool:
        return bool(self.series or self.variant)


def tag_of(local: str) -> Tag:
    series = re.search(r"(?:pt|torch)([12])\.?(\d+)", local)
    variant = re.search(r"cpu|cu\d{3}(?!\d|torch)", local)
    abi = re.search(r"cxx11abi(true|false)", local.lower())
    return Tag(
        ".".join(series.groups()) if series else "",
        variant[0] if variant else "",
        abi[1] == "true" if abi else None,
    )


def cuda_of_variant(variant: str) -> str:
    """Return "11.8" for "cu118", and "" for what names no CUDA."""
    return f"{variant[2:-1]}.{variant[-1]}" if re.fullmatch(r"cu\d{2,3}", variant) else ""


@lru_cache(maxsize=1024)
def fitting_release(
    addon: str, framework: str, version: str, python: str | None = None, os: str = "linux"
) -> str | None:
    """Return a requirement for the newest release that fits a build, such as 2.6.0+cu118."""
    rows = [
        row
        for row in rows_of(addon, os)
        if row.framework == framework and not row.variant
        if is_made_for(row, version) and has_wheel_for(row, python)
    ]
    # Triton must be the release that torch pins, which the catalogue does not record.
    if not rows or addon == "triton":
        return None
    variant = version.partition("+")[2] if rows[-1].companion else ""
    on_pypi = published(framework, version, os)
    if on_pypi and on_pypi.variant == variant:
        variant = ""
    return f"{addon}=={tagged(rows[-1].version, variant)}"


def companions(framework: str, installed: Iterable[str]) -> list[str]:
    """Return those of the installed distributions whose releases follow the framework's."""
    return [
        name
        for name in installed
        if any(row.framework == framework and _is_tied(row) for row in rows_of(name, "linux"))
    ]


@lru_cache(maxsize=1024)
def framework_for(addon: str, version: str) -> str | None:
    """Return a requirement for the newest framework release that an add-on was made for."""
    row = release_of(addon, version, "linux")
    if not (row and _is_tied(row)):
        return None
    fitting = [
        build.version
        for build in releases(row.framework, "linux")
        if build.was_read and is_made_for(row, build.version)
    ]
    return f"{row.framework}=={fitting[-1]}" if fitting else None


def cuda_of(row: PublishedAddon) -> str:
    """Return the CUDA of PyPI's wheel. A companion's is that of the framework that it is for."""
    wanted = framework_for(row.distribution, row.version) if row.companion else None
    build = published(row.framework, wanted.partition("==")[2], "linux") if wanted else None
    return row.cuda or (build.cuda if build and row.modules else "")


def rows_of(addon: str, os: str) -> list[PublishedAddon]:
    """Return an add-on's builds. A companion is read for Linux alone."""
    return addon_releases(addon, os) or [
        row for row in addon_releases(addon, "linux") if row.companion
    ]


@lru_cache(maxsize=1024)
def release_of(addon: str, version: str, os: str) -> PublishedAddon | None:
    """Return a release's row: the one whose variant starts its tag, or else PyPI's."""
    public, _, local = version.partition("+")
    rows = [row for row in rows_of(addon, os) if local.startswith(row.variant)]
    for row in sorted(rows, key=lambda row: -len(row.variant)):
        if row.first and not is_older(public, row.first) and not is_older(row.version, public):
            return replace(row, version=public)
        if allows(f"=={public}", row.version):
            return row
    # A standalone package is built alike within a series, and PyPI drops some of its releases.
    alike = [row for row in rows if minor_of(row.version) == minor_of(public) and not row.first]
    alike = [row for row in alike if row.modules and not row.framework]
    return replace(alike[-1], version=public) if alike else None


@lru_cache(maxsize=4096)
def declared_range(row: PublishedAddon) -> str:
    """Return the releases of its framework that an add-on declares, without local tags."""
    bounds = (
        str(bound).partition("+")[0]
        for required in parse_requirements(row.requires)
        if required.name == row.framework and "extra" not in str(required.marker)
        for bound in required.specifier
    )
    return ",".join(sorted(bounds))


def missing_symbol(row: PublishedAddon, version: str) -> str | None:
    """Return a symbol that the add-on needs and this release of its framework lacks."""
    variant = version.partition("+")[2]
    if not variant and row.missing_symbols and (pypi := published(row.framework, version, "linux")):
        variant = pypi.variant
    names = {minor_of(version), tagged(minor_of(version), variant)}
    return next((name for name, lack in row.missing_symbols.items() if names & {*lack}), None)


def is_made_for(row: PublishedAddon, version: str) -> bool:
    """Return whether an add-on accepts this release of its framework, and loads with it."""
    bounds = declared_range(row)
    if not satisfies(version, bounds):
        return False
    if not bounds and row.companion:
        # One that forgot its pin is numbered like its framework.
        return minor_of(version) == minor_of(row.version)
    return not missing_symbol(row, version) or (_has_upper_bound(bounds) and row.was_read)


def has_wheel_for(row: PublishedAddon, python: str | None) -> bool:
    if not (python and row.pythons):
        return True
    if "-abi3-" in row.source:
        return not is_older(python, row.pythons[0])
    return minor_of(python) in row.pythons


def _is_tied(row: PublishedAddon) -> bool:
    return bool(row.missing_symbols) or _has_upper_bound(declared_range(row))


@lru_cache(maxsize=1024)
def _has_upper_bound(bounds: str) -> bool:
    return any(bound.operator in ("==", "~=", "<", "<=") for bound in SpecifierSet(bounds))
