"""Host facts on Windows, read without WMI, which is slow and can hang."""

import sys

assert sys.platform == "win32"

import ctypes
import winreg
from typing import Any

import psutil

from gpufleet_agent.hardware.host import smbios
from gpufleet_agent.hardware.host.machine import machine_of
from gpufleet_agent.system import files
from gpufleet_agent.system.windows import registry
from gpufleet_proto.facts_pb2 import Host, Machine

_FIRST_BUILD_OF_WINDOWS_11 = 22000
_ARCHITECTURES = {"AMD64": "x86_64", "ARM64": "aarch64"}
# By Linux's names. Before Windows 10 2004, those from 36 on always read as absent.
_FEATURES = {6: "sse", 10: "sse2", 13: "pni", 36: "ssse3", 37: "sse4_1", 38: "sse4_2"}
_FEATURES |= {40: "avx2", 41: "avx512f"}
_SAVES_AVX_REGISTERS = 1 << 2
_SMBIOS = int.from_bytes(b"RSMB", "big")

_kernel = ctypes.WinDLL("kernel32")
_kernel.GetEnabledXStateFeatures.restype = ctypes.c_uint64


def system_and_cpu(root: str) -> Host:
    about = registry.values(r"HKLM\SOFTWARE\Microsoft\Windows NT\CurrentVersion")
    variables = registry.values(registry.MACHINE_VARIABLES)
    cpu = registry.values(r"HKLM\HARDWARE\DESCRIPTION\System\CentralProcessor\0")
    major, minor, build = sys.getwindowsversion()[:3]
    product = about.get("PRODUCTNAME", "Windows")
    if build >= _FIRST_BUILD_OF_WINDOWS_11:
        product = product.replace("Windows 10", "Windows 11")  # The registry still says 10.
    release = about.get("DISPLAYVERSION") or about.get("RELEASEID", "")
    architecture = variables.get("PROCESSOR_ARCHITECTURE", "")
    has_feature = _kernel.IsProcessorFeaturePresent
    flags = [name for number, name in _FEATURES.items() if has_feature(number)]
    if _kernel.GetEnabledXStateFeatures() & _SAVES_AVX_REGISTERS:
        flags.append("avx")
    return Host(
        os="windows",
        os_version=f"{product} {release}".strip(),
        kernel=f"{major}.{minor}.{build}",
        architecture=_ARCHITECTURES.get(architecture, architecture) or None,
        cpu_model=cpu.get("PROCESSORNAMESTRING", "").strip() or None,
        cpu_flags=sorted(flags),
        cpu_flags_probe=files.read(),
    )


def local_partitions() -> list[Any]:
    return [disk for disk in psutil.disk_partitions(all=False) if "fixed" in disk.opts.split(",")]


def boot_id(root: str) -> str:
    """Return the time of a key that each boot creates. The boot time moves with the clock."""
    with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, r"HARDWARE\DESCRIPTION") as key:
        return f"{winreg.QueryInfoKey(key)[2]:x}"


def machine(root: str) -> Machine:
    table, _ = _smbios_table()
    found = machine_of(smbios.strings_in(table))
    found.memory_modules.extend(smbios.memory_modules_in(table))
    state = registry.values(r"HKLM\SYSTEM\CurrentControlSet\Control\SecureBoot\State")
    if enabled := state.get("UEFISECUREBOOTENABLED"):
        found.secure_boot = enabled == "1"
    return found


def board_uuid(root: str) -> str:
    return smbios.uuid_in(*_smbios_table())


def _smbios_table() -> tuple[bytes, tuple[int, int]]:
    """Return the table and its version, or an empty one."""
    size = _kernel.GetSystemFirmwareTable(_SMBIOS, 0, None, 0)
    buffer = ctypes.create_string_buffer(size)
    if size <= 8 or not _kernel.GetSystemFirmwareTable(_SMBIOS, 0, buffer, size):
        return b"", (0, 0)
    return buffer.raw[8:], (buffer.raw[1], buffer.raw[2])


def built_in_network_addresses(root: str) -> list[str]:
    """Return none: on Windows everyone may read the board's UUID instead."""
    return []
