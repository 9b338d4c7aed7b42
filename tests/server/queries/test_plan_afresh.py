"""On a varied fleet, the server's plans are those of judging each whole Snapshot afresh."""

import random
from collections import Counter
from contextlib import closing
from operator import attrgetter

import pytest

from gpufleet_compat.diff.snapshots import JudgedSnapshot
from gpufleet_compat.what_if.edits import Edited, WhatIf
from gpufleet_compat.what_if.safe_drivers import driver_fails, safe_among, try_branches
from gpufleet_compat.what_if.summary import summary_of
from gpufleet_proto.fleet_pb2 import Edit, PlanRequest
from gpufleet_server.fleet.host import HostView
from gpufleet_server.runtime import pool
from gpufleet_server.verdict_cache.cache import VerdictCache
from tests.support.lab import Lab
from tests.support.varied_fleet import VariedHost

# With images, Windows, a driver that has failed, and plain.
NUMBERS = (2, 9, 13, 17, 67, 0, 1, 3)
EDITS = [
    *(Edit(driver=driver) for driver in ("470", "525.60.13", "550.120", "590", "none")),
    Edit(driver="535", module="open"),
    Edit(gpu="RTX 5090"),
    Edit(remove_cuda="12.4", cuda="11.8"),
    Edit(packages=["nvidia-cudnn-cu12==9.1.0.70", "numpy==2.2.0"]),
    Edit(packages=["torch==2.5.1+cpu"], environments=["*a*"]),
]


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    rng, hosts = random.Random(1), []
    with closing(Lab(tmp_path_factory.mktemp("lab"))) as lab:
        for number in sorted(NUMBERS):
            host = VariedHost(number)
            host.recipes = [*rng.sample(host.recipes[:-1], 3), host.recipes[-1]]
            hosts.append(JudgedSnapshot(host.snapshot()))
            lab.host(hosts[-1].snapshot)
        yield lab, hosts


def comparable(verdicts):
    """Return verdicts in one order, without what only the server adds."""
    for verdict in verdicts:
        for name in ("host_id", "environment_name", "last_running"):
            verdict.ClearField(name)
    return sorted(verdicts, key=lambda v: (v.environment, v.framework, v.gpu_id))


def row_of(verdict):
    place = attrgetter("host", "environment", "environment_name", "owner", "image", "gpu")
    result = attrgetter("framework", "version", "cuda_version", "cudnn_version", "status", "was")
    why = attrgetter("status", "cause", "summary", "distribution")
    return place(verdict), result(verdict), list(map(why, verdict.findings))


def assert_as_afresh(lab, hosts, edit):
    what_if, counts = WhatIf([edit]), Counter()
    *plans, last = lab.ask("Plan", PlanRequest(edit=edit, with_summary=True))
    tables = lab.ask("Plan", PlanRequest(edit=edit, brief=True))
    for plan, table, host in zip(plans, tables, hosts, strict=True):
        assert list(map(row_of, table.verdicts)) == list(map(row_of, plan.verdicts))
        prediction = what_if.predict(host)
        for count in summary_of(what_if, host.snapshot, prediction).counts:
            counts[count.outcome] += count.environments + count.hosts_alone
        assert plan.applies == prediction.applies
        assert comparable(plan.verdicts) == comparable(prediction.verdicts)
    assert {c.outcome: c.environments + c.hosts_alone for c in last.summary.counts} == counts
    return counts


@pytest.mark.parametrize("edit", EDITS, ids=lambda edit: " ".join(str(edit).split()))
def test_an_edit(fleet, monkeypatch, edit):
    # One of them is judged in worker processes.
    monkeypatch.setattr(pool, "SMALL_JOB", 1 if edit.driver == "none" else 1000)
    assert assert_as_afresh(*fleet, edit) or edit.cuda


def test_nothing_that_earlier_rules_stored_is_used(fleet, monkeypatch):
    def refusing(_cache, stacks):
        assert not list(stacks)
        return iter(())

    monkeypatch.setattr(HostView, "is_outdated", property(lambda _host: True), raising=False)
    monkeypatch.setattr(VerdictCache, "driver_intervals", refusing)
    monkeypatch.setattr(VerdictCache, "serialised", refusing)
    assert assert_as_afresh(*fleet, Edit(driver="470"))


def test_the_safe_drivers(fleet):
    lab, hosts = fleet
    afresh = [
        safe_among([try_branches(host, Edited(host.snapshot))], driver_fails(host.snapshot))
        for host in hosts
    ]
    assert [list(plan.safe_branches) for plan in lab.ask("Plan", PlanRequest())] == afresh
    assert len(set(map(tuple, afresh))) > 2


def test_a_rollout_works_out_only_the_fixes_that_it_shows(fleet):
    lab, _ = fleet
    request = PlanRequest(edit={"driver": "470"}, with_summary=True, with_rollout=True, limit=1)
    whole = lab.ask("Plan", request)[-1].rollout.safe_after_fixes
    request.max_fixes = 2
    short = lab.ask("Plan", request)[-1].rollout.safe_after_fixes
    every = [fix for host in whole for fix in host.fixes]
    assert len(every) > 2
    assert [fix for host in short for fix in host.fixes] == every[:2]
    assert [len(h.fixes) + h.fixes_left_out for h in short] == [len(h.fixes) for h in whole]
