"""A driver or card that has failed while running, and the modes that keep programs off a card."""

import re
from collections.abc import Iterator

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.host_gpu import HostGpu, id_of
from gpufleet_compat.model.findings import Fix, finding, unknown
from gpufleet_proto.facts_pb2 import Driver, Gpu
from gpufleet_proto.verdicts_pb2 import Finding

_INSUFFICIENT_POWER = 8
_STUCK_ERRORS = {
    11: "the card's interrupts do not arrive",
    15: "the GPU is lost",
    16: "the GPU requires a reset",
}
# An idle card takes up to 3 s to start, so more may merely have missed a shared deadline of 10 s.
_CARDS_IN_SHARED_DEADLINE = 3
_JOBS_FAIL = "Jobs hang, or fail with: CUDA-capable device(s) is/are busy or unavailable"


def faults(host_gpu: HostGpu) -> Iterator[Finding]:
    """Yield what calls for a reset, a reboot or a repair."""
    if evidence := _driver_is_stuck(host_gpu):
        yield finding(
            "broken",
            "driver-stuck",
            "The NVIDIA driver is stuck.",
            evidence=[evidence],
            symptom="nvidia-smi and jobs hang, or fail at once",
            fix=_reboot(host_gpu),
        )
    if host_gpu.gpu and not host_gpu.gpu.lost:
        yield from _hardware_fault(host_gpu, host_gpu.gpu)
        yield from _needs_reset(host_gpu, host_gpu.gpu)


def _driver_is_stuck(host_gpu: HostGpu) -> str | None:
    driver = host_gpu.driver
    few_cards = len(host_gpu.snapshot.gpus) <= _CARDS_IN_SHARED_DEADLINE
    if driver.nvml == Driver.HUNG and (driver.deadline_per_card or few_cards):
        return f"{driver.probe.detail or 'NVML does not answer'}."
    if driver.nvml == Driver.FAILED and driver.nvml_error in _STUCK_ERRORS:
        return _error_text(driver.nvml_error)
    return None


def _hardware_fault(host_gpu: HostGpu, gpu: Gpu) -> Iterator[Finding]:
    if gpu.nvml_error == _INSUFFICIENT_POWER:
        yield finding(
            "broken",
            "hardware-fault",
            f"{host_gpu.gpu_name} lacks power.",
            evidence=[f"NVML returns error {gpu.nvml_error}: a power cable is not attached."],
            symptom="nvidia-smi: Unable to determine the device handle",
            fix=Fix("Switch the machine off, and check the card's power cables."),
        )
    if gpu.row_remap_failed:
        yield finding(
            "broken",
            "hardware-fault",
            f"{host_gpu.gpu_name} has faulty memory that it cannot replace.",
            evidence=["NVML reports that remapping a row has failed."],
            symptom="Jobs die with: uncorrectable ECC error encountered",
            fix=Fix("Have the card replaced. A reset does not repair it."),
        )


def _needs_reset(host_gpu: HostGpu, gpu: Gpu) -> Iterator[Finding]:
    evidence = []
    if gpu.nvml_error in _STUCK_ERRORS or (gpu.nvml_error and gpu.listed_by_nvml):
        evidence.append(_error_text(gpu.nvml_error))
    if nvidia.needs_reset(gpu.recovery_action):
        evidence.append(f"The driver's recovery action for it is: {gpu.recovery_action}.")
    if not evidence:
        return
    fix = _reboot(host_gpu)
    may_reset = gpu.nvml_error in (0, 16) and "reboot" not in gpu.recovery_action
    if may_reset and host_gpu.driver_os == "linux":
        fix = Fix(
            "End the programs on it and reset it. If that is refused, restart the machine.",
            _nvidia_smi(host_gpu, gpu, "--gpu-reset"),
        )
    summary = f"{host_gpu.gpu_name} needs {'a reset' if may_reset else 'a reboot'}."
    yield finding("broken", "driver-stuck", summary, evidence=evidence, symptom=_JOBS_FAIL, fix=fix)


def modes(host_gpu: HostGpu) -> Iterator[Finding]:
    """Yield the settings of a card that keep all programs off it, or some."""
    gpu, name = host_gpu.gpu, host_gpu.gpu_name
    if not gpu:
        return
    allow_all = _nvidia_smi(host_gpu, gpu, "--compute-mode=DEFAULT")
    if gpu.compute_mode == "prohibited":
        yield finding(
            "broken",
            "no-gpu",
            f"No program may compute on {name}.",
            evidence=["Its compute mode is prohibited."],
            symptom="CUDA-capable device(s) is/are busy or unavailable",
            fix=Fix("Unless it is kept for the display, set the default mode.", allow_all),
        )
    elif gpu.compute_mode == "exclusive-process":
        yield finding(
            "ok",
            "not-stack",
            f"Only one process at a time can use {name}.",
            evidence=["Its compute mode is exclusive-process."],
            symptom="A second process gets: CUDA-capable device(s) is/are busy or unavailable",
            fix=Fix("Nothing, unless jobs should share it: then set the default mode."),
        )
    if gpu.mig_enabled:
        yield _mig(host_gpu, gpu)


def _mig(host_gpu: HostGpu, gpu: Gpu) -> Finding:
    name = host_gpu.gpu_name
    if not gpu.HasField("mig_instances"):
        return unknown(
            f"{name} is in MIG mode, and its instances could not be listed.",
            "Without an instance, nothing runs on it.",
            cause="no-gpu",
            component="gpu",
            fix=Fix("See whether it has any.", ("nvidia-smi -L",)),
        )
    if not gpu.mig_instances:
        return finding(
            "broken",
            "no-gpu",
            f"{name} is in MIG mode and has no instance to run on.",
            evidence=["NVML lists no MIG device on it."],
            symptom="no CUDA-capable device is detected",
            fix=Fix(
                "Create instances with nvidia-smi mig, or switch MIG off.",
                _nvidia_smi(host_gpu, gpu, "-mig 0"),
            ),
        )
    return finding(
        "ok",
        "not-stack",
        f"{name} is in MIG mode, so a program gets one instance and not the whole card.",
        evidence=[f"MIG instances: {gpu.mig_instances}."],
        symptom="A program sees less memory than the card has",
        fix=Fix("Nothing. CUDA_VISIBLE_DEVICES chooses an instance, and nvidia-smi -L lists them."),
    )


def _error_text(error: int) -> str:
    return f"NVML returns error {error}: {_STUCK_ERRORS.get(error, 'the card does not answer')}."


def _reboot(host_gpu: HostGpu) -> Fix:
    advice = "Restart the machine. If it recurs, try another driver release, and check the cards."
    return Fix(advice, ("sudo reboot",) if host_gpu.driver_os == "linux" else ())


def _nvidia_smi(host_gpu: HostGpu, gpu: Gpu, options: str) -> tuple[str, ...]:
    """Return the command for this card alone, or none: without -i it would change every card."""
    # The id is an agent's text, and the command is pasted into a root shell.
    if not re.fullmatch(r"\w[\w:.-]*", id_of(gpu), re.ASCII):
        return ()
    sudo = "sudo " if host_gpu.driver_os == "linux" else ""
    return (f"{sudo}nvidia-smi -i {id_of(gpu)} {options}",)
