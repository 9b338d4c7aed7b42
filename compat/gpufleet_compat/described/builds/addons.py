"""Resolves requirements on add-ons and standalone packages to the catalogue's rows."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from gpufleet_compat.catalogue.addon_fit import (
    declared_range,
    has_wheel_for,
    is_made_for,
    release_of,
    rows_of,
    tag_of,
)
from gpufleet_compat.catalogue.published_addons import PublishedAddon
from gpufleet_compat.described.builds.declared import declared_ranges, fits
from gpufleet_compat.described.requirements.ranges import can_be_met
from gpufleet_compat.frameworks import FRAMEWORKS, framework_of
from gpufleet_compat.model.package_spec import PackageSpec
from gpufleet_compat.model.versions import allows, intersect_ranges, minor_of, satisfies, tagged


@dataclass(frozen=True)
class ResolvedAddon:
    """A distribution that a list would install. With no row, only its version is known."""

    name: str
    version: str
    row: PublishedAddon | None = None
    extras: frozenset[str] = field(default_factory=frozenset)
    version_is_assumed: bool = False
    # Whether it is built for the framework beside it, and so not PyPI's build that `row` shows.
    follows_framework: bool = False


def bring_frameworks(
    wanted: dict[str, PackageSpec], os: str, python: str | None, installed: Mapping[str, str]
) -> None:
    """Add to `wanted` the frameworks that its add-ons require, or narrow those left open."""
    specs = [spec for spec in wanted.values() if _is_from_pip(spec) and rows_of(spec.name, os)]
    # A companion has a release for every framework release, so it chooses last.
    for spec in sorted(specs, key=lambda s: (not s.is_pinned, rows_of(s.name, os)[-1].companion)):
        rows = [row for row in candidates(spec, os, python) if _requires_framework(row)]
        if not rows or _is_named_otherwise(rows[-1].framework, wanted):
            continue
        name = rows[-1].framework
        main = wanted.get(name) or PackageSpec(name, line=f"{name}, which {spec.name} requires")
        tag = tag_of(spec.variant)
        if name in installed and name not in wanted:
            # An add-on that is left open is taken at a release for the installed framework.
            rows = [row for row in rows if is_made_for(row, installed[name])] or rows
        for row in reversed(rows):
            own = f"=={tag.series}.*" if tag.series else declared_range(row)
            bounds = intersect_ranges(main.specifier, own)
            if can_be_met(bounds) and not (main.is_pinned or main.is_nightly):
                variant = main.variant or ("" if main.indexes else tag.variant)
                wanted[name] = replace(main, version="", bounds=bounds, variant=variant)
                break


def resolve_addon(
    spec: PackageSpec,
    wanted: Mapping[str, PackageSpec],
    frameworks: Mapping[str, str],
    os: str,
    python: str | None,
    is_new: bool,
) -> ResolvedAddon | None:
    """Return the release for `spec`, given the version of each framework, or None with no row.

    One that is left open is taken to suit, unless it `is_new`: pip goes by what is declared.
    """
    rows = candidates(spec, os, python)
    if not rows or not (_is_from_pip(spec) or rows[-1].companion):
        return None
    version = frameworks.get(rows[-1].framework, "")
    main = wanted.get(rows[-1].framework)
    on_index = bool(main and (main.indexes or main.variant))
    if not spec.is_pinned and version:
        by_pip = is_new and not on_index and _is_from_pip(spec) and bool(main)
        allowed = [row for row in rows if satisfies(version, declared_range(row))] or rows
        rows = allowed if by_pip else [row for row in rows if is_made_for(row, version)] or allowed
    if not spec.is_pinned:
        others = {name: other for name, other in wanted.items() if name != rows[-1].framework}
        rows = [row for row in rows if fits(declared_ranges(row, os, python), others)] or rows
    row = rows[-1]
    if not _is_from_pip(spec):
        # conda builds it for the framework beside it, from the same source.
        row = replace(row, modules=[], loads_with=[], missing_symbols={})
    is_its_own = bool(version) and is_made_for(row, version)
    is_rebuilt = row.companion or (on_index and spec.name == "xformers")
    return ResolvedAddon(
        spec.name,
        tagged(row.version, spec.variant),
        row,
        spec.extras,
        version_is_assumed=not spec.is_pinned,
        follows_framework=not spec.variant and is_rebuilt and is_its_own,
    )


def candidates(spec: PackageSpec, os: str, python: str | None) -> list[PublishedAddon]:
    """Return the rows that meet `spec`, oldest first."""
    if spec.kind != "release" or spec.is_nightly:
        return []
    if spec.is_pinned:
        row = release_of(spec.name, tagged(spec.version, spec.variant), os)
        return [row] if row else []
    rows = [
        row
        for row in rows_of(spec.name, os)
        if not row.variant and allows(spec.specifier, row.version)
    ]
    return [row for row in rows if has_wheel_for(row, python)] or rows


def doubt_on(addon: ResolvedAddon, frameworks: Mapping[str, str]) -> str:
    """Return why the catalogue cannot tell if it loads with its framework, or ""."""
    row = addon.row
    if not (row and row.framework):
        return ""
    title, version = f"{addon.name} {addon.version}", frameworks[row.framework]
    if addon.version.partition("+")[2] and not tag_of(addon.version.partition("+")[2]).is_known:
        return f"Builds tagged like {title} are not in the catalogue."
    compared = [*row.loads_with, *(s for series in row.missing_symbols.values() for s in series)]
    if row.loads_with and minor_of(version) not in compared and not is_made_for(row, version):
        return f"Whether {title} loads with {row.framework} {version} is not known."
    return ""


def standalone_of(name: str) -> str | None:
    """Return the standalone GPU package that a distribution installs."""
    packages = (framework.package for framework in FRAMEWORKS.values())
    owners = (p.name for p in packages if p.standalone and re.fullmatch(p.distributions, name))
    return next(owners, None)


def _is_from_pip(spec: PackageSpec) -> bool:
    return spec.conda_build is None and not spec.is_spelt_for_conda


def _requires_framework(row: PublishedAddon) -> bool:
    """A row with no wheel has no requirements, but stands for something that is compiled for it."""
    is_declared = any(re.match(rf"{row.framework}(?![\w-])", text) for text in row.requires)
    return bool(row.framework) and (is_declared or not row.source.endswith(".whl"))


def _is_named_otherwise(framework: str, wanted: Mapping[str, PackageSpec]) -> bool:
    """Return whether it comes from conda, a URL or a distribution such as tensorflow-cpu."""
    parts = [spec for name, spec in wanted.items() if framework_of(name) == framework]
    return any(p.name != framework or p.kind != "release" or not _is_from_pip(p) for p in parts)
