"""Converts NVML's values for a GPU to a reading. Unsupported values stay absent."""

import re
from collections import Counter
from contextlib import suppress
from typing import Any

import psutil

from gpufleet_agent.system import accounts
from gpufleet_proto.facts_pb2 import GpuReading, SlurmJob

# Per GPU. It keeps heartbeats small and limits the server's series.
MAX_USERS = 8
OTHER_USERS = "(others)"

_WDDM = 0
# Parts of a Linux desktop that keep a CUDA context for as long as they run, mostly to encode video.
_DESKTOP_PROGRAMS = re.compile(
    r"gnome-remote-de.*|gnome-shell|kwin_(?:wayland|x11)|krdpserver|Xorg|Xwayland"
    r"|xdg-desktop-por.*|snapd-desktop-i.*|nxnode\.bin|sunshine|rustdesk|dcvagent"
)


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
        slurm_jobs=_slurm_jobs(computing or {}),
        compute_processes=_count_computing(raw),
    )


def _count_computing(raw: dict[str, Any]) -> int | None:
    if raw["computing"] is None:
        return None
    # WDDM lists every window on the desktop as computing too.
    if raw["driver_model"] == _WDDM:
        return len(raw["computing"].keys() - (raw["drawing"] or ()))
    # Elsewhere a job may draw too, as simulators do, so desktop processes are matched by name.
    return sum(not _is_desktop(pid) for pid in raw["computing"])


def _is_desktop(pid: int) -> bool:
    try:
        return bool(_DESKTOP_PROGRAMS.fullmatch(psutil.Process(pid).name()))
    except (psutil.Error, OSError):
        return False


def _by_user(processes: dict[int, int | None]) -> dict[str, int]:
    sizes: Counter[str] = Counter()
    for pid, size in processes.items():
        if size is not None:
            sizes[_user_of(pid)] += size
    named = [(user, size) for user, size in sizes.most_common() if user != OTHER_USERS]
    by_user = dict(named[:MAX_USERS])
    if rest := sizes.total() - sum(by_user.values()):
        by_user[OTHER_USERS] = rest
    return by_user


def _slurm_jobs(processes: dict[int, int | None]) -> list[SlurmJob]:
    sizes: Counter[tuple[int, str]] = Counter()
    for pid, size in processes.items():
        with suppress(psutil.Error, OSError):
            job = psutil.Process(pid).environ().get("SLURM_JOB_ID", "")
            if re.fullmatch("[0-9]{1,18}", job):
                sizes[int(job), _user_of(pid)] += size or 0
    return [
        SlurmJob(id=job, user=user, memory_bytes=size or None)
        for (job, user), size in sizes.most_common(MAX_USERS)
    ]


def _user_of(pid: int) -> str:
    try:
        return accounts.account_of(accounts.uid_of(psutil.Process(pid))).name
    except (psutil.Error, OSError):
        return OTHER_USERS  # It has ended, or is hidden from this agent.
