"""NVIDIA's cards and kernel module, from /sys and /proc."""

import os
import re

from gpufleet_agent.hardware.power_state import Power
from gpufleet_agent.system import files
from gpufleet_proto.facts_pb2 import Driver, Gpu

NVML_NAME = "libnvidia-ml.so.1"

_NVIDIA = "0x10de"
# The PCI class. Laptop GPUs are often "3D controller", 0x0302, rather than VGA.
_DISPLAY = "0x03"


def pci_cards(root: str) -> list[Gpu]:
    """List NVIDIA's cards without waking them. Raises OSError if the bus cannot be listed."""
    bus = f"{root}/sys/bus/pci/devices"
    cards = []
    for address in files.names_in(bus):
        device = f"{bus}/{address}"
        if _value(device, "vendor") != _NVIDIA or not _value(device, "class").startswith(_DISPLAY):
            continue
        driver = f"{device}/driver"
        cards.append(
            Gpu(
                probe=files.read(),
                pci_address=address,
                pci_device_id=int(_value(device, "device") or "0", 16),
                bound_to=os.path.basename(os.readlink(driver)) if os.path.islink(driver) else "",
            )
        )
    return cards


def name_of(root: str, card: Gpu) -> str | None:
    """Return the card's model name. This may wake the card."""
    information = _value(f"{root}/proc/driver/nvidia/gpus/{card.pci_address}", "information")
    model = re.search(r"^Model:\s*(?!Unknown)(\S.*)", information, re.MULTILINE)
    return model[1].strip() if model else None


def power_states(root: str, cards: list[Gpu]) -> dict[str, Power]:
    return {card.pci_address: _power(root, card.pci_address) for card in cards}


def _power(root: str, address: str) -> Power:
    power = f"{root}/sys/bus/pci/devices/{address}/power"
    if _value(power, "runtime_status") in ("suspended", "suspending"):
        return Power.ASLEEP
    started = _is_started(root, address)
    if started is False:
        return Power.STOPPED
    if _may_sleep(root, address, power):
        return Power.MAY_SLEEP
    return Power.ALWAYS_ON if started else Power.UNKNOWN


def _is_started(root: str, address: str) -> bool | None:
    """Return whether the driver has started a card, or None if that cannot be seen.

    The driver takes a card's interrupts when it starts it, and frees them when it shuts it down
    (nv_start_device and nv_shutdown_adapter in its nv.c). In persistence mode it keeps them.
    """
    device = f"{root}/sys/bus/pci/devices/{address}"
    if os.path.isdir(f"{device}/msi_irqs"):
        return True
    line = _value(device, "irq")
    if not line.isdigit() or not os.path.isdir(f"{root}/proc/irq"):
        return None
    # Without MSI it uses this line, which other cards may share.
    return None if os.path.isdir(f"{root}/proc/irq/{line}/nvidia") else False


def _may_sleep(root: str, address: str, power: str) -> bool:
    if _value(power, "control") != "auto":
        return False
    # Some distributions allow every card to sleep, but on a desktop the driver never lets it.
    driver_power = _value(f"{root}/proc/driver/nvidia/gpus/{address}", "power")
    if status := re.search(r"Runtime D3 status:\s*(Enabled|Disabled|Not supported)", driver_power):
        return status[1] == "Enabled"
    return _value(power, "runtime_suspended_time") != "0"


def _value(device: str, name: str) -> str:
    return files.read_text_or_empty(f"{device}/{name}").strip()


def loaded_module(root: str) -> Driver:
    banner = files.read_text_or_empty(f"{root}/proc/driver/nvidia/version").partition("\n")[0]
    if version := re.search(r"\s(\d{3,4}\.\d+(?:\.\d+)?)\s", banner + " "):
        return Driver(
            module_probe=files.read(),
            module_version=version[1],
            module_is_open="Open Kernel Module" in banner,
        )
    if bare := _value(f"{root}/sys/module/nvidia", "version"):
        return Driver(module_probe=files.read(), module_version=bare)
    return Driver(module_probe=files.absent())


def driver_libraries(nvml_file: str | None) -> Driver:
    """Probe for libcuda, and fingerprint the files that a driver upgrade replaces."""
    if not nvml_file:
        return Driver()
    folder = os.path.dirname(nvml_file)
    files.record_fingerprint(nvml_file)
    files.record_fingerprint(f"{folder}/{NVML_NAME}")
    has_libcuda = files.exists(f"{folder}/libcuda.so.1")
    return Driver(libcuda_probe=files.read() if has_libcuda else files.absent())
