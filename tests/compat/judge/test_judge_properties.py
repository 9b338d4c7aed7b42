import random
from pathlib import Path
from typing import get_args

import pytest
from google.protobuf.message import Message
from hypothesis import given
from hypothesis import strategies as st

from gpufleet_compat.catalogue import gpu_code, nvidia
from gpufleet_compat.judge.snapshot import judge
from gpufleet_compat.judge.stack import RULES_FAILED
from gpufleet_compat.model.status import WORKING, WORST_FIRST, Cause, rank
from gpufleet_compat.model.versions import is_older, prefix_matches, release_tuple
from gpufleet_proto.facts_pb2 import Snapshot
from tests.support.snapshots import OLD_CUDNN, TF, environment, gpu, snapshot

STACKS = [
    [TF],
    [TF, OLD_CUDNN],
    ["torch==2.5.1"],
    ["jax[cuda12]==0.4.30"],
    ["tensorflow-gpu==1.15.5"],
    ["tensorflow==2.10.1"],
]
ODD_TEXT = ["", "0", "x", "9" * 40, "1.2.3.4.5", "/", "\n", "-1", "{0}", "libcudnn.so.", "é"]
CAUSES_PAGE = Path(__file__).parents[3] / "docs/causes.md"

versions = st.lists(st.integers(0, 700), min_size=1, max_size=4).map(
    lambda parts: ".".join(map(str, parts))
)
capabilities = st.tuples(st.integers(2, 12), st.integers(0, 9))


def every_message(message):
    yield message
    for _, value in message.ListFields():
        for item in [value] if isinstance(value, Message | str | int) else value:
            if isinstance(item, Message):
                yield from every_message(item)


def damage(message, rng):
    field, value = rng.choice(message.ListFields())
    if isinstance(value, str) and rng.random() < 0.7:
        setattr(message, field.name, rng.choice(ODD_TEXT))
    else:
        message.ClearField(field.name)


@pytest.mark.parametrize("seed", range(12))
def test_any_facts_at_all_get_well_formed_verdicts(seed):
    rng = random.Random(seed)
    original = snapshot(
        environment("one", *STACKS[seed % len(STACKS)], python="3.9"),
        gpus=[gpu(), gpu("old", "6.1", 2)],
    )
    for _ in range(60):
        damaged = Snapshot.FromString(original.SerializeToString())
        # The libraries far outnumber the rest, which would otherwise seldom be hit.
        messages = [
            message
            for message in every_message(damaged)
            if message.DESCRIPTOR.name != "Library" or rng.random() < 0.2
        ]
        for message in rng.choices(messages, k=8):
            if message.ListFields():
                damage(message, rng)
        verdicts = judge(damaged)
        assert verdicts
        for verdict in verdicts:
            statuses = [finding.status for finding in verdict.findings]
            assert statuses == sorted(statuses, key=rank)
            assert verdict.status == [*statuses, "ok"][0] in WORST_FIRST
            assert RULES_FAILED not in [finding.summary for finding in verdict.findings]
            assert all(f.summary and f.fix and f.evidence for f in verdict.findings)


@pytest.mark.parametrize("packages", STACKS[:4])
def test_a_newer_driver_never_breaks_a_gpu_that_it_still_supports(packages):
    installed = environment("one", *packages)
    works = [
        judge(snapshot(installed, driver=str(branch)))[0].status in WORKING
        for branch in nvidia.branches()
    ]
    assert works == sorted(works)


def test_judging_leaves_the_facts_alone_and_always_says_the_same():
    facts = snapshot(
        *(environment(str(index), *stack, python="3.9") for index, stack in enumerate(STACKS))
    )
    before = facts.SerializeToString(deterministic=True)
    assert judge(facts) == judge(facts)
    assert facts.SerializeToString(deterministic=True) == before


def test_what_an_older_agent_did_not_collect_is_unknown_and_not_absent():
    assert [verdict.status for verdict in judge(Snapshot())] == ["unknown"]
    facts = snapshot(environment("one", "tensorflow==2.10.1", python="3.9"))
    facts.ClearField("system")
    assert judge(facts)[0].status == "unknown"


def test_what_is_in_use_comes_first():
    idle, changed, running = (environment(name) for name in ("idle", "changed", "running"))
    changed.last_changed = 200
    activity = [{"environment": running.path, "owner": running.owner, "last_running": 100}]
    names = [
        verdict.environment_name
        for verdict in judge(snapshot(idle, changed, running, activity=activity))
    ]
    assert names == ["running", "changed", "idle"]


def test_every_cause_has_its_section_in_the_manual():
    headings = [line.removeprefix("## ") for line in CAUSES_PAGE.read_text().splitlines()]
    assert {*get_args(Cause)} <= {*headings}


@given(versions, versions)
def test_two_versions_either_agree_or_one_is_older(a, b):
    assert [prefix_matches(a, b), is_older(a, b), is_older(b, a)].count(True) == 1


@given(st.text())
def test_release_tuple_accepts_any_text(text):
    assert all(isinstance(number, int) for number in release_tuple(text))


@given(capabilities, capabilities)
def test_machine_code_serves_its_major_and_ptx_every_later_gpu(built, card):
    target, capability = f"{built[0]}{built[1]}", f"{card[0]}.{card[1]}"
    on_jetson = gpu_code.is_tegra(capability) or gpu_code.is_tegra(f"{built[0]}.{built[1]}")
    assert (gpu_code.fit(capability, [target], []) == "machine-code") == (
        built == card if on_jetson else built[0] == card[0] and built <= card
    )
    assert (gpu_code.fit(capability, [], [target]) == "ptx") == (built <= card)
    assert (gpu_code.fit(capability, [f"{target}a"], []) == "machine-code") == (built == card)


def test_a_gpu_in_a_gap_between_targets_is_too_old():
    assert gpu_code.fit("5.0", ["37", "52", "70"], ["70"]) == "gpu-too-old"
    assert gpu_code.fit("12.0", ["70", "90"], []) == "gpu-too-new"


def test_a_rule_that_fails_costs_only_its_own_verdict(monkeypatch):
    def faulty(stack, _host_gpu):
        return [1 / 0] if stack.framework.name == "torch" else []

    monkeypatch.setattr("gpufleet_compat.judge.stack.GPU_RULES", [faulty])
    results = judge(snapshot(environment("a"), environment("b", "torch==2.5.1")))
    assert [verdict.status for verdict in results] == ["ok", "unknown"]
