"""These change the registry and System32, so they run only under Wine."""

import ctypes
import os
import winreg
from contextlib import contextmanager
from pathlib import Path

import pytest

from gpufleet_agent.hardware.gpus import read_gpus
from gpufleet_agent.hardware.host import boot_id, hardware_id, read_host
from gpufleet_agent.hardware.next_boot import read_next_boot
from gpufleet_agent.hardware.pci import windows as cards
from gpufleet_agent.hardware.poller import GpuPoller
from gpufleet_agent.hardware.xids import KernelLog
from gpufleet_proto.facts_pb2 import Driver, Probe

pytestmark = pytest.mark.skipif(
    not hasattr(ctypes.windll.ntdll, "wine_get_version"), reason="it would change this machine"
)

SYSTEM32 = Path(os.environ["SYSTEMROOT"], "system32")
DISPLAY = "{4d36e968-e325-11ce-bfc1-08002be10318}"
GTX_960M = r"Enum\PCI\VEN_10DE&DEV_139B&SUBSYS_380217AA&REV_A2\4&1"
DEVICE = {
    "ClassGUID": DISPLAY,
    "Driver": rf"{DISPLAY}\0007",
    "LocationInformation": r"@System32\drivers\pci.sys,#65536;PCI bus %1, device %2, "
    "function %3;(1,0,0)",
}
NVIDIAS = {
    "DriverDesc": "NVIDIA GeForce GTX 960M",
    "DriverVersion": "24.21.13.9731",
    "MatchingDeviceId": r"pci\ven_10de&dev_139b&subsys_380217aa",
}
DRIVER_KEY = rf"Control\Class\{DISPLAY}\0007"


@pytest.fixture
def add_key():
    made = []

    def add(path, values):
        made.append(rf"SYSTEM\CurrentControlSet\{path}")
        with winreg.CreateKey(winreg.HKEY_LOCAL_MACHINE, made[-1]) as key:
            for name, value in values.items():
                kind = winreg.REG_MULTI_SZ if isinstance(value, list) else winreg.REG_SZ
                winreg.SetValueEx(key, name, 0, kind, value)

    yield add
    for path in made:
        winreg.DeleteKey(winreg.HKEY_LOCAL_MACHINE, path)
        if "VEN_" in path:
            winreg.DeleteKey(winreg.HKEY_LOCAL_MACHINE, path.rpartition("\\")[0])


@contextmanager
def moved(to, *names):
    to.mkdir(parents=True, exist_ok=True)
    for name in names:
        (SYSTEM32 / name).rename(to / name)
    try:
        yield
    finally:
        for name in names:
            (to / name).rename(SYSTEM32 / name)


@contextmanager
def also_in_state(lines):
    before = (SYSTEM32 / "state").read_bytes()
    (SYSTEM32 / "state").write_bytes(before + lines.encode())
    try:
        yield
    finally:
        (SYSTEM32 / "state").write_bytes(before)


class ConfigurationManager:
    """A fake cfgmgr32, because Wine's lists no devices."""

    def __init__(self, present=True, status=0x08, power_state=1):
        self.present, self.status, self.power_state = present, status, power_state

    def CM_Locate_DevNodeW(self, node, instance, flags):
        return 0 if self.present else 0x0D

    def CM_Get_DevNode_Status(self, status, problem, node, flags):
        status._obj.value = self.status

    def CM_Get_DevNode_Registry_PropertyW(self, node, which, kind, data, size, flags):
        data[1] = self.power_state


@pytest.mark.parametrize(("number", "model"), [(0, "wddm"), (1, "tcc")])
def test_nvml_answers_from_system32_and_tells_the_driver_model(number, model):
    with also_in_state(f"value driver_model {number}\nprocess C {os.getpid()} 4096\n"):
        hardware = read_gpus("")
    (gpu,), (reading,), driver = hardware.gpus, hardware.readings, hardware.driver
    assert (gpu.compute_capability, gpu.driver_model) == ("8.6", model)
    assert (driver.library_version, Path(driver.library_folder)) == ("580.97", SYSTEM32)
    assert driver.libcuda_probe.state == Probe.READ
    assert reading.memory_bytes_by_user == {os.environ["USERNAME"]: 4096}


def test_an_old_drivers_nvml_is_in_nvsmi():
    nvsmi = Path(os.environ["PROGRAMFILES"], "NVIDIA Corporation/NVSMI")
    with moved(nvsmi, "nvml.dll", "state"):
        driver = read_gpus("").driver
    assert (driver.nvml, Path(driver.library_folder)) == (Driver.ANSWERED, nvsmi)
    assert driver.libcuda_probe.state == Probe.READ


@pytest.mark.parametrize("device_is_listed", [True, False])
def test_without_nvml_the_registry_names_the_card_and_driver(add_key, tmp_path, device_is_listed):
    add_key(DRIVER_KEY, NVIDIAS)
    if device_is_listed:
        add_key(GTX_960M, DEVICE)
    assert len(read_gpus("").gpus) == 1
    with moved(tmp_path, "nvml.dll"):
        hardware = read_gpus("")
    (gpu,), driver = hardware.gpus, hardware.driver
    assert (gpu.name, gpu.pci_device_id, gpu.bound_to) == (NVIDIAS["DriverDesc"], 0x139B, "nvidia")
    assert gpu.pci_address == ("0000:01:00.0" if device_is_listed else "")
    assert (driver.nvml, driver.module_version) == (Driver.LIBRARY_NOT_FOUND, "397.31")


def test_a_card_without_a_driver_is_found_and_its_audio_is_not(add_key):
    add_key(GTX_960M, {"CompatibleIDs": [r"PCI\VEN_10DE&DEV_139B", r"PCI\VEN_10DE&CC_0302"]})
    add_key(r"Enum\PCI\VEN_10DE&DEV_0FBC\4&2", {"CompatibleIDs": [r"PCI\VEN_10DE&CC_0403"]})
    assert [(gpu.pci_device_id, gpu.bound_to) for gpu in cards.pci_cards("")] == [(0x139B, "")]
    assert cards.loaded_module("").module_probe.state == Probe.ABSENT


@pytest.mark.parametrize(("state", "held_by"), [({"present": False}, []), ({"status": 0}, [""])])
def test_a_removed_or_stopped_card_has_no_driver(add_key, monkeypatch, state, held_by):
    add_key(DRIVER_KEY, NVIDIAS)
    add_key(GTX_960M, DEVICE)
    monkeypatch.setattr(cards, "_manager", ConfigurationManager(**state))
    assert [gpu.bound_to for gpu in cards.pci_cards("")] == held_by


def test_a_powered_down_card_is_not_asked(add_key, monkeypatch):
    add_key(DRIVER_KEY, NVIDIAS)
    add_key(GTX_960M, DEVICE)
    monkeypatch.setattr(cards, "_manager", ConfigurationManager(power_state=4))
    poller = GpuPoller("")
    first, second = poller.read(), poller.read()
    assert (second.gpus, second.readings[0].asleep) == (first.gpus, True)


@pytest.mark.parametrize(
    ("windows", "nvidia"),
    [
        ("31.0.15.7652", "576.52"),
        ("32.0.16.1047", "610.47"),
        ("26.21.14.166", "401.66"),
        ("", None),
    ],
)
def test_nvidias_version_is_in_the_last_five_digits(windows, nvidia):
    assert cards.nvidia_version(windows) == nvidia


def test_the_host_is_described():
    host = read_host("")
    assert (host.os, host.architecture, host.kernel[:5]) == ("windows", "x86_64", "10.0.")
    assert "Windows 10" in host.os_version
    assert host.cpu_model
    linux_flags = Path("Z:/proc/cpuinfo").read_text().split()
    for flag in ("sse2", "sse4_2", "avx", "avx2"):
        assert (flag in host.cpu_flags) == (flag in linux_flags)
    assert "C:\\" in [disk.mount_point for disk in host.disks]


def test_the_machine_is_read_from_the_firmware_table_and_the_registry(add_key):
    assert not read_host("").machine.HasField("secure_boot")
    add_key(r"Control\SecureBoot\State", {"UEFISecureBootEnabled": "1"})
    machine = read_host("").machine
    assert machine.secure_boot
    assert machine.serial_probe.state in (Probe.READ, Probe.ABSENT)


def test_the_boot_id_and_hardware_id_are_stable():
    assert (boot_id(""), hardware_id("")) == (boot_id(""), hardware_id(""))
    assert int(boot_id(""), 16)


def test_what_only_linux_has_is_absent():
    assert read_next_boot("").probe.state == Probe.ABSENT
    assert KernelLog("").new_events() == []
