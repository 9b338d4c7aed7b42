"""Which release of an add-on goes with which release of its framework."""

from collections.abc import Iterable

from packaging.specifiers import SpecifierSet

from gpufleet_compat.catalogue.published_addons import PublishedAddon, addon_releases
from gpufleet_compat.catalogue.published_builds import published, releases
from gpufleet_compat.model.requirements import parse_requirements
from gpufleet_compat.model.versions import allows, is_older, minor_of, satisfies, tagged

# PyTorch's index has these for each of its variants, under the same tags.
ON_FRAMEWORK_INDEX = ("torchvision", "torchaudio")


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
    if not rows:
        return None
    variant = version.partition("+")[2] if addon in ON_FRAMEWORK_INDEX else ""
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


def rows_of(addon: str, os: str) -> list[PublishedAddon]:
    """Return an add-on's builds. Those beside a framework are read for Linux alone."""
    return addon_releases(addon, os) or [
        row for row in addon_releases(addon, "linux") if addon in ON_FRAMEWORK_INDEX
    ]


def release_of(addon: str, version: str, os: str) -> PublishedAddon | None:
    """Return the row of exactly this release, whatever its local tag."""
    public = version.partition("+")[0]
    rows = (row for row in rows_of(addon, os) if not row.variant)
    return next((row for row in rows if allows(f"=={public}", row.version)), None)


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
    lacking = row.missing_symbols.items()
    return next((symbol for symbol, series in lacking if minor_of(version) in series), None)


def is_made_for(row: PublishedAddon, version: str) -> bool:
    """Return whether an add-on accepts this release of its framework, and loads with it."""
    bounds = declared_range(row)
    if not satisfies(version, bounds):
        return False
    return _has_upper_bound(bounds) or not missing_symbol(row, version)


def has_wheel_for(row: PublishedAddon, python: str | None) -> bool:
    if not (python and row.pythons):
        return True
    if "-abi3-" in row.source:
        return not is_older(python, row.pythons[0])
    return minor_of(python) in row.pythons


def _is_tied(row: PublishedAddon) -> bool:
    return bool(row.missing_symbols) or _has_upper_bound(declared_range(row))


def _has_upper_bound(bounds: str) -> bool:
    return any(bound.operator in ("==", "~=", "<", "<=") for bound in SpecifierSet(bounds))
