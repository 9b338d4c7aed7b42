"""Host facts on Linux."""

import contextlib
import os
import platform
import re
from typing import Any

import psutil

from gpufleet_agent.hardware.host import smbios
from gpufleet_agent.hardware.host.machine import machine_of
from gpufleet_agent.system import files
from gpufleet_proto.facts_pb2 import Host, Machine

_SECURE_BOOT = "SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"
_MAX_TABLE_BYTES = 1 << 20


def system_and_cpu(root: str) -> Host:
    host = Host(
        os="wsl" if _is_wsl(root) else "linux",
        kernel=platform.release(),
        architecture=platform.machine(),
    )
    with contextlib.suppress(OSError):
        host.os_version = platform.freedesktop_os_release()["PRETTY_NAME"]
    cpu = files.read_text_or_empty(f"{root}/proc/cpuinfo", limit=8 << 20)
    if model := re.search(r"^model name\s*: (.*)", cpu, re.MULTILINE):
        host.cpu_model = model[1]
    flags = re.search(r"^(?:flags|Features)\s*: (.*)", cpu, re.MULTILINE)
    host.cpu_flags.extend(sorted(flags[1].split()) if flags else [])
    host.cpu_flags_probe.CopyFrom(files.read() if flags else files.unreadable("/proc/cpuinfo"))
    return host


def _is_wsl(root: str) -> bool:
    """Detect WSL by the kernel's name or, since a custom kernel may have any, by /dev/dxg."""
    kernel = _value(f"{root}/proc/sys/kernel/osrelease") or platform.release()
    return "microsoft" in kernel.lower() or files.exists(f"{root}/dev/dxg")


def machine(root: str) -> Machine:
    """Describe the computer. Only root may read its serials and its table of memory modules."""
    strings: dict[str, str | None] = {}
    for name in smbios.STRINGS:
        try:
            content = files.read_start(f"{root}/sys/class/dmi/id/{name}", 4096)
            strings[name] = content.decode(errors="replace")
        except FileNotFoundError:
            continue
        except OSError:
            strings[name] = None
    found = machine_of(strings)
    with contextlib.suppress(OSError):
        table = files.read_start(f"{root}/sys/firmware/dmi/tables/DMI", _MAX_TABLE_BYTES)
        found.memory_modules.extend(smbios.memory_modules_in(table))
    if (is_on := _secure_boot(f"{root}/sys/firmware")) is not None:
        found.secure_boot = is_on
    return found


def _secure_boot(firmware: str) -> bool | None:
    try:
        # Four bytes of attributes come first.
        value = files.read_start(f"{firmware}/efi/efivars/{_SECURE_BOOT}", 5)[4:]
        return value == b"\1" if value else None
    except FileNotFoundError:
        # A container hides the whole folder, and the variables may not be mounted.
        is_legacy_boot = files.exists(f"{firmware}/dmi") and not files.exists(f"{firmware}/efi")
        return False if is_legacy_boot or files.paths_in(f"{firmware}/efi/efivars") else None
    except OSError:
        return None


def local_partitions() -> list[Any]:
    return psutil.disk_partitions(all=False)


def boot_id(root: str) -> str:
    return _value(f"{root}/proc/sys/kernel/random/boot_id")


def board_uuid(root: str) -> str:
    """Return the main board's UUID. Only root may read it, and many Arm boards have none."""
    return _value(f"{root}/sys/class/dmi/id/product_uuid")


def built_in_network_addresses(root: str) -> list[str]:
    # WSL's card gets a new address at each start.
    interfaces = [] if _is_wsl(root) else files.paths_in(f"{root}/sys/class/net")
    return list(filter(None, map(_permanent_address, interfaces)))


def _permanent_address(interface: str) -> str:
    device = f"{interface}/device"
    in_a_dock = "/usb" in os.path.realpath(device) or _value(f"{device}/removable") == "removable"
    # Wireless cards are switched off, and make up addresses for privacy.
    if not files.exists(device) or in_a_dock or files.exists(f"{interface}/phy80211"):
        return ""
    if before_bonding := _value(f"{interface}/bonding_slave/perm_hwaddr"):
        return before_bonding
    is_burnt_in = _value(f"{interface}/addr_assign_type") in ("0", "")
    return _value(f"{interface}/address") if is_burnt_in else ""


def _value(path: str) -> str:
    return files.read_text_or_empty(path).strip()
