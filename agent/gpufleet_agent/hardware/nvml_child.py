"""The only code that loads NVML. It runs in a child, because a call can hang, a loaded library
outlives its upgrade, and an open device keeps the kernel module from being unloaded.

It starts at every heartbeat, and most of its cost is imports, so it makes as few as it can.
"""

from __future__ import annotations

import ctypes
import gc
import marshal
import struct
import sys

from gpufleet_agent import frames
from gpufleet_agent.system import nvml_library

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_LIBRARY_NOT_FOUND = 12
_NO_ATTACH = 2
_MAX_PROCESSES = 4096
_NOT_AVAILABLE = (1 << 64) - 1
# pynvml calls only the newest of these, which old drivers lack, and whose record had another
# size in some releases of branch 535.
_PROCESS_RECORDS = {"_v2": "I4xQ8x", "_v3": "I4xQ8x", "": "I4xQ"}


def main() -> None:
    # It answers once, and importing pynvml would set off several collections.
    gc.disable()
    frames.serve(lambda request: marshal.dumps(_probe(request.decode().split())))


def _probe(only: list[str]) -> dict[str, Any]:
    library = nvml_library.load()
    if not library:
        return {"error": _LIBRARY_NOT_FOUND, "library": None}
    nvml = _Nvml(library)
    try:
        answer = nvml.answer(only)
    except nvml.binding.NVMLError as error:
        answer = {"error": error.value}
    return {"library": nvml_library.file_of(library), **answer}


def _spare_import(name: str, **needed: object) -> None:
    """The real module is imported only if another name is asked of it."""

    def from_real_module(attribute: str) -> Any:
        if attribute.startswith("__"):
            raise AttributeError(attribute)
        if sys.modules.get(name) is spare:
            del sys.modules[name]
        return getattr(__import__(name, fromlist="_"), attribute)

    spare = type(sys)(name)
    vars(spare).update(needed, __getattr__=from_real_module)
    sys.modules.setdefault(name, spare)


def _capitalised_words(text: str, separator: str | None = None) -> str:
    return (separator or " ").join(map(str.capitalize, text.split(separator)))


class _Nvml:
    def __init__(self, library: ctypes.CDLL) -> None:
        # pynvml takes one name from each, and they would bring in re, subprocess and tempfile.
        _spare_import("ctypes.util", find_library=None)
        _spare_import("string", capwords=_capitalised_words)
        import pynvml

        self.binding = pynvml
        self._library = pynvml.nvmlLib = library

    def answer(self, only: list[str]) -> dict[str, Any]:
        nvml = self.binding
        if only:
            nvml.nvmlInitWithFlags(_NO_ATTACH)
            gpus = [self._gpu(nvml.nvmlDeviceGetHandleByPciBusId, one.encode()) for one in only]
        else:
            nvml.nvmlInit()
            indices = range(nvml.nvmlDeviceGetCount())
            gpus = [self._gpu(nvml.nvmlDeviceGetHandleByIndex, index) for index in indices]
        answer = {
            "driver": self._field("SystemGetDriverVersion"),
            "cuda": self._field("SystemGetCudaDriverVersion_v2")
            or self._field("SystemGetCudaDriverVersion"),
            "gpus": gpus,
        }
        self._field("Shutdown")
        return answer

    def _gpu(self, open_device: Callable[[Any], Any], which: int | bytes) -> dict[str, Any]:
        nvml = self.binding
        try:
            device = open_device(which)
        except nvml.NVMLError as error:
            return {"error": error.value}

        def get(name: str, *arguments: int) -> Any:
            return self._field(f"DeviceGet{name}", device, *arguments)

        def ecc_errors(kind: int) -> Any:
            return get("TotalEccErrors", kind, nvml.NVML_VOLATILE_ECC)

        pci, memory, utilisation = get("PciInfo"), get("MemoryInfo"), get("UtilizationRates")
        # The older name is the one that every driver has, and the newer the one that will stay.
        reasons = get("CurrentClocksThrottleReasons")
        return {
            "name": get("Name"),
            "uuid": get("UUID"),
            "capability": get("CudaComputeCapability"),
            "bus_id": pci and self._text(lambda: pci.busId),
            "device_id": pci and pci.pciDeviceId >> 16,
            "driver_model": self._driver_model(device),
            "memory": memory and memory.total,
            "memory_used": memory and memory.used,
            "percent": utilisation and utilisation.gpu,
            "celsius": get("Temperature", nvml.NVML_TEMPERATURE_GPU),
            "milliwatts": get("PowerUsage"),
            "limit_milliwatts": get("EnforcedPowerLimit"),
            "fan_percent": get("FanSpeed"),
            "graphics_mhz": get("ClockInfo", nvml.NVML_CLOCK_GRAPHICS),
            "memory_mhz": get("ClockInfo", nvml.NVML_CLOCK_MEM),
            "throttle_reasons": get("CurrentClocksEventReasons") if reasons is None else reasons,
            "pcie_generation": get("CurrPcieLinkGeneration"),
            "pcie_width": get("CurrPcieLinkWidth"),
            "pcie_max_generation": get("MaxPcieLinkGeneration"),
            "pcie_max_width": get("MaxPcieLinkWidth"),
            "uncorrected_ecc_errors": ecc_errors(nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED),
            "corrected_ecc_errors": ecc_errors(nvml.NVML_MEMORY_ERROR_TYPE_CORRECTED),
            "computing": self._processes("Compute", device),
            "drawing": self._processes("Graphics", device),
        }

    def _driver_model(self, device: Any) -> int | None:
        """pynvml calls only the second version, which all but the latest drivers lack."""
        now, pending = ctypes.c_uint(), ctypes.c_uint()
        for version in ("_v2", ""):
            call = getattr(self._library, f"nvmlDeviceGetDriverModel{version}", None)
            if call and not call(device, ctypes.byref(now), ctypes.byref(pending)):
                return now.value
        return None

    def _processes(self, kind: str, device: Any) -> dict[int, int | None] | None:
        """The bytes that each process id holds."""
        for version, layout in _PROCESS_RECORDS.items():
            call = getattr(self._library, f"nvmlDeviceGet{kind}RunningProcesses{version}", None)
            count = ctypes.c_uint(_MAX_PROCESSES)
            # With room for records of a size that no driver has yet.
            records = ctypes.create_string_buffer(64 * _MAX_PROCESSES)
            if call and not call(device, ctypes.byref(count), records):
                filled = memoryview(records)[: count.value * struct.calcsize(layout)]
                return {
                    pid: None if size == _NOT_AVAILABLE else size
                    for pid, size in struct.iter_unpack(layout, filled)
                }
        return None

    def _field(self, name: str, *arguments: Any) -> Any:
        """Cards and old drivers refuse single fields, which is no fault."""
        call = getattr(self.binding, f"nvml{name}", None)
        try:
            return call and self._text(lambda: call(*arguments))
        except self.binding.NVMLError:
            return None

    @staticmethod
    def _text(get: Callable[[], Any]) -> Any:
        try:
            value = get()
        except UnicodeDecodeError:
            return None
        return value.decode("utf-8", "replace") if isinstance(value, bytes) else value
