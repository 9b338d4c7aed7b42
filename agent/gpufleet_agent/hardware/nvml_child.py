"""The child process that loads NVML. No other code does.

A call can hang, a loaded library outlives its upgrade, and an open device keeps the kernel module
from being unloaded. The child starts at every heartbeat, so it does not import protobuf. The parent
asks for one step at a time, so that each card has its own deadline.
"""

import ctypes
import marshal
import re
import struct
from collections.abc import Callable, Iterable
from typing import Any

import pynvml

from gpufleet_agent.hardware import nvml_library
from gpufleet_agent.system import child_protocol

_NOT_SUPPORTED, _NOT_FOUND, _LIBRARY_NOT_FOUND = 3, 6, 12
_GPU_IS_LOST, _RESET_REQUIRED, _UNKNOWN = 15, 16, 999
_RECOVERY_ACTION_FIELD = 230
_NO_ATTACH = 2
_MAX_PROCESSES = 4096
_NOT_AVAILABLE = (1 << 64) - 1
# pynvml calls only the newest of these, which old drivers lack, and whose record had another
# size in some releases of branch 535.
_PROCESS_RECORDS = {"_v2": "I4xQ8x", "_v3": "I4xQ8x", "": "I4xQ"}


def main() -> None:
    nvml = _Nvml()

    def answer(request: bytes) -> bytes:
        if re.fullmatch(rb"[0-9a-f:. ]*", request):
            return marshal.dumps(nvml.all_steps(request.decode().split()))
        step, *arguments = marshal.loads(request)
        return marshal.dumps(getattr(nvml, step)(*arguments))

    child_protocol.serve(answer)


class _Nvml:
    def __init__(self) -> None:
        self._library: ctypes.CDLL | None = None
        # By call, the errors of the card that is being read.
        self._errors: dict[str, int] = {}

    def all_steps(self, addresses: list[str]) -> dict[str, Any]:
        """Answer an older daemon, still running after an upgrade. It sends only PCI addresses."""
        raw = self.load()
        if "error" not in raw:
            raw |= self.init(not addresses)
        if "error" not in raw:
            cards: Iterable[int | str] = addresses or range(raw["count"])
            raw["gpus"] = [self.gpu(which) for which in cards]
            self.shutdown()
        return raw

    def load(self) -> dict[str, Any]:
        self._library = pynvml.nvmlLib = nvml_library.load()
        if not self._library:
            return {"error": _LIBRARY_NOT_FOUND, "library": None}
        return {"library": nvml_library.file_of(self._library)}

    def init(self, every_card: bool) -> dict[str, Any]:
        try:
            pynvml.nvmlInitWithFlags(0 if every_card else _NO_ATTACH)
            count = pynvml.nvmlDeviceGetCount() if every_card else 0
        except pynvml.NVMLError as error:
            return {"error": error.value}
        return {
            "driver": self._field("SystemGetDriverVersion"),
            "cuda": self._field("SystemGetCudaDriverVersion_v2")
            or self._field("SystemGetCudaDriverVersion"),
            "count": count,
        }

    def shutdown(self) -> None:
        self._field("Shutdown")

    def gpu(self, which: int | str) -> dict[str, Any]:
        """Read one card, given its index or its PCI address."""
        try:
            if isinstance(which, int):
                device = pynvml.nvmlDeviceGetHandleByIndex(which)
            else:
                device = pynvml.nvmlDeviceGetHandleByPciBusId(which.encode())
        except pynvml.NVMLError as error:
            return {"error": error.value}
        self._errors.clear()
        fields = self._fields(device)
        fault = self._fault(fields)
        if fault and not (fields["uuid"] or fields["bus_id"]):
            return {"error": fault}
        no_memory_figure = self._errors.get("DeviceGetMemoryInfo") == _NOT_SUPPORTED
        return {**fields, "fault": fault, "no_memory_figure": no_memory_figure}

    def _fault(self, fields: dict[str, Any]) -> int | None:
        """Return the error that shows the card to have failed, if any does."""
        for error in (_GPU_IS_LOST, _RESET_REQUIRED):
            if error in self._errors.values():
                return error
        # A sound card may return this for one field, such as a fan that it does not have.
        sensors = ("Temperature", "PowerUsage", "UtilizationRates")
        failed = [name for name in sensors if self._errors.get(f"DeviceGet{name}") == _UNKNOWN]
        return _UNKNOWN if len(failed) > 1 and fields["celsius"] is None else None

    def _fields(self, device: Any) -> dict[str, Any]:
        def get(name: str, *arguments: int) -> Any:
            return self._field(f"DeviceGet{name}", device, *arguments)

        def ecc_errors(counter: int) -> dict[str, int | None]:
            kinds = {
                "uncorrected_ecc_errors": pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED,
                "corrected_ecc_errors": pynvml.NVML_MEMORY_ERROR_TYPE_CORRECTED,
            }
            return {name: get("TotalEccErrors", kind, counter) for name, kind in kinds.items()}

        pci, memory, utilisation = get("PciInfo"), get("MemoryInfo"), get("UtilizationRates")
        # The older name is the one that every driver has, and the newer the one that will stay.
        reasons = get("CurrentClocksThrottleReasons")
        mig, rows, persistent = get("MigMode"), get("RemappedRows"), get("PersistenceMode")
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
            "celsius": get("Temperature", pynvml.NVML_TEMPERATURE_GPU),
            "milliwatts": get("PowerUsage"),
            "limit_milliwatts": get("EnforcedPowerLimit"),
            "fan_percent": get("FanSpeed"),
            "graphics_mhz": get("ClockInfo", pynvml.NVML_CLOCK_GRAPHICS),
            "memory_mhz": get("ClockInfo", pynvml.NVML_CLOCK_MEM),
            "throttle_reasons": get("CurrentClocksEventReasons") if reasons is None else reasons,
            "pcie_generation": get("CurrPcieLinkGeneration"),
            "pcie_width": get("CurrPcieLinkWidth"),
            "pcie_max_generation": get("MaxPcieLinkGeneration"),
            "pcie_max_width": get("MaxPcieLinkWidth"),
            **ecc_errors(pynvml.NVML_VOLATILE_ECC),
            # Without persistence mode, the counts above are lost whenever the card falls idle.
            "lifetime_ecc_errors": ecc_errors(pynvml.NVML_AGGREGATE_ECC) if persistent == 0 else {},
            "persistent": persistent,
            "compute_mode": get("ComputeMode"),
            "mig": mig and bool(mig[0]),
            "mig_instances": self._mig_instances(device) if mig and mig[0] else None,
            "row_remap_failed": rows and bool(rows[3]),
            "remapped_rows": rows and rows[0] + rows[1],
            "retired_pages": self._retired_pages(device),
            "serial": get("Serial"),
            "has_no_serial": self._errors.get("DeviceGetSerial") == _NOT_SUPPORTED,
            "part_number": get("BoardPartNumber"),
            "vbios": get("VbiosVersion"),
            "recovery_action": self._recovery_action(device),
            "computing": self._processes("Compute", device),
            "drawing": self._processes("Graphics", device),
        }

    def _mig_instances(self, device: Any) -> int | None:
        slots, count = self._field("DeviceGetMaxMigDeviceCount", device), 0
        call = "DeviceGetMigDeviceHandleByIndex"
        for index in range(slots or 0):
            if self._field(call, device, index) is not None:
                count += 1
            elif self._errors.get(call) != _NOT_FOUND:
                return count or None
        return None if slots is None else count

    def _retired_pages(self, device: Any) -> int | None:
        causes = range(pynvml.NVML_PAGE_RETIREMENT_CAUSE_COUNT)
        pages = [self._field("DeviceGetRetiredPages", device, cause) for cause in causes]
        return None if None in pages else sum(map(len, pages))

    def _recovery_action(self, device: Any) -> int | None:
        values = self._field("DeviceGetFieldValues", device, [_RECOVERY_ACTION_FIELD])
        if values is None:
            return None
        if error := values[0].nvmlReturn:
            self._errors["recovery action"] = error
            return None
        return int(values[0].value.uiVal)

    def _driver_model(self, device: Any) -> int | None:
        """Call the library directly: pynvml calls only _v2, which older drivers lack."""
        now, pending = ctypes.c_uint(), ctypes.c_uint()
        for version in ("_v2", ""):
            call = getattr(self._library, f"nvmlDeviceGetDriverModel{version}", None)
            if call and not call(device, ctypes.byref(now), ctypes.byref(pending)):
                return now.value
        return None

    def _processes(self, kind: str, device: Any) -> dict[int, int | None] | None:
        """Return the bytes of GPU memory that each process holds, by process id."""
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
        """Return one call's answer, or None. Cards and old drivers refuse single fields."""
        call = getattr(pynvml, f"nvml{name}", None)
        try:
            return call and self._text(lambda: call(*arguments))
        except pynvml.NVMLError as error:
            self._errors[name] = error.value
            return None

    @staticmethod
    def _text(get: Callable[[], Any]) -> Any:
        try:
            value = get()
        except UnicodeDecodeError:
            return None
        return value.decode("utf-8", "replace") if isinstance(value, bytes) else value
