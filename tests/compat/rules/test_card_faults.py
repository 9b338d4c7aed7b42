"""A failed driver or card shows in a host's verdicts, whatever its environments are."""

import itertools

import pytest

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.judge.snapshot import judge
from gpufleet_proto.facts_pb2 import Driver
from tests.support.snapshots import UNREADABLE, environment, gpu, snapshot, unreadable

CPU_BUILD = "tensorflow-cpu==2.18.1"


def outcomes(facts):
    verdicts = judge(facts)
    return [
        (v.environment_name, " ".join([v.status, *(finding.cause for finding in v.findings)]))
        for v in verdicts
    ]


def test_a_failed_driver_shows_beside_a_cpu_build_or_an_unreadable_environment():
    failure = ("", "broken driver-mismatch")
    cpu = environment("cpu", CPU_BUILD)
    assert outcomes(snapshot(cpu, module="535.183.01")) == [failure, ("cpu", "cpu-only cpu-build")]
    assert outcomes(snapshot(unreadable(), module="535.183.01"))[0] == failure


def test_a_gpu_has_no_verdict_of_its_own_if_it_is_sound_or_an_environment_shows_its_failure():
    cpu = environment("cpu", CPU_BUILD)
    assert [name for name, _ in outcomes(snapshot(cpu))] == ["cpu"]
    assert [name for name, _ in outcomes(snapshot(unreadable(), gpus=[]))] == ["vision"]
    both = snapshot(cpu, environment(), module="535.183.01")
    assert [name for name, _ in outcomes(both)] == ["cpu", "vision"]


def test_every_mix_of_environments_shows_the_faulty_card_and_only_that_one():
    kinds = [environment("cpu", CPU_BUILD), unreadable("lost"), environment()]
    for count in range(4):
        for chosen in itertools.combinations(kinds, count):
            facts = snapshot(*chosen, gpus=[gpu(), gpu(slot=2, recovery_action="reset")])
            assert outcomes(facts)
            assert {v.gpu_id for v in judge(facts) if v.status == "broken"} == {"0000:02:00.0"}


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        ({"recovery_action": "none", "compute_mode": "default", "mig_enabled": False}, "ok"),
        ({"recovery_action": "recover-imex-domain"}, "ok"),
        ({"recovery_action": "drain-and-reset"}, "broken driver-stuck"),
        ({"nvml_error": 15}, "broken driver-stuck"),
        ({"nvml_error": 16}, "broken driver-stuck"),
        ({"row_remap_failed": True}, "broken hardware-fault"),
        ({"compute_mode": "prohibited"}, "broken no-gpu"),
        ({"compute_mode": "exclusive-process"}, "ok not-stack"),
        ({"mig_enabled": True, "mig_instances": 0}, "broken no-gpu"),
        ({"mig_enabled": True, "mig_instances": 2}, "ok not-stack"),
        ({"mig_enabled": True}, "unknown no-gpu"),
    ],
)
def test_a_cards_state_decides_its_verdict(facts, expected):
    assert outcomes(snapshot(gpus=[gpu(**facts)])) == [("", expected)]
    assert outcomes(snapshot(environment(), gpus=[gpu(**facts)])) == [("vision", expected)]


def test_a_reset_command_names_one_card_and_holds_nothing_else_from_the_agent():
    def commands(address):
        (verdict,) = judge(snapshot(gpus=[gpu(nvml_error=16, pci_address=address)]))
        return verdict.findings[0].commands

    assert commands("0000:01:00.0") == ["sudo nvidia-smi -i 0000:01:00.0 --gpu-reset"]
    assert commands("0; echo") == []


@pytest.mark.parametrize(
    ("cards", "per_card", "expected"),
    [(8, True, "broken"), (1, False, "broken"), (8, False, "unknown")],
)
def test_a_missed_deadline_is_a_hang_unless_slow_cards_explain_it(cards, per_card, expected):
    facts = snapshot(gpus=[gpu(slot=slot, listed_by_nvml=False) for slot in range(cards)])
    facts.driver.CopyFrom(Driver(nvml=Driver.HUNG, probe=UNREADABLE, deadline_per_card=per_card))
    assert {verdict.status for verdict in judge(facts)} == {expected}


def test_a_framework_without_rules_is_unknown():
    mixed = environment()
    mixed.sites[0].builds.add(framework="paddle", version="3.0.0", uses_cuda=True)
    facts = snapshot(mixed)
    assert len(outcomes(facts)) == 2
    assert {(v.framework, v.version, v.status) for v in judge(facts)} == {
        ("tensorflow", "2.18.1", "ok"),
        ("paddle", "3.0.0", "unknown"),
    }


@pytest.mark.parametrize(
    ("xids", "expected"),
    [
        ((46, 62, 109, 110, 119, 120, 136, 143, 155, 156, 158), "reset"),
        ((48, 54, 64, 74, 79, 95, 140), "hardware"),
        ((13, 31, 32, 94), "restart-program"),
        ((43, 45, 63, 92, 154, 9999), "nothing"),
    ],
)
def test_what_an_xid_needs(xids, expected):
    assert {nvidia.xid_needs(xid) for xid in xids} == {expected}


def test_xid_154_needs_what_it_names():
    assert [nvidia.xid_needs(154, action) for action in ("reboot", "none")] == ["reset", "nothing"]
