"""NVIDIA's cards and driver, from the registry and the configuration manager."""

import sys

assert sys.platform == "win32"

import ctypes
import re
from dataclasses import dataclass

import psutil

from gpufleet_agent.hardware import nvml_library
from gpufleet_agent.hardware.power_state import Power
from gpufleet_agent.system import files
from gpufleet_agent.system.windows import registry
from gpufleet_proto.facts_pb2 import Driver, Gpu

NVML_NAME = "nvml.dll"

_DEVICES = r"HKLM\SYSTEM\CurrentControlSet\Enum"
_DRIVERS = r"HKLM\SYSTEM\CurrentControlSet\Control\Class"
_DISPLAY_CLASS = "{4d36e968-e325-11ce-bfc1-08002be10318}"
_NVIDIA_DEVICE = re.compile(r"VEN_10DE&DEV_([0-9A-F]{4})", re.IGNORECASE)
_NO_SUCH_DEVICE = 0x0D
_STARTED = 0x08
_POWER_DATA, _D3 = 0x1F, 4

_manager = ctypes.WinDLL("cfgmgr32")


@dataclass
class _Card:
    gpu: Gpu
    # The values of its driver's key.
    driver: dict[str, str]
    # The configuration manager's handle, where it gave one.
    node: ctypes.c_uint32 | None = None


def pci_cards(root: str) -> list[Gpu]:
    return [card.gpu for card in _cards()]


def name_of(root: str, card: Gpu) -> str | None:
    return card.name or None


def power_states(root: str, cards: list[Gpu]) -> dict[str, Power]:
    addresses = {card.pci_address for card in cards}
    awake = Power.MAY_SLEEP if psutil.sensors_battery() else Power.ALWAYS_ON
    return {
        card.gpu.pci_address: Power.ASLEEP if _is_powered_down(card) else awake
        for card in _cards()
        if card.gpu.pci_address and card.gpu.pci_address in addresses
    }


def loaded_module(root: str) -> Driver:
    for card in _cards():
        if card.gpu.bound_to and (version := nvidia_version(card.driver.get("DRIVERVERSION", ""))):
            return Driver(module_probe=files.read(), module_version=version)
    return Driver(module_probe=files.absent())


def nvidia_version(windows_version: str) -> str | None:
    """Return NVIDIA's version, which is the last five digits: 31.0.15.7652 is 576.52."""
    match = re.fullmatch(r"\d+\.\d+\.\d*(\d)\.(\d{1,4})", windows_version.strip())
    if not match:
        return None
    digits = match[1] + match[2].zfill(4)
    return f"{digits[:3]}.{digits[3:]}"


def driver_libraries(nvml_file: str | None) -> Driver:
    """Probe for nvcuda.dll, and fingerprint the files that a driver upgrade replaces."""
    for path in nvml_library.candidates():
        files.record_fingerprint(path)
    if files.exists(rf"{nvml_library.system_folder()}\nvcuda.dll"):
        return Driver(libcuda_probe=files.read())
    return Driver(libcuda_probe=files.absent())


def _cards() -> list[_Card]:
    models = list(filter(_NVIDIA_DEVICE.match, registry.subkeys(rf"{_DEVICES}\PCI")))
    if not models:
        return _cards_of_drivers()
    instances = [
        rf"PCI\{model}\{instance}"
        for model in models
        for instance in registry.subkeys(rf"{_DEVICES}\PCI\{model}")
    ]
    return sorted(filter(None, map(_card, instances)), key=lambda card: card.gpu.pci_address)


def _card(instance: str) -> _Card | None:
    device = registry.values(rf"{_DEVICES}\{instance}")
    # A laptop's card has no class until it has a driver, and a card's audio function is no GPU.
    ids = device.get("HARDWAREID", "") + device.get("COMPATIBLEIDS", "")
    if device.get("CLASSGUID", "").lower() != _DISPLAY_CLASS and "CC_03" not in ids.upper():
        return None
    node = ctypes.c_uint32()
    failure = _manager.CM_Locate_DevNodeW(ctypes.byref(node), instance, 0)
    if failure == _NO_SUCH_DEVICE:
        return None  # The registry keeps every card that the machine has ever had.
    driver = registry.values(rf"{_DRIVERS}\{device['DRIVER']}") if "DRIVER" in device else {}
    card = _Card(_gpu(instance, driver), driver, None if failure else node)
    if location := re.search(r"(\d+)\D+(\d+)\D+(\d+)\)?$", device.get("LOCATIONINFORMATION", "")):
        card.gpu.pci_address = "0000:{:02x}:{:02x}.{:x}".format(*map(int, location.groups()))
    if not _has_started(card):
        card.gpu.bound_to = ""
    return card


def _cards_of_drivers() -> list[_Card]:
    """List the cards by their drivers' keys, for when the devices cannot be listed."""
    display = rf"{_DRIVERS}\{_DISPLAY_CLASS}"
    drivers = [registry.values(rf"{display}\{n}") for n in registry.subkeys(display) if n.isdigit()]
    return [
        _Card(_gpu(driver["MATCHINGDEVICEID"], driver), driver)
        for driver in drivers
        if _NVIDIA_DEVICE.search(driver.get("MATCHINGDEVICEID", ""))
    ]


def _gpu(device_id: str, driver: dict[str, str]) -> Gpu:
    chip = _NVIDIA_DEVICE.search(device_id)
    assert chip
    # Microsoft's basic driver matches a class of device, not a maker's.
    is_nvidias = "ven_10de" in driver.get("MATCHINGDEVICEID", "").lower()
    return Gpu(
        probe=files.read(),
        name=driver.get("DRIVERDESC") if is_nvidias else None,
        pci_device_id=int(chip[1], 16),
        bound_to="nvidia" if is_nvidias else "",
    )


def _has_started(card: _Card) -> bool:
    """Return False if the card is disabled, or Windows has stopped it for a fault."""
    status, problem = ctypes.c_uint32(), ctypes.c_uint32()
    query = _manager.CM_Get_DevNode_Status
    if card.node is None or query(ctypes.byref(status), ctypes.byref(problem), card.node, 0):
        return True
    return bool(status.value & _STARTED)


def _is_powered_down(card: _Card) -> bool:
    if card.node is None:
        return False
    data = (ctypes.c_uint32 * 14)()
    size = ctypes.c_uint32(ctypes.sizeof(data))
    query = _manager.CM_Get_DevNode_Registry_PropertyW
    return not query(card.node, _POWER_DATA, None, data, ctypes.byref(size), 0) and data[1] == _D3
