"""Finds the catalogue's row for a version as it was typed."""

from collections.abc import Sequence

from gpufleet_compat.catalogue.published_builds import PublishedBuild, published, releases, series
from gpufleet_compat.model.package_spec import PackageSpec
from gpufleet_compat.model.versions import (
    dotted,
    is_older,
    minor_of,
    prefix_matches,
    release_tuple,
    satisfies,
    tagged,
)


def newest(spec: PackageSpec, rows: Sequence[PublishedBuild], python: str | None) -> str:
    """Return the version that pip would pick today, or "" if none is allowed."""
    python = minor_of(python)
    allowed = [
        row
        for row in rows
        if satisfies(row.version, spec.bounds) and prefix_matches(row.version, spec.version)
    ]
    fitting = [row for row in allowed if python in row.pythons]
    was_read = [row for row in allowed if row.was_read]
    if spec.indexes or spec.variant:
        # PyTorch's own index goes on after PyPI has moved to another CUDA.
        fitting = was_read = [row for row in allowed if python in row.pythons or not row.was_read]
    return (fitting or was_read or allowed)[-1].version if allowed else ""


def row_of(distribution: str, version: str, os: str, variant: str | None) -> PublishedBuild | None:
    if not version:
        return None
    # To pip, ==1.15 is 1.15.0, which is a GPU build although its later patches are not.
    padded = dotted((*release_tuple(version), 0)[:3])
    row = published(distribution, padded, os, variant)
    # Before 1.0 a release is a series of its own, so the one before it stands in.
    if not row and is_older(version, "1"):
        rows = [other for other in releases(distribution, os) if other.variant == (variant or "")]
        earlier = [other for other in rows if not is_older(version, other.version)]
        row = earlier[-1] if earlier and not is_older(rows[-1].version, version) else None
    # Before PyPI had it for this system, a plain version meant the default CUDA build.
    if not row and not variant and (default := published(distribution, padded, "linux")):
        row = published(distribution, padded, os, default.variant) if default.variant else None
    return row


def row_before(
    distribution: str, version: str, os: str, variant: str | None
) -> PublishedBuild | None:
    """Return the last release before the series of a nightly build's `version`."""
    rows = [
        row
        for row in releases(distribution, os)
        if row.variant == variant or (variant is None and row.was_read)
        if series(row.version) < series(version)
    ]
    return rows[-1] if rows else None


def variants_around(
    distribution: str, version: str, os: str, variant: str | None
) -> list[PublishedBuild]:
    """Return a release's builds just below and above a variant that its index may go on with.

    That is one that an earlier release had, if this one still has an older CUDA of that major.
    """
    rows = [row for row in releases(distribution, os) if row.cuda]
    earlier = [row for row in rows if row.variant == variant and is_older(row.version, version)]
    if not earlier:
        return []
    cuda = earlier[-1].cuda
    own = [row for row in rows if series(row.version) == series(version)]
    own.sort(key=lambda row: release_tuple(row.cuda))
    below = [r for r in own if is_older(r.cuda, cuda) and prefix_matches(cuda[:2], r.cuda)]
    return below and [below[-1], *[row for row in own if is_older(cuda, row.cuda)][:1]]


def no_such_build_text(distribution: str, version: str, variant: str | None, os: str) -> str:
    rows = releases(distribution, os)
    same_series = [row for row in rows if variant and series(row.version) == series(version)]
    one_per_version = list({row.version: row for row in rows}.values())
    typed = version.lstrip("<>=~!")
    before = [row for row in one_per_version if is_older(row.version, typed)]
    near = same_series or [*before[-2:], *one_per_version[len(before) :][:2]]
    names = dict.fromkeys(tagged(row.version, row.variant if same_series else None) for row in near)
    asked = tagged(version, variant)
    return (
        f"No {distribution} {asked[:80]} is known for {os.title()}. The nearest are: "
        f"{', '.join(list(names)[:8])}."
    )
