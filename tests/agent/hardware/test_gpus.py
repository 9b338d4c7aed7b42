import os
import sys
from contextlib import suppress

import psutil
import pytest

from gpufleet_agent.hardware.gpus import read_gpus
from gpufleet_agent.hardware.nvml import ask_nvml
from gpufleet_agent.hardware.xids import KernelLog
from gpufleet_compat.judge.snapshot import judge
from gpufleet_proto.facts_pb2 import Driver, Snapshot
from tests.support.services import wait_until
from tests.support.trees import working_env, write
from tests.support.workstation import outcome
from tools.stand_in import DRIVER_NOT_LOADED, GPU_IS_LOST, HANGS, VERSION_MISMATCH, Card

GTX_1080_TI, RTX_5090 = 0x1B06, 0x2B85


@pytest.fixture
def on_path(station, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(station.driver.folder))
    return station


def test_nvml_is_believed_where_proc_and_sys_show_nothing(station):
    report = station.json("check", station.home)
    (gpu,), (verdict,) = report["gpus"], report["verdicts"]
    assert (gpu["uuid"], gpu["pci_address"]) == (Card().uuid, "0000:01:00.0")
    assert (gpu["compute_capability"], gpu["memory_bytes"]) == ("8.6", 12 << 30)
    assert (report["driver"]["library_version"], report["driver"]["max_cuda_version"]) == (
        "580.95.05",
        "13.0",
    )
    assert (verdict["status"], verdict["environment"], verdict["framework"]) == ("ok", None, None)


def test_the_host_is_described(bare_station):
    host = bare_station.json("check", bare_station.home)["host"]
    assert (host["cpu_model"], host["cpu_flags"]) == ("A CPU", ["avx", "avx2", "fma", "sse4_2"])
    assert (host["kernel"], host["memory_bytes"]) == (
        os.uname().release,
        psutil.virtual_memory().total,
    )


def test_without_a_card_it_says_so(bare_station):
    bare_station.add_pci_card(kind="0x040300")  # A card's audio function is no GPU.
    verdict = bare_station.verdict()
    assert (outcome(verdict), verdict["gpu"]) == ("cpu-only no-gpu", None)


@pytest.mark.parametrize("bound_to", [None, "nouveau"])
def test_without_a_driver_cards_come_from_the_pci_bus(bare_station, bound_to):
    bare_station.add_pci_card(device=GTX_1080_TI, bound_to=bound_to, kind="0x030200")
    verdict = bare_station.verdict()
    assert (outcome(verdict), verdict["compute_capability"]) == ("broken driver-missing", "6.1")
    assert "branch 580" in verdict["findings"][0]["fix"]


def test_a_card_passed_to_a_virtual_machine_is_not_the_hosts(bare_station):
    bare_station.add_pci_card(bound_to="vfio-pci")
    assert outcome(bare_station.verdict()) == "cpu-only no-gpu"


def test_a_card_that_a_container_is_not_given_raises_no_alarm(station):
    for address in ("0000:01:00.0", "0000:02:00.0"):
        station.add_pci_card(address, bound_to="nvidia")
    assert outcome(station.verdict()) == "ok"


@pytest.mark.parametrize("on_the_bus", [True, False])
def test_a_driver_upgraded_under_its_loaded_module_is_a_mismatch(station, on_the_bus):
    working_env(station.home / "env")
    station.install_driver("570.133.07", init_result=VERSION_MISMATCH).load_module("550.120")
    if on_the_bus:
        station.add_pci_card(bound_to="nvidia")
    verdict = station.verdict()
    assert outcome(verdict) == "broken driver-mismatch"
    assert verdict["findings"][0]["evidence"] == [
        "The libraries are 570.133.07.",
        "The loaded module is 550.120.",
    ]


@pytest.mark.parametrize(
    ("device", "version", "expected"),
    [
        (GTX_1080_TI, "580.95.05", "broken driver-missing"),
        (GTX_1080_TI, "590.48.01", "broken driver-drops-gpu"),
        (RTX_5090, "550.120", "broken driver-too-old"),
    ],
)
def test_a_module_that_does_not_load_is_explained(station, device, version, expected):
    station.install_driver(version, init_result=DRIVER_NOT_LOADED).add_pci_card(device=device)
    assert outcome(station.verdict()) == expected


def test_blackwell_needs_the_open_module(station):
    station.install_driver(cards=[]).add_pci_card(device=RTX_5090, bound_to="nvidia")
    station.load_module("580.95.05")
    assert outcome(station.verdict()) == "broken driver-drops-gpu"


def test_a_driver_without_libcuda_cannot_run_a_framework(station):
    working_env(station.home / "env")
    (station.driver.folder / "libcuda.so.1").unlink()
    assert outcome(station.verdict()) == "broken driver-missing"


def test_a_lost_gpu_does_not_spoil_its_neighbour(station):
    station.install_driver(cards=[Card(), Card(slot=2, error=GPU_IS_LOST)])
    for address in ("0000:01:00.0", "0000:02:00.0"):
        station.add_pci_card(address, bound_to="nvidia")
    outcomes = {verdict["gpu_id"]: outcome(verdict) for verdict in station.verdicts()}
    assert outcomes == {"0000:01:00.0": "ok", "0000:02:00.0": "broken no-gpu"}


def test_a_hung_driver_is_a_fact_and_leaves_no_child_behind(on_path):
    before = set(psutil.Process().children())
    on_path.install_driver(init_result=HANGS)
    driver = ask_nvml(seconds=1).driver
    assert driver.nvml == Driver.HUNG
    assert [verdict.status for verdict in judge(Snapshot(driver=driver))] == ["broken"]
    # One that is slow to die is reaped only at the next attempt.
    new = set(psutil.Process().children()) - before
    wait_until(lambda: all(child.status() == psutil.STATUS_ZOMBIE for child in new))


def test_a_hung_child_ends_when_its_parent_is_killed(on_path):
    on_path.install_driver(init_result=HANGS)
    asking = "from gpufleet_agent.hardware.nvml import ask_nvml; ask_nvml(seconds=600)"
    parent = psutil.Popen([sys.executable, "-c", asking])
    try:
        (child,) = wait_until(parent.children)
        wait_until(lambda: any("libnvidia-ml" in part.path for part in child.memory_maps()))
    finally:
        parent.kill()
        parent.wait()

    def has_ended():
        with suppress(psutil.NoSuchProcess):
            return child.status() == psutil.STATUS_ZOMBIE
        return True

    try:
        wait_until(has_ended)
    finally:
        with suppress(psutil.NoSuchProcess):
            child.kill()


def test_nvml_is_never_loaded_into_the_agent_and_an_unsupported_reading_is_absent(on_path):
    (reading,) = read_gpus(str(on_path.root)).readings
    assert reading.temperature_celsius == 41
    assert not reading.HasField("power_watts")
    assert not reading.HasField("utilisation_ratio")
    assert not any("libnvidia-ml" in mapping.path for mapping in psutil.Process().memory_maps())


def test_a_gpu_keeps_its_name_and_uuid_while_the_driver_is_down(on_path):
    remembered = read_gpus(str(on_path.root)).gpus
    on_path.install_driver(init_result=DRIVER_NOT_LOADED)
    (gpu,) = read_gpus(str(on_path.root), remembered).gpus
    assert (gpu.uuid, gpu.listed_by_nvml) == (Card().uuid, False)


def test_a_remembered_card_that_left_the_bus_is_not_listed(on_path):
    on_path.add_pci_card(bound_to="nvidia")
    remembered = read_gpus(str(on_path.root)).gpus
    on_path.install_driver(init_result=DRIVER_NOT_LOADED)
    assert read_gpus(str(on_path.folder / "empty"), remembered).gpus == []


def test_only_the_kernels_own_xid_lines_count_and_each_once(tmp_path):
    lines = [
        "4,10,500,-;NVRM: Xid (PCI:0000:01:00): 79, pid=1, GPU has fallen off the bus.",
        "4,11,501,-;NVRM: Xid (0000:02:00): 13, Graphics Exception",
        "12,12,502,-;NVRM: Xid (PCI:0000:03:00): 48, written by a program",
        "6,13,503,-;usb 1-1: Product: NVRM: Xid (PCI:0000:04:00): 48",
    ]
    write(tmp_path / "dev/kmsg", "\n".join(lines) + "\n")
    log = KernelLog(str(tmp_path))
    events = [(event.record, event.xid, event.pci_address) for event in log.new_events()]
    assert events == [(10, 79, "0000:01:00"), (11, 13, "0000:02:00")]
    assert log.new_events() == []


def test_where_the_new_driver_drops_the_card_the_advice_is_not_to_restart(station):
    station.install_driver("590.48.01", init_result=VERSION_MISMATCH).load_module("580.95.05")
    station.add_pci_card(device=GTX_1080_TI, bound_to="nvidia")
    verdict = station.verdict()
    assert outcome(verdict) == "broken driver-drops-gpu driver-mismatch"
    for finding in verdict["findings"]:
        assert "branch 580" in finding["fix"]
        assert not finding["commands"]
