"""The kernel's reports on the GPU itself."""

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.logs.signature import Diagnosis, MatchedLog, Signature, not_stack
from gpufleet_compat.model.findings import Fix

_CHECK_HARDWARE = Fix(
    "Power the machine off and on. If it happens again, check the card's power, seating and "
    "cooling. Reinstalling CUDA will not help."
)
_LOST = Diagnosis("no-gpu", "The driver cannot reach the GPU.", _CHECK_HARDWARE)
_RESET = Fix(
    "End the programs on the GPU and reset it with nvidia-smi --gpu-reset, or reboot. If it "
    "recurs, try another driver release, and then another card."
)
_FALLEN_OFF_THE_BUS = 79
_WORST_FIRST = ["hardware", "driver-or-hardware", "unlisted", "program", "memory-notice"]


def _xid(log: MatchedLog) -> Diagnosis:
    """Diagnose the worst XID event, since one fault sets off several."""
    events = {
        xid: nvidia.xid_meaning(xid) or ("unlisted", "not in the catalogue")
        for xid in map(int, log.every("xid"))
    }
    if _FALLEN_OFF_THE_BUS in events:
        return _LOST
    for culprit in _WORST_FIRST:
        named = [f"Xid {xid} ({what})" for xid, (who, what) in events.items() if who == culprit]
        if named:
            return _blame(culprit, f"The driver reported {', '.join(named)}.")
    return not_stack("The driver cleaned up after a program that was stopped.")


def _blame(culprit: str, report: str) -> Diagnosis:
    if culprit == "hardware":
        return Diagnosis(
            "hardware-fault", f"{report} That is usually the hardware.", _CHECK_HARDWARE
        )
    if culprit == "driver-or-hardware":
        return Diagnosis("driver-stuck", f"{report} The GPU needs a reset.", _RESET)
    if culprit == "program":
        return not_stack(
            f"{report} That is usually the program's fault.",
            "Run the program under compute-sanitizer. Suspect the GPU if many programs do this.",
        )
    if culprit == "memory-notice":
        return not_stack(report, "Watch whether it recurs.")
    advice = "Reboot. If it recurs, try another driver release, and then another card."
    return Diagnosis("undetermined", report, Fix(advice), "unknown")


SIGNATURES = [
    Signature(
        _LOST,
        "fallen off the bus",
        "GPU is lost. Reboot the system",
        "Unable to determine the device handle for GPU",
        "NVML_ERROR_GPU_IS_LOST",
        "NVMLError_GpuIsLost",
        "RmInitAdapter failed",
        "PCI I/O region assigned to your NVIDIA device is invalid",
        explained_by=("driver-drops-gpu", "driver-mismatch"),
    ),
    Signature(
        Diagnosis("driver-stuck", "The GPU needs a reset.", _RESET),
        "The GPU likely needs to be reset",
        "GPU requires reset",
        "NVML_ERROR_RESET_REQUIRED",
        "NVMLError_ResetRequired",
        "recovery action changed from ... to ... (<GPU Reset Required|Node Reboot Required>",
        "recovery action changed from ... to ... (Drain and Reset",
        explained_by=("no-gpu", "hardware-fault"),
    ),
    Signature(_xid, "NVRM: Xid (...): {xid}", "caused by previous Xid {xid}"),
    Signature(
        Diagnosis(
            "hardware-fault", "The GPU's memory or one of its links is faulty.", _CHECK_HARDWARE
        ),
        "uncorrectable ECC error encountered",
        "CUDA_ERROR_ECC_UNCORRECTABLE",
        "uncorrectable NVLink error detected",
        fatal=True,
    ),
    Signature(
        Diagnosis(
            "driver-stuck",
            "The GPUs sit behind an NVSwitch, and Fabric Manager is not running.",
            Fix(
                "Install nvidia-fabricmanager in the driver's exact version, as it does not start "
                "with any other, and start it; that takes root.",
                ("systemctl status nvidia-fabricmanager",),
            ),
        ),
        "Error 802: system not yet initialized",
        "CUDA_ERROR_SYSTEM_NOT_READY",
        "cudaErrorSystemNotReady",
        "CUDA <error:|failure 802|failure> 'system not yet initialized",
        "fabric manager NVIDIA GPU driver interface version ... don't match",
    ),
]
