"""Whether the driver can run a GPU at all."""

from collections.abc import Iterator

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.fixes.driver import fix_driver_in_wsl, inspect_driver, install_driver, restart
from gpufleet_compat.host_gpu import HostGpu
from gpufleet_compat.model.findings import Fix, finding, unknown
from gpufleet_compat.model.versions import prefix_matches
from gpufleet_compat.rules import driver_faults
from gpufleet_proto.facts_pb2 import Driver, Probe
from gpufleet_proto.verdicts_pb2 import Finding

_NO_DRIVER = "nvidia-smi fails, and frameworks run on the CPU"


def driver_runs_gpu(machine: HostGpu) -> Iterator[Finding]:
    if machine.has_no_gpu:
        yield _no_gpu(machine)
        return
    unsupported, mismatched = [*_supports_gpu(machine)], [*_mismatch(machine)]
    if unsupported and mismatched:
        # A restart would only load the driver that cannot run this card.
        mismatched[0].fix = unsupported[0].fix
        del mismatched[0].commands[:]
    yield from unsupported + mismatched or [*driver_faults.faults(machine)] or _answers(machine)


def _no_gpu(machine: HostGpu) -> Finding:
    withheld = [f"{gpu.pci_address} is bound to {gpu.bound_to}." for gpu in machine.snapshot.gpus]
    detail = machine.driver.probe.detail
    seen = withheld or [f"No NVIDIA card is listed: {detail or 'none is on the PCI bus'}."]
    otherwise = "check that the card is seated and powered."
    if machine.is_wsl:
        otherwise = "install NVIDIA's driver in Windows, never inside WSL."
    return finding(
        "cpu-only",
        "no-gpu",
        "The machine has no NVIDIA GPU.",
        evidence=seen,
        symptom="Frameworks run on the CPU, and may log: failed call to cuInit",
        fix=Fix(f"Nothing, unless it should have one: then {otherwise}"),
    )


def _mismatch(machine: HostGpu) -> Iterator[Finding]:
    driver = machine.driver
    library, module = driver.library_version, driver.module_version
    # A driver that answers runs the module that it was loaded with.
    differ = (
        library
        and module
        and not prefix_matches(library, module)
        and driver.nvml != Driver.ANSWERED
    )
    if differ or driver.nvml == Driver.VERSION_MISMATCH:
        yield finding(
            "broken",
            "driver-mismatch",
            "The driver's libraries and its loaded kernel module are different releases.",
            evidence=[
                f"The libraries are {library or 'of an unknown release'}.",
                f"The loaded module is {module or 'another'}.",
            ],
            symptom="Failed to initialize NVML: Driver/library version mismatch",
            fix=restart(machine),
        )


def _supports_gpu(machine: HostGpu) -> Iterator[Finding]:
    architecture = nvidia.architecture(machine.capability or "")
    version = machine.driver_version
    if not architecture or not version:
        return
    branch, gpu = nvidia.branch_of(version), machine.gpu_name
    card = f"{gpu} is a {architecture.name} card, of compute capability {machine.capability}."
    if architecture.last_branch and branch > architecture.last_branch:
        yield finding(
            "broken",
            "driver-drops-gpu",
            f"Driver {version} no longer supports {gpu}.",
            evidence=[card, f"The last driver branch for it is {architecture.last_branch}."],
            symptom=f"NVRM: The {version} NVIDIA driver will ignore this GPU",
            fix=Fix(install_driver(machine, f"a driver of branch {architecture.last_branch}")),
        )
    elif architecture.verified and branch < architecture.first_branch:
        yield finding(
            "broken",
            "driver-too-old",
            f"Driver {version} is older than {gpu}.",
            evidence=[card, f"The first driver branch for it is {architecture.first_branch}."],
            symptom="nvidia-smi: No devices were found",
            fix=Fix(install_driver(machine, f"driver {architecture.first_branch} or later")),
        )
    elif machine.driver.HasField("module_is_open") and not (
        machine.gpu and machine.gpu.listed_by_nvml
    ):
        loaded = "open" if machine.driver.module_is_open else "proprietary"
        if architecture.module not in (loaded, "either"):
            yield finding(
                "broken",
                "driver-drops-gpu",
                f"The {loaded} kernel module cannot drive {gpu}.",
                evidence=[card, f"It needs the {architecture.module} module."],
                symptom="nvidia-smi: No devices were found",
                fix=Fix(install_driver(machine, f"the driver's {architecture.module} module")),
            )


def _only_lacks_nvml(machine: HostGpu) -> bool:
    """Windows says that it runs the card with NVIDIA's driver, and CUDA needs no nvml.dll."""
    driver, gpu = machine.driver, machine.gpu
    is_running = gpu and gpu.bound_to == "nvidia" and driver.module_version
    has_cuda = driver.nvml == Driver.LIBRARY_NOT_FOUND and driver.libcuda_probe.state == Probe.READ
    return bool(machine.os == "windows" and is_running and has_cuda)


def _answers(machine: HostGpu) -> Iterator[Finding]:
    driver, gpu = machine.driver, machine.gpu
    detail = f"{driver.probe.detail or 'The driver was not read'}."
    if driver.probe.state == Probe.ASSUMED or _only_lacks_nvml(machine):
        return
    if driver.nvml in (Driver.LIBRARY_NOT_FOUND, Driver.DRIVER_NOT_LOADED) or (
        gpu and gpu.bound_to == "nouveau"
    ):
        if gpu or driver.nvml == Driver.DRIVER_NOT_LOADED:
            yield _missing(machine, detail)
        else:
            yield unknown(
                "The GPUs could not be listed.",
                machine.snapshot.gpus_probe.detail,
                component="gpu",
                fix=inspect_driver(machine),
            )
    elif driver.nvml != Driver.ANSWERED or not gpu:
        yield unknown(
            "The driver did not answer.", detail, component="driver", fix=inspect_driver(machine)
        )
    elif gpu.probe.state == Probe.UNREADABLE and not gpu.lost:
        yield unknown(
            f"{machine.gpu_name} could not be read.",
            f"{gpu.probe.detail}.",
            component="gpu",
            fix=inspect_driver(machine),
        )
    elif not gpu.listed_by_nvml:
        yield finding(
            "broken",
            "no-gpu",
            f"The driver cannot reach {machine.gpu_name}.",
            evidence=[f"It is in the machine, but {gpu.probe.detail or 'NVML does not list it'}."],
            symptom="nvidia-smi: Unable to determine the device handle, or No devices were found",
            fix=Fix(
                "Switch the machine off and on. If it recurs, check the card's power and seating.",
                inspect_driver(machine).commands[1:],
            ),
        )


def _missing(machine: HostGpu, detail: str) -> Finding:
    architecture = nvidia.architecture(machine.capability or "")
    last = architecture.last_branch if architecture else None
    advice = Fix(
        install_driver(machine, f"NVIDIA's driver of branch {last}" if last else "NVIDIA's driver")
    )
    summary = "No NVIDIA driver is installed."
    evidence = [detail] if machine.driver.probe.detail else []
    if machine.is_wsl:
        advice = fix_driver_in_wsl(machine)
    elif machine.os == "windows" and machine.driver.module_version:
        summary = f"NVIDIA's driver is installed, but does not run {machine.gpu_name}."
        advice = Fix(f"Enable the card in Device Manager. If it shows an error: {advice.advice}")
    elif machine.gpu and machine.gpu.bound_to == "nouveau":
        summary = f"The nouveau driver, which has no CUDA, holds {machine.gpu_name}."
        evidence.append(f"{machine.gpu.pci_address} is bound to nouveau.")
    elif machine.driver.nvml == Driver.DRIVER_NOT_LOADED and machine.driver_os == "linux":
        summary = "The NVIDIA driver is installed, but its kernel module is not loaded."
        advice = Fix(
            "Load it. If that fails, it was not built for this kernel, or Secure Boot refuses it.",
            ("sudo modprobe nvidia",),
        )
    return finding(
        "broken",
        "driver-missing",
        summary,
        evidence=evidence or [summary],
        symptom=_NO_DRIVER,
        fix=advice,
    )
