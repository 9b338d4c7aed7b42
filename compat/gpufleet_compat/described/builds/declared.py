"""Compares a published build's declared requirements with the user's."""

from collections.abc import Collection, Iterable, Mapping

from gpufleet_compat.catalogue.data_files import json_file
from gpufleet_compat.catalogue.known_failures import known_failures
from gpufleet_compat.catalogue.published_addons import PublishedAddon
from gpufleet_compat.catalogue.published_builds import PublishedBuild, releases
from gpufleet_compat.described.requirements.markers import applies
from gpufleet_compat.described.requirements.ranges import can_be_met, versions_in
from gpufleet_compat.frameworks import FRAMEWORKS
from gpufleet_compat.model.package_spec import PackageSpec
from gpufleet_compat.model.requirements import parse_requirements
from gpufleet_compat.model.versions import allows, intersect_ranges, satisfies


def declared_ranges(
    row: PublishedBuild | PublishedAddon, os: str, python: str | None, extras: Collection[str] = ()
) -> dict[str, str]:
    """Return, by name, the range of each package that pip installs with this build."""
    python = python or next(iter(row.pythons), None)
    ranges: dict[str, str] = {}
    for required in parse_requirements(row.requires):
        marker = str(required.marker or "")
        if any(applies(marker, os, python, extra) for extra in ("", *extras)):
            ranges[required.name] = intersect_ranges(
                ranges.get(required.name, ""), str(required.specifier)
            )
    return ranges


def fits(declared: Mapping[str, str], wanted: Mapping[str, PackageSpec]) -> bool:
    return all(
        can_be_met(intersect_ranges(bounds, wanted[name].specifier))
        for name, bounds in declared.items()
        if name in wanted
    )


def sample_versions(name: str, bounds: str, python: str | None = None) -> list[str]:
    """Return sample versions of a range, on both sides of each known failure and build's pin."""
    texts = [
        row["package"]
        for row in json_file("known-failures.json")
        if "package" in row and (not python or satisfies(python, row.get("package_python", "")))
    ]
    if name.startswith("nvidia-"):
        pinning = (framework.name for framework in FRAMEWORKS.values() if framework.brings_cuda)
        rows = (row for distribution in pinning for row in releases(distribution, "linux"))
        texts = [text for row in rows for text in row.requires if name in text]
    return versions_in(
        bounds, {str(named.specifier) for named in parse_requirements(texts) if named.name == name}
    )


def has_suitable_version(
    name: str, bounds: str, builds: Iterable[tuple[str, str]], os: str
) -> bool:
    """Return whether a range has a version with which no (framework, version) is known to fail."""
    rows = (
        row
        for framework, version in builds
        for row in known_failures(framework, version, os=os, cuda=None, is_published=True)
    )
    clashes = parse_requirements([row["package"] for row in rows if "package" in row])
    failing = [str(clash.specifier) for clash in clashes if clash.name == name]
    return any(
        not any(allows(clash, version) for clash in failing)
        for version in sample_versions(name, bounds)
    )
