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


def driver_runs_gpu(host_gpu: HostGpu) -> Iterator[Finding]:
    if host_gpu.has_no_gpu:
        yield _no_gpu(host_gpu)
        return
    unsupported, mismatched = [*_supports_gpu(host_gpu)], [*_mismatch(host_gpu)]
    if unsupported and mismatched:
        # A restart would only load the driver that cannot run this card.
        mismatched[0].fix = unsupported[0].fix
        del mismatched[0].commands[:]
    findings = unsupported + mismatched or list(driver_faults.faults(host_gpu))
    yield from findings or _driver_answers(host_gpu)


def _no_gpu(host_gpu: HostGpu) -> Finding:
    withheld = [f"{gpu.pci_address} is bound to {gpu.bound_to}." for gpu in host_gpu.snapshot.gpus]
    detail = host_gpu.driver.probe.detail
    evidence = withheld or [f"No NVIDIA card is listed: {detail or 'none is on the PCI bus'}."]
    otherwise = "check that the card is seated and powered."
    if host_gpu.is_wsl:
        otherwise = "install NVIDIA's driver in Windows, never inside WSL."
    return finding(
        "cpu-only",
        "no-gpu",
        "The machine has no NVIDIA GPU.",
        evidence=evidence,
        symptom="Frameworks run on the CPU, and may log: failed call to cuInit",
        fix=Fix(f"Nothing, unless it should have one: then {otherwise}"),
    )


def _mismatch(host_gpu: HostGpu) -> Iterator[Finding]:
    driver = host_gpu.driver
    library, module = driver.library_version, driver.module_version
    # A driver that answers runs the module that it was loaded with.
    differ = library and module and not prefix_matches(library, module)
    if (differ and driver.nvml != Driver.ANSWERED) or driver.nvml == Driver.VERSION_MISMATCH:
        yield finding(
            "broken",
            "driver-mismatch",
            "The driver's libraries and its loaded kernel module are different releases.",
            evidence=[
                f"The libraries are {library or 'of an unknown release'}.",
                f"The loaded module is {module or 'another'}.",
            ],
            symptom="Failed to initialize NVML: Driver/library version mismatch",
            fix=restart(host_gpu),
        )


def _supports_gpu(host_gpu: HostGpu) -> Iterator[Finding]:
    architecture = nvidia.architecture(host_gpu.capability or "")
    version = host_gpu.driver_version
    if not architecture or not version:
        return
    gpu, last = host_gpu.gpu_name, architecture.last_branch
    card = f"{gpu} is a {architecture.name} card, of compute capability {host_gpu.capability}."
    is_listed = host_gpu.gpu and host_gpu.gpu.listed_by_nvml
    if last and not host_gpu.ask(_is_before_branch, version, last + 1):
        yield finding(
            "broken",
            "driver-drops-gpu",
            f"Driver {version} no longer supports {gpu}.",
            evidence=[card, f"The last driver branch for it is {last}."],
            symptom=f"NVRM: The {version} NVIDIA driver will ignore this GPU",
            fix=Fix(install_driver(host_gpu, f"a driver of branch {last}")),
        )
    elif architecture.verified and host_gpu.ask(
        _is_before_branch, version, architecture.first_branch
    ):
        yield finding(
            "broken",
            "driver-too-old",
            f"Driver {version} is older than {gpu}.",
            evidence=[card, f"The first driver branch for it is {architecture.first_branch}."],
            symptom="nvidia-smi: No devices were found",
            fix=Fix(install_driver(host_gpu, f"driver {architecture.first_branch} or later")),
        )
    elif host_gpu.driver.HasField("module_is_open") and not is_listed:
        loaded = "open" if host_gpu.driver.module_is_open else "proprietary"
        if architecture.module not in (loaded, "either"):
            yield finding(
                "broken",
                "driver-drops-gpu",
                f"The {loaded} kernel module cannot drive {gpu}.",
                evidence=[card, f"It needs the {architecture.module} module."],
                symptom="nvidia-smi: No devices were found",
                fix=Fix(install_driver(host_gpu, f"the driver's {architecture.module} module")),
            )


def _is_before_branch(driver: str, branch: int) -> bool:
    return nvidia.branch_of(driver) < branch


def _only_lacks_nvml(host_gpu: HostGpu) -> bool:
    """Return True if Windows runs the card and only nvml.dll is missing. CUDA does not need it."""
    driver, gpu = host_gpu.driver, host_gpu.gpu
    is_running = gpu and gpu.bound_to == "nvidia" and driver.module_version
    has_cuda = driver.nvml == Driver.LIBRARY_NOT_FOUND and driver.libcuda_probe.state == Probe.READ
    return bool(host_gpu.os == "windows" and is_running and has_cuda)


def _driver_answers(host_gpu: HostGpu) -> Iterator[Finding]:
    driver, gpu = host_gpu.driver, host_gpu.gpu
    detail = f"{driver.probe.detail or 'The driver was not read'}."
    if driver.probe.state == Probe.ASSUMED or _only_lacks_nvml(host_gpu):
        return
    inspect = inspect_driver(host_gpu)
    has_nouveau = gpu and gpu.bound_to == "nouveau"
    if has_nouveau or driver.nvml in (Driver.LIBRARY_NOT_FOUND, Driver.DRIVER_NOT_LOADED):
        if gpu or driver.nvml == Driver.DRIVER_NOT_LOADED:
            yield _driver_missing(host_gpu, detail)
        else:
            why = host_gpu.snapshot.gpus_probe.detail
            yield unknown("The GPUs could not be listed.", why, component="gpu", fix=inspect)
    elif driver.nvml != Driver.ANSWERED or not gpu:
        yield unknown("The driver did not answer.", detail, component="driver", fix=inspect)
    elif gpu.probe.state == Probe.UNREADABLE and not gpu.lost:
        summary = f"{host_gpu.gpu_name} could not be read."
        yield unknown(summary, f"{gpu.probe.detail}.", component="gpu", fix=inspect)
    elif not gpu.listed_by_nvml:
        yield finding(
            "broken",
            "no-gpu",
            f"The driver cannot reach {host_gpu.gpu_name}.",
            evidence=[f"It is in the machine, but {gpu.probe.detail or 'NVML does not list it'}."],
            symptom="nvidia-smi: Unable to determine the device handle, or No devices were found",
            fix=Fix(
                "Switch the machine off and on. If it recurs, check the card's power and seating.",
                inspect.commands[1:],
            ),
        )


def _driver_missing(host_gpu: HostGpu, detail: str) -> Finding:
    architecture = nvidia.architecture(host_gpu.capability or "")
    last = architecture.last_branch if architecture else None
    which = f"NVIDIA's driver of branch {last}" if last else "NVIDIA's driver"
    fix = Fix(install_driver(host_gpu, which))
    summary = "No NVIDIA driver is installed."
    evidence = [detail] if host_gpu.driver.probe.detail else []
    if host_gpu.is_wsl:
        fix = fix_driver_in_wsl(host_gpu)
    elif host_gpu.os == "windows" and host_gpu.driver.module_version:
        summary = f"NVIDIA's driver is installed, but does not run {host_gpu.gpu_name}."
        fix = Fix(f"Enable the card in Device Manager. If it shows an error: {fix.advice}")
    elif host_gpu.gpu and host_gpu.gpu.bound_to == "nouveau":
        summary = f"The nouveau driver, which has no CUDA, holds {host_gpu.gpu_name}."
        evidence.append(f"{host_gpu.gpu.pci_address} is bound to nouveau.")
    elif host_gpu.driver.nvml == Driver.DRIVER_NOT_LOADED and host_gpu.driver_os == "linux":
        summary = "The NVIDIA driver is installed, but its kernel module is not loaded."
        fix = Fix(
            "Load it. If that fails, it was not built for this kernel, or Secure Boot refuses it.",
            ("sudo modprobe nvidia",),
        )
    return finding(
        "broken",
        "driver-missing",
        summary,
        evidence=evidence or [summary],
        symptom="nvidia-smi fails, and frameworks run on the CPU",
        fix=fix,
    )
