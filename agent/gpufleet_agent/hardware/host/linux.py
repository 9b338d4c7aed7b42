"""Host facts on Linux."""

import contextlib
import os
import platform
import re
from typing import Any

import psutil

from gpufleet_agent.system import files
from gpufleet_proto.facts_pb2 import Host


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
