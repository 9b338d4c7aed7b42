import getpass
import marshal
import os
import subprocess
from contextlib import closing
from dataclasses import replace

import pytest

from gpufleet_agent.hardware.gpus import read_gpus
from gpufleet_agent.hardware.poller import QUIET_SECONDS, GpuPoller
from gpufleet_agent.hardware.readings import MAX_USERS, OTHER_USERS
from gpufleet_agent.system.child_process import Child
from gpufleet_proto.agent_pb2 import HeartbeatRequest, Origin
from gpufleet_proto.facts_pb2 import Driver, GpuReading
from tests.support.programs import require_root
from tests.support.trees import write, write_all
from tools.stand_in import Card, Process

GIB = 1 << 30
NO_SUCH_PROCESS = 4_200_000
FULL = Card(
    ecc_errors=0,
    values={
        "percent": 97,
        "memory_used": 9 * GIB,
        "celsius": 71,
        "fan_percent": 64,
        "milliwatts": 165_500,
        "limit_milliwatts": 170_000,
        "throttle_reasons": 0x4,
        "graphics_mhz": 1875,
        "memory_mhz": 7500,
        "corrected_ecc_errors": 3,
        "pcie_generation": 3,
        "pcie_width": 8,
        "pcie_max_generation": 4,
        "pcie_max_width": 16,
    },
    processes=[
        Process(os.getpid(), 6 * GIB, "C+G"),
        Process(os.getppid(), GIB, "G"),
        Process(NO_SUCH_PROCESS, 2 * GIB),
    ],
)
IDLE = Card(values={"percent": 0, "celsius": 40})


@pytest.fixture
def host(bare_station, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(bare_station.driver.folder))
    return bare_station


def readings(host, *cards, driver="580.95.05"):
    return read_gpus(str(host.install_driver(driver, cards).root)).readings


@pytest.mark.parametrize("driver", ["580.95.05", "440.100"])
def test_every_reading_comes_in_base_units_from_new_and_old_drivers(host, driver):
    assert readings(host, FULL, driver=driver) == [
        GpuReading(
            uuid=FULL.uuid,
            utilisation_ratio=0.97,
            memory_used_bytes=9 * GIB,
            temperature_celsius=71,
            power_watts=165.5,
            power_limit_watts=170,
            fan_ratio=0.64,
            graphics_clock_mhz=1875,
            memory_clock_mhz=7500,
            throttle_reasons=0x4,
            pcie_generation=3,
            pcie_width=8,
            pcie_max_generation=4,
            pcie_max_width=16,
            uncorrected_ecc_errors=0,
            corrected_ecc_errors=3,
            memory_bytes_by_user={getpass.getuser(): 7 * GIB, OTHER_USERS: 2 * GIB},
            compute_processes=2,
        )
    ]


def test_a_zero_is_a_reading_and_a_refusal_is_none(host):
    (reading,) = readings(host, Card(values={"fan_percent": 0, "throttle_reasons": 0}))
    assert {field.name for field, _ in reading.ListFields()} == {
        *("uuid", "memory_used_bytes", "compute_processes", "fan_ratio", "throttle_reasons")
    }


def test_under_wddm_windows_are_not_jobs_and_no_users_memory_is_known(host):
    processes = [Process(os.getpid(), -1, "C+G"), Process(os.getppid(), -1, "C")]
    (reading,) = readings(host, Card(values={"driver_model": 0}, processes=processes))
    assert (reading.compute_processes, reading.memory_bytes_by_user) == (1, {})


def test_the_smallest_users_of_a_crowded_gpu_are_summed(host):
    require_root()
    jobs = [subprocess.Popen(["sleep", "60"], user=61_000 + n) for n in range(MAX_USERS + 2)]
    try:
        processes = [Process(job.pid, size) for size, job in enumerate(jobs, 10)]
        (reading,) = readings(host, Card(processes=processes))
    finally:
        for job in jobs:
            job.kill()
            job.wait()
    by_user = dict(reading.memory_bytes_by_user)
    assert by_user.pop(OTHER_USERS) == 10 + 11
    assert sorted(by_user.values()) == list(range(12, 12 + MAX_USERS))


def test_a_heartbeat_of_four_busy_gpus_is_under_a_kilobyte(host):
    beat = HeartbeatRequest(
        origin=Origin(boot_id="b" * 36, hardware_id="h" * 32, agent_version="10.10.10"),
        digest=bytes(32),
        readings=readings(host, *(replace(FULL, slot=slot) for slot in range(1, 5))),
        interval_seconds=30,
    )
    assert len(beat.readings) == 4
    assert beat.ByteSize() < 1000


class Laptop:
    def __init__(self, host, *cards):
        self.host, self.now = host, 1000.0
        host.install_driver(cards=cards).load_module("580.95.05")
        for card in cards:
            host.add_pci_card(card.address, bound_to="nvidia")
            self.set_power(card, "active")
        self.poller = GpuPoller(str(host.root), lambda: self.now)
        self.first = self.poller.read()
        host.driver.wakings()

    def set_power(self, card, status, driver_says="Enabled (fine-grained)", control="auto"):
        root = self.host.root
        power = {"runtime_status": status, "control": control, "runtime_suspended_time": "0"}
        write_all(root / "sys/bus/pci/devices" / card.address / "power", power)
        write(
            root / "proc/driver/nvidia/gpus" / card.address / "power",
            f"Runtime D3 status:          {driver_says}\n",
        )

    def beat(self, after=30):
        """Return the readings and the cards that were queried, and check the inventory."""
        self.now += after
        hardware = self.poller.read()
        assert (hardware.gpus, hardware.driver) == (self.first.gpus, self.first.driver)
        return hardware.readings, self.host.driver.wakings()


def test_a_sleeping_gpu_is_not_woken_and_is_read_once_something_else_wakes_it(host):
    laptop = Laptop(host, IDLE)
    laptop.set_power(IDLE, "suspended")
    for pause in (30, 86400):
        assert laptop.beat(pause) == ([GpuReading(uuid=IDLE.uuid, asleep=True)], [])
    laptop.set_power(IDLE, "active")
    assert laptop.beat(1) == (laptop.first.readings, [IDLE.address])


def test_an_idle_gpu_is_left_alone_long_enough_to_fall_asleep(host):
    laptop = Laptop(host, IDLE)
    assert laptop.beat(QUIET_SECONDS - 1) == (laptop.first.readings, [])
    assert laptop.beat(1) == (laptop.first.readings, [IDLE.address])
    assert laptop.beat()[1] == []


def test_a_busy_gpu_is_read_at_every_heartbeat(host):
    laptop = Laptop(host, FULL)
    assert laptop.beat()[1] == laptop.beat()[1] == [FULL.address]


@pytest.mark.parametrize(
    "power", [{"control": "on"}, {"driver_says": "Disabled by default"}, {"driver_says": "?"}]
)
def test_a_gpu_that_never_sleeps_is_read_at_every_heartbeat(host, power):
    desktop = Laptop(host, IDLE)
    desktop.set_power(IDLE, "active", **power)
    assert desktop.beat()[1] == [IDLE.address]


def test_a_busy_gpu_is_read_without_waking_its_neighbour(host):
    external = replace(FULL, slot=2)
    laptop = Laptop(host, IDLE, external)
    laptop.set_power(IDLE, "suspended")
    (inner, outer), asked = laptop.beat()
    assert (inner.asleep, outer.utilisation_ratio, asked) == (True, 0.97, [external.address])


def test_a_driver_that_changes_under_a_sleeping_gpu_is_noticed(host):
    laptop = Laptop(host, IDLE)
    laptop.set_power(IDLE, "suspended")
    host.install_driver("590.48.01", [IDLE])
    assert laptop.poller.read().driver.library_version == "590.48.01"
    host.load_module("590.48.01")
    assert laptop.poller.read().driver.module_version == "590.48.01"


def test_a_transient_failure_is_rechecked_while_the_gpu_sleeps(host):
    laptop = Laptop(host, IDLE)
    state = host.driver.folder / "state"
    working = state.read_text()
    state.write_text("driver 580.95.05 13000 999\n")
    laptop.now += QUIET_SECONDS
    assert laptop.poller.read().driver.nvml == Driver.FAILED
    state.write_text(working)
    laptop.set_power(IDLE, "suspended")
    assert laptop.beat()[0] == laptop.first.readings


@pytest.mark.parametrize("by_address", [False, True])
def test_a_daemon_still_running_after_an_upgrade_gets_its_one_answer(host, by_address):
    (gpu,) = read_gpus(str(host.install_driver("580.95.05", [FULL]).root)).gpus
    with closing(Child("gpufleet_agent.hardware.nvml_child", os.environ)) as child:
        request = gpu.pci_address.encode() if by_address else b""
        raw = marshal.loads(child.ask(request, "nvml", 30))
    (card,) = raw["gpus"]
    assert (raw["driver"], card["uuid"]) == ("580.95.05", FULL.uuid)
    assert (card["uncorrected_ecc_errors"], card["corrected_ecc_errors"]) == (0, 3)
