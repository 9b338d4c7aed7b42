"""The agent against cards that start slowly, fail and change mode as NVIDIA documents."""

import os
import shutil
import subprocess
from dataclasses import replace

import psutil
import pytest

from gpufleet_agent.hardware.gpus import read_gpus
from gpufleet_agent.hardware.nvml import ask_nvml
from gpufleet_agent.hardware.poller import QUIET_SECONDS, STOPPED_SECONDS, GpuPoller
from gpufleet_agent.hardware.xids import KernelLog
from gpufleet_compat.host_gpu import present_gpus
from gpufleet_compat.judge.snapshot import judge
from gpufleet_proto.agent_pb2 import HeartbeatRequest
from gpufleet_proto.facts_pb2 import Driver, Snapshot
from gpufleet_server.fleet.gpu_use import gpu_usage
from tests.support.trees import write
from tools.stand_in import (
    DRIVER_NOT_LOADED,
    GPU_IS_LOST,
    HANGS,
    RESET_REQUIRED,
    UNKNOWN_ERROR,
    Card,
    Process,
)

JOB = [Process(os.getpid(), 1 << 30)]


@pytest.fixture
def host(bare_station, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(bare_station.driver.folder))
    return bare_station


def card(slot=1, **values):
    return Card(slot=slot, values={"celsius": 40, "percent": 0, **values})


def stopped(slot=1, **values):
    return card(slot, persistence_mode=0, **values)


def snapshot_of(hardware):
    return Snapshot(gpus=hardware.gpus, gpus_probe=hardware.probe, driver=hardware.driver)


def outcomes(hardware):
    verdicts = sorted(judge(snapshot_of(hardware)), key=lambda verdict: verdict.gpu_id)
    return [
        " ".join([verdict.status, *(finding.cause for finding in verdict.findings)])
        for verdict in verdicts
    ]


def uses(hardware):
    return list(
        gpu_usage(HeartbeatRequest(readings=hardware.readings).SerializeToString()).values()
    )


class Server:
    """A polled host whose /sys and /proc follow its cards, as the kernel's would."""

    def __init__(self, host, *cards, shows_interrupts=True):
        self.host, self.now, self.shows_interrupts = host, 1000.0, shows_interrupts
        host.install_driver(cards=cards).load_module("580.95.05")
        for gpu in cards:
            host.add_pci_card(gpu.address, bound_to="nvidia")
        self.set(*cards)
        self.poller = GpuPoller(str(host.root), lambda: self.now)
        self.first = self.poller.read()
        host.driver.starts()

    def set(self, *cards):
        self.host.driver.set_state("580.95.05", cards)
        if self.shows_interrupts:
            for gpu in cards:
                device = self.host.root / "sys/bus/pci/devices" / gpu.address
                write(device / "irq", "16\n")
                write(self.host.root / "proc/irq/16/node")
                shutil.rmtree(device / "msi_irqs", ignore_errors=True)
                if gpu.processes or gpu.values.get("persistence_mode", 1):
                    write(device / "msi_irqs/140", "msi\n")

    def beat(self, after=30):
        """Return what was read, and the slots of the cards that were started for it."""
        self.now += after
        hardware = self.poller.read(self.first.gpus)
        return hardware, [int(address[5:7], 16) for address in self.host.driver.starts()]


@pytest.mark.parametrize(
    ("second", "expected", "is_present"),
    [
        (card(2, field_error=RESET_REQUIRED), "broken driver-stuck", True),
        (card(2, field_error=GPU_IS_LOST), "broken driver-stuck", True),
        (card(2, field_error=UNKNOWN_ERROR), "broken driver-stuck", True),
        (card(2, recovery_action=1), "broken driver-stuck", True),
        (card(2, row_remap_failed=1), "broken hardware-fault", True),
        (card(2, compute_mode=2), "broken no-gpu", True),
        (card(2, compute_mode=3), "ok not-stack", True),
        (card(2, mig_instances=0), "broken no-gpu", True),
        (card(2, mig_instances=2), "ok not-stack", True),
        (card(2, recovery_action=0, row_remap_failed=0, compute_mode=0), "ok", True),
        (Card(slot=2, values={"field_error": 3}), "ok", True),
        (Card(slot=2, error=RESET_REQUIRED), "broken driver-stuck", True),
        (Card(slot=2, error=8), "broken hardware-fault", True),
        (Card(slot=2, error=10), "unknown undetermined", True),
        (Card(slot=2, error=UNKNOWN_ERROR), "broken no-gpu", False),
    ],
)
def test_a_change_of_state_is_judged_at_once_and_spares_the_neighbour(
    host, second, expected, is_present
):
    server = Server(host, stopped(1), card(2))
    server.set(stopped(1), second)
    changed, _ = server.beat()
    assert outcomes(changed) == ["ok", expected]
    assert len(present_gpus(snapshot_of(changed))) == 1 + is_present
    assert [gpu.memory_bytes for gpu in changed.gpus] == [12 << 30] * 2
    later, started = server.beat()
    assert (snapshot_of(later), started) == (snapshot_of(changed), [])
    server.set(stopped(1), card(2))
    assert snapshot_of(server.beat()[0]) == snapshot_of(server.first)


def test_a_driver_without_the_newer_calls_shows_no_fault(host):
    host.install_driver("440.100", [Card("Tesla V100", "7.0")])
    hardware = read_gpus(str(host.root))
    assert outcomes(hardware) == ["ok"]
    assert not hardware.gpus[0].HasField("recovery_action")


def test_a_fault_is_not_remembered_while_the_driver_is_down(host):
    host.install_driver(cards=[card(recovery_action=1, compute_mode=2)])
    remembered = read_gpus(str(host.root)).gpus
    host.install_driver(init_result=DRIVER_NOT_LOADED)
    assert outcomes(read_gpus(str(host.root), remembered)) == ["broken driver-missing"]


def test_slow_cards_may_take_longer_together_than_one_is_allowed(host):
    cards = [stopped(slot, start_ms=300) for slot in range(1, 9)]
    host.install_driver(cards=cards)
    assert len(ask_nvml(seconds=2, cards_on_bus=8).readings) == 8
    assert len(ask_nvml(seconds=2, only=[gpu.address for gpu in cards]).readings) == 8


def test_a_card_that_hangs_is_a_stuck_driver(host):
    host.install_driver(cards=[card(), stopped(2, start_ms=HANGS)])
    driver = ask_nvml(seconds=0.5, cards_on_bus=2).driver
    assert driver.nvml == Driver.HUNG
    (verdict,) = judge(Snapshot(driver=driver))
    assert (verdict.status, verdict.findings[0].cause) == ("broken", "driver-stuck")


def test_idle_cards_are_started_once_an_hour_and_count_as_free_meanwhile(host):
    server = Server(host, stopped(1), stopped(2))
    for _ in range(int(STOPPED_SECONDS / 30) - 1):
        hardware, started = server.beat()
        assert (started, hardware.gpus) == ([], server.first.gpus)
    assert [(use.is_busy, use.memory_bytes) for use in uses(hardware)] == [(False, 0)] * 2
    assert [server.beat()[1] for _ in range(2)] == [[1, 2], []]


def test_a_job_shows_at_the_next_heartbeat_and_starts_no_other_card(host):
    server = Server(host, stopped(1), stopped(2))
    server.set(stopped(1), replace(stopped(2), processes=JOB))
    hardware, started = server.beat()
    assert ([use.is_busy for use in uses(hardware)], started) == ([False, True], [])
    server.set(stopped(1), stopped(2))
    assert [server.beat()[1] for _ in range(3)] == [[2], [], []]
    assert not any(use.is_busy for use in uses(server.beat()[0]))


def test_a_driver_change_is_noticed_while_every_card_is_stopped(host):
    server = Server(host, stopped())
    host.install_driver("590.48.01", [stopped()])
    assert server.beat()[0].driver.library_version == "590.48.01"


def test_an_ecc_error_that_ends_a_job_is_not_lost_with_the_cards_counts(host):
    def with_errors(lifetime):
        return replace(stopped(lifetime_ecc_errors=lifetime), ecc_errors=lifetime - 5)

    server = Server(host, replace(with_errors(5), processes=JOB))
    assert server.first.readings[0].uncorrected_ecc_errors == 0
    server.set(with_errors(7))
    assert [server.beat()[0].readings[0].uncorrected_ecc_errors for _ in range(2)] == [2, 2]


def test_where_the_kernel_does_not_tell_a_slow_idle_card_is_asked_less_often(host):
    server = Server(host, stopped(start_ms=900), shows_interrupts=False)
    assert [server.beat(QUIET_SECONDS / 2)[1] for _ in range(2)] == [[], [1]]


@pytest.mark.parametrize(("program", "jobs"), [("gnome-remote-desktop-daemon", 0), ("python", 1)])
def test_a_desktops_process_is_no_job_but_a_job_that_draws_is(host, program, jobs):
    path = host.folder / program
    path.symlink_to(shutil.which("sleep"))
    with subprocess.Popen([path, "60"]) as process:
        try:
            host.install_driver(cards=[Card(processes=[Process(process.pid, 1 << 28, "C+G")])])
            assert read_gpus(str(host.root)).readings[0].compute_processes == jobs
        finally:
            process.kill()


def test_unified_memory_is_the_hosts_and_another_card_without_a_figure_has_none(host):
    gb10 = replace(card(1, unified_memory=1), name="NVIDIA GB10", capability="12.1")
    hardware = read_gpus(str(host.install_driver(cards=[gb10, card(2, unified_memory=1)]).root))
    total = psutil.virtual_memory().total
    memory = [(gpu.unified_memory, gpu.memory_bytes) for gpu in hardware.gpus]
    assert memory == [(True, total), (False, 0)]
    assert [0 < use.memory_bytes < total for use in uses(hardware)] == [True, False]


def test_xids_of_mig_instances_and_the_recovery_action_are_read(tmp_path):
    lines = [
        "(PCI:0000:01:00 GPU-I:05): 94, pid=7194, Contained: CE User Channel (0x9).",
        "(PCI:0000:01:00 GPU-I:05 GPU-CI:00): 31, pid=7194, name=python, MMU Fault",
        "(PCI:0000:02:00): 154, GPU recovery action changed from 0x0 (None) to 0x2 (Node Reboot)",
    ]
    log = "".join(f"4,{record},500,-;NVRM: Xid {line}\n" for record, line in enumerate(lines))
    write(tmp_path / "dev/kmsg", log)
    events = KernelLog(str(tmp_path)).new_events()
    assert [(event.pci_address, event.xid, event.recovery_action) for event in events] == [
        ("0000:01:00", 94, ""),
        ("0000:01:00", 31, ""),
        ("0000:02:00", 154, "reboot"),
    ]


def test_a_driver_that_starts_to_answer_is_noticed_while_every_card_is_stopped(host):
    server = Server(host, stopped())
    host.install_driver(init_result=DRIVER_NOT_LOADED)
    assert outcomes(server.beat()[0]) == ["broken driver-missing"]
    server.set(stopped())
    assert outcomes(server.beat()[0]) == ["ok"]


def test_a_card_that_the_driver_no_longer_lists_is_broken(host):
    server = Server(host, card(1), card(2))
    server.set(card(1))
    assert outcomes(server.beat()[0]) == ["ok", "broken no-gpu"]
