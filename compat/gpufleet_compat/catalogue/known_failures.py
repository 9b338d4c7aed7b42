"""Failures that follow from no rule, each with the report or the run that shows it."""

from collections.abc import Sequence
from functools import cache, lru_cache

from packaging.requirements import Requirement

from gpufleet_compat.catalogue.data_files import Row, json_file
from gpufleet_compat.model.versions import satisfies


@lru_cache(maxsize=1024)
def known_failures(
    framework: str, version: str, *, os: str, cuda: str | None, is_published: bool
) -> Sequence[Row]:
    """Return the rows for a build. The caller checks each row's GPU, CPU or package condition."""
    return [
        row
        for row in json_file("known-failures.json")
        if row["framework"] in (framework, "any") and row.get("os", os) == os
        if satisfies(version, row.get("versions", ""))
        if not row.get("conda_only" if is_published else "wheels_only")
        if "cuda" not in row or (cuda and satisfies(cuda, row["cuda"]))
    ]


@lru_cache(maxsize=1024)
def addon_failures(distribution: str, version: str) -> Sequence[Row]:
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
