"""Failures that follow from no rule, each with the report or the run that shows it."""

from collections.abc import Iterator
from functools import cache

from packaging.requirements import Requirement

from gpufleet_compat.catalogue.data_files import Row, json_file
from gpufleet_compat.model.versions import satisfies


def known_failures(
    framework: str, version: str, *, os: str, cuda: str | None, is_published: bool
) -> Iterator[Row]:
    """Yield the rows for a build. The caller checks each row's GPU, CPU or package condition."""
    for row in json_file("known-failures.json"):
        if row["framework"] not in (framework, "any") or row.get("os", os) != os:
            continue
        if not satisfies(version, row.get("versions", "")) or (
            row.get("wheels_only") and not is_published
        ):
            continue
        if row.get("conda_only") and is_published:
            continue
        if "cuda" not in row or (cuda and satisfies(cuda, row["cuda"])):
            yield row


def addon_failures(distribution: str, version: str) -> list[Row]:
    """Return the rows for a release of an add-on. The caller checks each row's condition."""
    return [
        row
        for row in json_file("known-addon-failures.json")
        if row["distribution"] == distribution and satisfies(version, row.get("versions", ""))
    ]


def how_known(row: Row) -> str:
    source: str = row["sources"][0]
    return f"Reported at {source}" if source.startswith("https:") else f"We {source}."


def avx_failures(framework: str) -> list[Row]:
    rows = json_file("known-failures.json")
    return [row for row in rows if (row["framework"], row.get("cpu_lacks")) == (framework, "avx")]


@cache
def clashing_packages() -> frozenset[str]:
    """Return the packages whose version some known failure depends on."""
    rows = json_file("known-failures.json")
    return frozenset(Requirement(row["package"]).name for row in rows if "package" in row)


def concerns_gpu(row: Row, capability: str | None) -> bool:
    return "capability" in row and bool(capability) and satisfies(capability, row["capability"])
