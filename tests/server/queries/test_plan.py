"""The server plans one distinct environment at a time, and must agree with a whole host's plan."""

import random

from gpufleet_compat.diff.snapshots import JudgedSnapshot
from gpufleet_compat.what_if.edits import WhatIf
from gpufleet_compat.what_if.summary import branches_text, summary_of
from gpufleet_proto.fleet_pb2 import Edit, PlanRequest
from tests.support.snapshots import OLD_CUDNN, TF, environment, gpu, snapshot, unreadable

EDITS = [
    Edit(driver="590"),
    Edit(driver="535"),
    Edit(driver="none"),
    Edit(module="open"),
    Edit(gpu="RTX 5090"),
    Edit(remove_cuda="10.0"),
    Edit(packages=[OLD_CUDNN]),
    Edit(packages=["torch==2.6.0"]),
]


def random_host(rng, name):
    cards = [gpu(), gpu("GTX 1080 Ti", "6.1", 2), gpu(slot=3, recovery_action="reset")]
    environments = [
        environment("vision", TF),
        environment("speech", "torch==2.5.1", owner="user2"),
        environment("cpu1", "tensorflow-cpu==2.18.1"),
        environment("cpu2", "torch==2.5.1+cpu"),
        unreadable("locked", "user3"),
    ]
    return snapshot(
        *rng.sample(environments, rng.randrange(4)),
        gpus=rng.sample(cards, rng.randrange(3)),
        driver=rng.choice(["550.120", "590.48.01", "none"]),
        name=name,
    )


def test_its_summary_is_that_of_the_whole_host(new_lab):
    lab, rng, outcomes = new_lab(), random.Random(2), set()
    for number in range(16):
        facts = random_host(rng, f"ws-{number}")
        lab.host(facts)
        for edit in rng.sample(EDITS, 4):
            request = PlanRequest(
                edit=edit, selection={"hosts": [facts.host.name]}, with_summary=True
            )
            what_if = WhatIf([edit])
            whole = summary_of(what_if, facts, what_if.predict(JudgedSnapshot(facts)))
            assert lab.ask("Plan", request)[-1].summary == whole, (number, edit)
            outcomes |= {(count.outcome, bool(count.hosts_alone)) for count in whole.counts}
    assert outcomes >= {("break", True), ("break", False), ("heal", True), ("not-judged", False)}


def test_its_summary_hides_users(new_lab):
    lab = new_lab(hide_users=True)
    lab.host(snapshot(environment(), unreadable("locked", "user2")))
    reply = lab.ask("Plan", PlanRequest(edit={"packages": [OLD_CUDNN]}, with_summary=True))[-1]
    assert [count.environments for count in reply.summary.counts] == [1, 1]
    assert "user1" not in str(reply)
    assert "user2" not in str(reply)


def test_a_hosts_safe_branches_name_what_was_not_judged(new_lab):
    lab = new_lab()
    lab.host(snapshot(environment(), name="ws-01"))
    lab.host(snapshot(environment(), unreadable("locked", "user3"), name="ws-02"))
    whole, partly = lab.ask("Plan", PlanRequest())
    assert not whole.not_judged
    assert partly.not_judged == ["locked (user3): TensorFlow could not be read."]
    assert branches_text(partly.safe_branches, partly.not_judged) == (
        f"{branches_text(whole.safe_branches, [])}. Not judged: {partly.not_judged[0]}"
    )
