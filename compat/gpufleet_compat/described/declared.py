"""What a published build requires of other packages, beside what the user requires of them."""

from collections.abc import Collection, Mapping

from gpufleet_compat.catalogue import Published
from gpufleet_compat.described.markers import applies
from gpufleet_compat.described.packages import Wanted
from gpufleet_compat.described.ranges import can_be_met, joined
from gpufleet_compat.requirements import parsed
from gpufleet_compat.versions import numbers


def declared_ranges(
    row: Published, os: str, python: str | None, extras: Collection[str] = ()
) -> dict[str, str]:
    """Return, by name, the range of each package that pip installs with this build."""
    python = python or next(iter(row.pythons), None)
    ranges: dict[str, str] = {}
    for needed in parsed(row.requires):
        marker = str(needed.marker or "")
        if any(applies(marker, os, python, extra) for extra in ("", *extras)):
            ranges[needed.name] = joined(ranges.get(needed.name, ""), str(needed.specifier))
    return ranges


def fits(declared: Mapping[str, str], wanted: Mapping[str, Wanted]) -> bool:
    return all(
        can_be_met(joined(bounds, wanted[name].specifier))
        for name, bounds in declared.items()
        if name in wanted
    )


def torch_released_with(companion: Wanted) -> str:
    """Return the series of PyTorch that a pinned torchvision or torchaudio is for, or ""."""
    if companion.is_nightly or len(numbers(companion.release)) < 2:
        return ""
    major, minor = numbers(companion.release)[:2]
    if (major, minor) < (0, 5):
        return ""
    if companion.name == "torchvision" and major == 0:
        return f"2.{minor - 15}" if minor >= 15 else f"1.{minor - 1}"
    return f"{major or 1}.{minor}"
