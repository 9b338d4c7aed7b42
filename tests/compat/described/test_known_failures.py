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
    """Return the first and the last GPU build inside a row's range, or outside it."""
    pins = [
        f"{build.distribution}=={build.version}" + f"+{build.variant}" * bool(build.variant)
        for name in DISTRIBUTIONS[row["framework"]]
        for build in releases(name, row.get("os", "linux"))
        if build.cuda
        if inside
        == (
            satisfies(build.version, row.get("versions", ""))
            and satisfies(build.cuda, row.get("cuda", ""))
        )
    ]
    return [*pins[:1], *pins[-1:]]


def version_meeting(specifier):
    bounds = [bound.version.removesuffix(".*") for bound in SpecifierSet(specifier)]
    return next(bound for bound in [*bounds, "0.1"] if satisfies(bound, specifier))


def row_applies(row, build, *, meets_condition=True):
    packages, keys = [build], {"os": row.get("os")}
    if "package" in row:
        package = Requirement(row["package" if meets_condition else "install"])
        packages.append(f"{package.name}=={version_meeting(str(package.specifier))}")
    elif "capability" in row:
        keys["compute_capability"] = (
            version_meeting(row["capability"]) if meets_condition else "7.0"
        )
    else:
        keys["cpu_lacks"] = row["cpu_lacks"] if meets_condition else "avx512"
    if row.get("conda_only"):
        name, _, version = build.partition("+")[0].partition("==")
        keys["conda"] = (f"{name}={version}=cuda", *packages[1:])
        packages = []
    return any(
        row["summary"] in finding.summary
        and (finding.status, finding.cause) == (row["status"], row["cause"])
        and row["sources"][0] in " ".join(finding.evidence)
        for finding in verdict_on(*packages, **keys).findings
    )


@every_row
def test_a_row_applies_at_both_ends_of_its_range(row):
    assert builds(row, inside=True)
    assert all(row_applies(row, build) for build in builds(row, inside=True))


@every_row
def test_a_row_applies_nowhere_else(row):
    assert not any(row_applies(row, build) for build in builds(row, inside=False))
    assert not any(row_applies(row, pin, meets_condition=False) for pin in builds(row, inside=True))


@every_row
def test_a_row_has_one_condition_and_says_how_it_is_known(row):
    assert sum(key in row for key in ("capability", "cpu_lacks", "package")) == 1
    assert row["sources"]
    assert all(source.startswith(("https://", "ran ", "read ")) for source in row["sources"])


def test_a_wildcard_is_version_enough():
    assert verdict_on("tensorflow==2.15.1", "numpy==2.*").status == "broken"
    assert verdict_on("tensorflow==2.15.1", "numpy>=1.20").status == "ok"


def test_a_build_with_no_code_for_the_gpu_gets_one_finding():
    assert len(verdict_on("torch==1.10.0", gpu="RTX 3090").findings) == 1
