import pytest
from packaging.requirements import Requirement

from gpufleet_common.watched_packages import CAN_FAIL, WATCHED
from gpufleet_compat.catalogue.data_files import json_file
from gpufleet_compat.described.requirements.ranges import versions_in
from gpufleet_compat.frameworks import FRAMEWORKS
from gpufleet_compat.judge.snapshot import judge
from gpufleet_proto.facts_pb2 import Probe
from tests.support.snapshots import environment, snapshot

ROWS = json_file("known-addon-failures.json")
CLASHES = [row for row in ROWS if "package" in row]


def findings(name, version, others, requires=()):
    """Judge an installed environment with no framework, and return the add-on's findings."""
    facts = environment()
    site = facts.sites[0]
    del site.builds[:], site.packages[:]
    for other, its_version in {name: version, **others}.items():
        site.packages.add(name=other, version=its_version)
    distribution = site.distributions.add(probe=Probe(state=Probe.READ))
    distribution.package.CopyFrom(site.packages[0])
    distribution.package.requires.extend(requires)
    return [f for v in judge(snapshot(facts)) for f in v.findings if f.distribution == name]


def applies(row, version, other):
    found = findings(row["distribution"], version, {Requirement(row["package"]).name: other})
    return any(row["summary"] in f.summary and f.symptom == row["symptom"] for f in found)


@pytest.mark.parametrize("row", CLASHES, ids=lambda row: row["distribution"] + row["package"])
def test_a_clash_holds_at_both_ends_and_its_fix_ends_it(row):
    own = versions_in(row.get("versions", ">=0.1"))
    clash, fix = Requirement(row["package"]), Requirement(row["install"])
    other = versions_in(str(clash.specifier))[-1]
    assert applies(row, own[0], other)
    assert applies(row, own[-1], other)
    for fixed in versions_in(str(fix.specifier)):
        if fix.name == row["distribution"]:
            assert not applies(row, fixed, other)
        elif fix.name == clash.name:
            assert not applies(row, own[0], fixed)


def test_agents_report_every_package_that_a_row_reads():
    for row in ROWS:
        conditions = {"package", "without", "enforces", "same_cuda", "capability"} & row.keys()
        named = [row.get("package"), row.get("without"), *row.get("enforces", ())]
        names = {Requirement(text).name for text in [*named, *row.get("beside", ())] if text}
        assert len(conditions) == 1
        assert row["distribution"] in CAN_FAIL
        assert names <= {*WATCHED, *FRAMEWORKS}
        assert all(source.startswith(("https://", "ran ", "read ")) for source in row["sources"])


def test_only_a_bound_that_is_checked_on_import_is_enforced():
    requires = ["numpy<2.1,>=1.22", "scipy<1"]
    (found,) = findings("numba", "0.60.0", {"numpy": "2.2.6"}, requires)
    assert (found.status, list(found.steps[0].packages)) == ("broken", ["numpy<2.1,>=1.22"])
    assert not findings("numba", "0.60.0", {"numpy": "2.0.2", "scipy": "1.14.0"}, requires)


def test_a_package_that_is_needed_only_beside_another():
    name = "tensorflow-probability"
    assert findings(name, "0.25.0", {"tensorflow": "2.18.1"})
    assert not findings(name, "0.25.0", {"tensorflow": "2.18.1", "tf-keras": "2.18.0"})
    assert not findings(name, "0.25.0", {"jax": "0.4.38"})
