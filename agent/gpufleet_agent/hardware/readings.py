"""A GPU's readings, from what NVML said of it. What the card refused stays absent."""

from collections import Counter
from typing import Any

import psutil

from gpufleet_agent.system import accounts
from gpufleet_proto.facts_pb2 import GpuReading

# On each GPU. It keeps a heartbeat small, and the server's series few.
MAX_USERS = 8
OTHER_USERS = "(others)"

_WDDM = 0


def reading_of(raw: dict[str, Any]) -> GpuReading:
    def scaled(name: str, unit: int) -> float | None:
        return None if raw[name] is None else raw[name] / unit

    computing, drawing = raw["computing"], raw["drawing"] or {}
    return GpuReading(
        uuid=raw["uuid"],
        utilisation_ratio=scaled("percent", 100),
        memory_used_bytes=raw["memory_used"],
        temperature_celsius=raw["celsius"],
        power_watts=scaled("milliwatts", 1000),
        power_limit_watts=scaled("limit_milliwatts", 1000),
        fan_ratio=scaled("fan_percent", 100),
        graphics_clock_mhz=raw["graphics_mhz"],
        memory_clock_mhz=raw["memory_mhz"],
        throttle_reasons=raw["throttle_reasons"],
        pcie_generation=raw["pcie_generation"],
        pcie_width=raw["pcie_width"],
        pcie_max_generation=raw["pcie_max_generation"],
        pcie_max_width=raw["pcie_max_width"],
        uncorrected_ecc_errors=raw["uncorrected_ecc_errors"],
        corrected_ecc_errors=raw["corrected_ecc_errors"],
        # A process that does both is in both lists, with the same memory.
        memory_bytes_by_user=_by_user(drawing | (computing or {})),
        compute_processes=_count_computing(raw),
    )


def _count_computing(raw: dict[str, Any]) -> int | None:
    if raw["computing"] is None:
        return None
    # WDDM lists every window on the desktop as computing too.
    desktop = raw["drawing"] if raw["driver_model"] == _WDDM else None
    return len(raw["computing"].keys() - (desktop or ()))


def _by_user(processes: dict[int, int | None]) -> dict[str, int]:
    sizes: Counter[str] = Counter()
    for pid, size in processes.items():
        if size is not None:
            sizes[_user_of(pid)] += size
    named = [one for one in sizes.most_common() if one[0] != OTHER_USERS]
    by_user = dict(named[:MAX_USERS])
    if rest := sizes.total() - sum(by_user.values()):
        by_user[OTHER_USERS] = rest
    return by_user


def _user_of(pid: int) -> str:
    try:
        return accounts.account_of(accounts.uid_of(psutil.Process(pid))).name
    except (psutil.Error, OSError):
        return OTHER_USERS  # It has ended, or is hidden from this agent.
