import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from gpufleet_compat.catalogue.data_files import json_file
from gpufleet_compat.catalogue.published_builds import releases
from gpufleet_compat.model.versions import satisfies
from tests.compat.described.asking import verdict_on

ROWS = json_file("known-failures.json")
DISTRIBUTIONS = {
    "tensorflow": ["tensorflow-gpu", "tensorflow"],
    "torch": ["torch"],
    "jax": ["jaxlib", "jax-cuda12-plugin"],
    "any": ["tensorflow-gpu"],
}
every_row = pytest.mark.parametrize(
    "row", ROWS, ids=lambda row: f"{row['framework']}{row.get('versions', row.get('cuda', ''))}"
)


def builds(row, *, inside):
    """The first and the last GPU build within a row's range, or else of those outside it."""
    found = [
        f"{one.distribution}=={one.version}" + f"+{one.variant}" * bool(one.variant)
        for name in DISTRIBUTIONS[row["framework"]]
        for one in releases(name, row.get("os", "linux"))
        if one.cuda
        if inside
        == (
            satisfies(one.version, row.get("versions", ""))
            and satisfies(one.cuda, row.get("cuda", ""))
        )
    ]
    return [*found[:1], *found[-1:]]


def meeting(specifier):
    bounds = [one.version.removesuffix(".*") for one in SpecifierSet(specifier)]
    return next(one for one in [*bounds, "0.1"] if satisfies(one, specifier))


def is_found(row, build, *, meets_condition=True):
    packages, keys = [build], {"os": row.get("os")}
    if "package" in row:
        package = Requirement(row["package" if meets_condition else "install"])
        packages.append(f"{package.name}=={meeting(str(package.specifier))}")
    elif "capability" in row:
        keys["compute_capability"] = meeting(row["capability"]) if meets_condition else "7.0"
    else:
        keys["cpu_lacks"] = row["cpu_lacks"] if meets_condition else "avx512"
    return any(
        row["summary"] in found.summary
        and (found.status, found.cause) == (row["status"], row["cause"])
        and row["sources"][0] in " ".join(found.evidence)
        for found in verdict_on(*packages, **keys).findings
    )


@every_row
def test_a_row_applies_at_both_ends_of_its_range(row):
    assert builds(row, inside=True)
    assert all(is_found(row, build) for build in builds(row, inside=True))


@every_row
def test_a_row_applies_nowhere_else(row):
    assert not any(is_found(row, build) for build in builds(row, inside=False))
    assert not any(is_found(row, one, meets_condition=False) for one in builds(row, inside=True))


@every_row
def test_a_row_has_one_condition_and_says_how_it_is_known(row):
    assert sum(key in row for key in ("capability", "cpu_lacks", "package")) == 1
    assert row["sources"]
    assert all(source.startswith(("https://", "ran ")) for source in row["sources"])


def test_a_wildcard_is_version_enough():
    assert verdict_on("tensorflow==2.15.1", "numpy==2.*").status == "broken"
    assert verdict_on("tensorflow==2.15.1", "numpy>=1.20").status == "ok"


def test_a_build_with_no_code_for_the_gpu_is_told_so_once():
    assert len(verdict_on("torch==1.10.0", gpu="RTX 3090").findings) == 1
