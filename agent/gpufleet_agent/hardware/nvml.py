"""NVML's answers as facts."""

import marshal
import os
import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

from gpufleet_agent import files
from gpufleet_agent.children import Child, ChildError, ChildHungError
from gpufleet_agent.hardware.readings import reading_of
from gpufleet_agent.system import cards
from gpufleet_proto.facts_pb2 import Driver, Gpu, GpuReading

DEADLINE_SECONDS = 10.0

_GPU_IS_LOST = 15
_DRIVER_MODELS = {0: "wddm", 1: "tcc", 2: "mcdm"}
_ERRORS = {
    4: (Driver.NO_PERMISSION, "NVML may not open the driver"),
    9: (Driver.DRIVER_NOT_LOADED, "NVML finds no kernel module running"),
    12: (Driver.LIBRARY_NOT_FOUND, f"{cards.NVML_NAME} cannot be loaded"),
    18: (Driver.VERSION_MISMATCH, "NVML reports a driver/library version mismatch"),
}


@dataclass
class NvmlAnswer:
    driver: Driver
    library_file: str | None = None
    gpus: list[Gpu] = field(default_factory=list)
    readings: list[GpuReading] = field(default_factory=list)


def ask_nvml(seconds: float = DEADLINE_SECONDS, only: Sequence[str] = ()) -> NvmlAnswer:
    """Given PCI addresses in `only`, it leaves the other cards alone."""
    try:
        with closing(Child("gpufleet_agent.hardware.nvml_child", os.environ)) as child:
            raw = marshal.loads(child.ask(" ".join(only).encode(), "nvml", seconds))
    except (ChildError, OSError) as error:
        state = Driver.HUNG if isinstance(error, ChildHungError) else Driver.FAILED
        return NvmlAnswer(Driver(nvml=state, probe=files.unreadable(f"NVML: {error}")))
    reachable = [gpu for gpu in raw.get("gpus", []) if gpu.get("uuid")]
    return NvmlAnswer(
        _driver(raw),
        raw["library"],
        [_gpu(gpu) for gpu in raw.get("gpus", [])],
        [reading_of(gpu) for gpu in reachable],
    )


def _driver(raw: dict[str, Any]) -> Driver:
    library = raw["library"] or ""
    driver = Driver(
        nvml=Driver.ANSWERED,
        probe=files.read(),
        library_version=raw.get("driver") or version_in_name(library),
        library_folder=os.path.dirname(library) or None,
    )
    if cuda := raw.get("cuda"):
        driver.max_cuda_version = f"{cuda // 1000}.{cuda % 1000 // 10}"
    if "error" in raw:
        unlisted = (Driver.FAILED, f"NVML failed with error {raw['error']}")
        driver.nvml, detail = _ERRORS.get(raw["error"], unlisted)
        if driver.nvml in (Driver.FAILED, Driver.NO_PERMISSION):
            driver.probe.CopyFrom(files.unreadable(detail))
        elif driver.nvml == Driver.LIBRARY_NOT_FOUND:
            driver.probe.CopyFrom(files.absent(detail))
        else:
            driver.probe.detail = detail
    return driver


def version_in_name(driver_library: str) -> str | None:
    match = re.search(r"\.so\.(\d{3,4}\.[\d.]+)$", driver_library)
    return match[1] if match else None


def _gpu(raw: dict[str, Any]) -> Gpu:
    if "error" in raw:
        lost = raw["error"] == _GPU_IS_LOST
        why = "it has fallen off the bus" if lost else f"NVML failed with error {raw['error']}"
        return Gpu(probe=files.unreadable(why), lost=lost)
    capability = raw["capability"]
    # NVML pads the PCI domain to eight digits, and the kernel to four.
    address = re.sub(r"^0{4}(?=[0-9a-f]{4}:)", "", (raw["bus_id"] or "").lower())
    return Gpu(
        probe=files.read(),
        listed_by_nvml=True,
        name=raw["name"],
        uuid=raw["uuid"],
        compute_capability=f"{capability[0]}.{capability[1]}" if capability else None,
        memory_bytes=raw["memory"],
        pci_address=address or None,
        pci_device_id=raw["device_id"] or None,
        driver_model=_DRIVER_MODELS.get(raw["driver_model"]),
    )
