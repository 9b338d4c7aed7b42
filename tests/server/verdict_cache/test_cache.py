"""Cached verdicts are exactly those that judging each copy would give."""

import random
from contextlib import closing

import pytest

from gpufleet_cli.demo.hosts import simulated_host
from gpufleet_compat.diff.snapshots import JudgedSnapshot
from gpufleet_compat.judge import stack
from gpufleet_compat.judge.cache_key import NormalisedEnvironment, NormalisedHost
from gpufleet_compat.judge.snapshot import judge, judge_environment
from gpufleet_compat.model.findings import TRY_IT, unknown
from gpufleet_compat.what_if.edits import WhatIf
from gpufleet_proto import fleet_pb2 as pb
from gpufleet_proto.images import every_environment
from gpufleet_server.store.database import Database
from gpufleet_server.verdict_cache.cache import VerdictCache
from tests.compat.what_if.test_edits import branches_for
from tests.support.lab import without_workers
from tests.support.snapshots import OLD_CUDNN, TF, environment, gpu, snapshot, unreadable

PACKAGES = [
    [TF],
    [TF, OLD_CUDNN],
    ["torch==2.5.1"],
    ["jax[cuda12]==0.4.30"],
    ["tensorflow==2.15.1"],
]
OWNERS = ["user1", "user10", "a", "lib", "nvidia", "home", "o'neil", "two words", "研究", "cuda"]
NAMES = [
    "vision",
    "vision2",
    "lib",
    ".venv",
    "p/.venv",
    "p/venv",
    "$(x)",
    "user1",
    "cuda-12",
    "-rf",
]


@pytest.fixture
def cache(tmp_path):
    with closing(Database(f"sqlite:///{tmp_path}/db")) as database:
        yield VerdictCache(database)


def key_of(cache, facts):
    (stack,) = cache.judge(facts, ["digest"], {"digest": facts.environments[0]}).host.stacks
    return stack.key


def random_host(rng):
    places = {(rng.choice(NAMES), rng.choice(OWNERS)) for _ in range(4)}
    environments = [
        environment(name, *rng.choice(PACKAGES), owner=owner) for name, owner in sorted(places)
    ]
    for env in environments:
        env.last_changed = rng.randrange(1000)
        if rng.random() < 0.4:
            other = rng.choice(environments).sites[0].path
            variables = {"LD_LIBRARY_PATH": f"{other}/nvidia/cudnn/lib"}
            env.variable_sources.add(
                kind="LOGIN", origin=f"/home/{env.owner}/.bashrc", variables=variables
            )
    cards = [gpu(), gpu("Quadro M4000", "5.2", 2), gpu("RTX 5090", "12.0", 3)]
    return snapshot(
        *environments,
        *[unreadable("lost", rng.choice(OWNERS))] * rng.randrange(2),
        gpus=rng.sample(cards, rng.randrange(3)),
        driver=rng.choice(["470.256.02", "550.120", "580.95.05"]),
        name=f"ws-{rng.randrange(9)}",
    )


@pytest.mark.parametrize("seed", range(8))
def test_the_verdicts_are_those_of_judging_directly(cache, seed):
    rng = random.Random(seed)
    for facts in [simulated_host(seed + 1), *(random_host(rng) for _ in range(4))]:
        # When an image last ran is the server's to add, and decides only the order.
        for installed in facts.image_environments:
            installed.image.ClearField("containers")
        assert cache.judged(facts).verdicts == judge(facts)


@pytest.mark.parametrize("seed", range(4))
def test_no_rule_gives_another_verdict_on_the_real_names(seed):
    def outcomes(verdicts):
        return sorted((v.environment, v.gpu_id, v.status, str(v.findings)) for v in verdicts)

    for facts in (simulated_host(seed + 1), random_host(random.Random(seed))):
        raw = [v for one in every_environment(facts) for v in judge_environment(facts, one)]
        assert outcomes(v for v in judge(facts) if v.environment) == outcomes(raw)


def test_a_new_rule_sees_the_same_facts_in_check_and_on_the_server(cache, monkeypatch):
    def echo_facts(judged, host_gpu):
        host, path = host_gpu.snapshot.host, judged.environment.path
        hidden = [host.name, host.kernel, host_gpu.gpu.uuid, "vision" in path]
        yield unknown(host.cpu_model, path, repr(hidden), fix=TRY_IT)

    without_workers(monkeypatch)
    monkeypatch.setattr(stack, "IMPORT_RULES", [echo_facts])
    for model in ("Xeon", "Ryzen"):
        facts = snapshot(environment("vision"))
        facts.host.cpu_model, facts.host.kernel = model, "6.8.0"
        (verdict,) = judge(facts)
        assert verdict.findings[0].summary == model
        assert verdict.findings[0].evidence[0] == "/home/user1/vision"
        assert cache.judged(facts).verdicts == [verdict]


def test_machines_that_differ_in_kernel_and_memory_share_one_stack(cache):
    hosts = [snapshot(environment()), snapshot(environment())]
    hosts[0].host.memory_bytes, hosts[1].host.memory_bytes = 33_540_112_384, 67_080_096_000
    hosts[1].host.kernel = hosts[1].next_boot.kernel = "6.8.0-60-generic"
    assert key_of(cache, hosts[0]) == key_of(cache, hosts[1])


def test_a_variable_that_names_a_gpu_is_judged_on_each_hosts_own_cards(cache):
    pinned = environment()
    pinned.variable_sources.add(kind="LOGIN", variables={"CUDA_VISIBLE_DEVICES": "GPU-1"})
    hosts = [snapshot(pinned, gpus=[gpu(uuid=uuid)]) for uuid in ("GPU-1", "GPU-2")]
    judged = list(map(cache.judged, hosts))
    assert [one.verdicts for one in judged] == list(map(judge, hosts))
    assert [one.verdicts[0].status == "ok" for one in judged] == [True, False]


def test_facts_that_hold_a_placeholder_keep_it(cache):
    facts = snapshot(environment("vision", TF, OLD_CUDNN))
    normalised = NormalisedEnvironment(facts.environments[0], NormalisedHost(facts)).facts
    facts.environments.append(normalised)
    assert {v.environment for v in judge(facts)} == {"/home/user1/vision", normalised.path}
    assert cache.judged(facts).verdicts == judge(facts)


def test_an_environment_that_is_listed_twice_counts_once(new_lab):
    lab, good, bad = new_lab(), environment(), environment("ocr", TF, OLD_CUDNN)
    lab.host(snapshot(good, good, bad), snapshot(good, bad, bad, driver="580.95.05"))
    listed = lab.ask("ListVerdicts", pb.Selection())
    assert sorted((v.environment_name, v.status) for v in listed) == [
        ("ocr", "broken"),
        ("vision", "ok"),
    ]
    assert lab.alerts() == []


def test_copies_under_other_names_on_other_hosts_share_one_stack(cache):
    first = snapshot(environment("vision", owner="user1"), name="ws-01")
    other = snapshot(environment("speech", owner="user2"), gpus=[gpu(uuid="GPU-2")])
    older = snapshot(environment("vision", TF, OLD_CUDNN))
    assert key_of(cache, first) == key_of(cache, other) != key_of(cache, older)


def test_a_plan_is_that_of_editing_each_host(new_lab):
    lab, rng = new_lab(), random.Random(1)
    hosts = [random_host(rng) for _ in range(4)] + [snapshot(environment())]
    for number, facts in enumerate(hosts):
        facts.host.name = f"ws-{number}"
        lab.host(facts)

    def outcomes(verdicts):
        return sorted((v.environment, v.gpu_id, v.was, v.status, str(v.findings)) for v in verdicts)

    for edit in (
        pb.Edit(driver="470"),
        pb.Edit(driver="390"),
        pb.Edit(gpu="RTX 5090"),
        pb.Edit(packages=[OLD_CUDNN], environments=["vision*", "lib"]),
    ):
        expected = [
            outcomes(WhatIf([edit]).predict(JudgedSnapshot(facts)).verdicts) for facts in hosts
        ]
        assert any(expected)
        assert [
            outcomes(plan.verdicts) for plan in lab.ask("Plan", pb.PlanRequest(edit=edit))
        ] == expected
    whole, brief = (
        [
            (v.environment, v.status, v.findings[0].summary, bool(v.findings[0].fix))
            for plan in lab.ask("Plan", pb.PlanRequest(edit={"driver": "470"}, brief=is_brief))
            for v in plan.verdicts
            if v.findings
        ]
        for is_brief in (False, True)
    )
    assert brief == [(*row[:3], False) for row in whole]
    assert [list(plan.safe_branches) for plan in lab.ask("Plan", pb.PlanRequest())] == [
        branches_for(facts) for facts in hosts if facts.gpus
    ]


def test_a_plan_with_a_limit_lists_the_first_owners_and_counts_the_rest(new_lab):
    lab = new_lab()
    for number, owners in enumerate((["user3", "user1"], ["user2", "user1"], ["user3"], [])):
        lab.host(snapshot(*(environment(owner=owner) for owner in owners), name=f"ws-{number}"))
    whole = lab.ask("Plan", pb.PlanRequest(edit={"driver": "390"}))
    *listed, last = lab.ask("Plan", pb.PlanRequest(edit={"driver": "390"}, limit=3))
    first = [v for plan in whole for v in plan.verdicts if v.owner in ("", "user1")]
    assert sorted((v for plan in listed for v in plan.verdicts), key=lambda v: v.host) == first
    assert (last.host, last.applies) == ("", True)
    assert last.unlisted == pb.Unlisted(
        hosts=1, tallies={"break": {"environments_by_owner": {"user2": 1, "user3": 2}}}
    )
