"""Whether a build can use the driver: that its library loads, and is new enough."""

import re
from collections.abc import Iterator

from gpufleet_compat.catalogue import gpu_code, nvidia
from gpufleet_compat.fixes.driver import fix_driver_in_wsl, install_driver
from gpufleet_compat.fixes.other_builds import switch_build
from gpufleet_compat.host_gpu import HostGpu
from gpufleet_compat.loader.glibc import LoadedLibrary
from gpufleet_compat.model.findings import TRY_IT, Fix, finding, unknown
from gpufleet_compat.model.versions import (
    Numbers,
    is_older,
    minor_of,
    prefix_matches,
    release_tuple,
)
from gpufleet_compat.stack import Stack
from gpufleet_proto.facts_pb2 import Driver, Probe
from gpufleet_proto.verdicts_pb2 import Finding

# The cards on which NVIDIA supports cuda-compat, by name. The first match counts.
_FORWARD_COMPATIBLE = [
    (r"GeForce|TITAN|GTX|RTX \d0[5-9]0", False),
    (r"Server Edition", True),
    # NVIDIA says that some of these are, and not which.
    (r"RTX", None),
    (r"Quadro|NVS|\bT\d{3,4}\b", False),
    (r"Tesla|GRID|\b(?:G?[BH]\d{2,3}|[AL]\d{1,3}|T4|[PV]100)[A-Z]?\b", True),
    (r"Jetson|Tegra|Xavier|Orin|Thor", True),
]


def driver_library_loads(stack: Stack, host_gpu: HostGpu) -> Iterator[Finding]:
    driver, chosen = host_gpu.driver, stack.load.chosen("cuda")
    if driver.nvml != Driver.ANSWERED:
        return
    if not chosen:
        if driver.libcuda_probe.state == Probe.ABSENT:
            yield _no_library(host_gpu)
        elif driver.libcuda_probe.state != Probe.READ:
            yield unknown(
                "Whether the driver's CUDA library is installed is not known.",
                "The loader's search finds none, and NVML's own folder was not read.",
                cause="driver-missing",
                fix=TRY_IT,
            )
        return
    off_the_path = Fix(f"Take {chosen.folder} off the library path; the driver brings its own.")
    if "/stubs" in (chosen.library.real_path or chosen.library.path):
        yield finding(
            "broken",
            "driver-missing",
            "The toolkit's stub of libcuda hides the driver's.",
            evidence=[stack.explain_choice(chosen)],
            symptom="CUDA driver is a stub library",
            fix=off_the_path,
        )
    elif not _is_of_another_release(chosen, host_gpu):
        return
    elif (compatible := _is_forward_compatible(chosen, host_gpu)) is None:
        yield unknown(
            f"It loads the libcuda of driver {chosen.library.version} through cuda-compat, "
            f"which may not support {host_gpu.gpu_name}.",
            stack.explain_choice(chosen),
            "NVIDIA supports it on data-centre cards, Jetson and only some professional RTX cards.",
            cause="driver-mismatch",
            fix=TRY_IT,
        )
    elif not compatible:
        yield finding(
            "broken",
            "driver-mismatch",
            f"It loads the libcuda of driver {chosen.library.version}, "
            f"not {host_gpu.driver_version}.",
            evidence=[stack.explain_choice(chosen)],
            symptom="system has unsupported display driver / cuda driver combination, or forward "
            "compatibility was attempted on non supported HW",
            fix=off_the_path,
        )


def _no_library(host_gpu: HostGpu) -> Finding:
    evidence = f"There is no libcuda.so.1 beside NVML in {host_gpu.driver.library_folder}."
    symptom = "libcuda.so.1: cannot open shared object file"
    fix = Fix(
        "Install the driver's compute package. In a container, add compute to "
        "NVIDIA_DRIVER_CAPABILITIES."
    )
    if host_gpu.is_wsl:
        fix = fix_driver_in_wsl(host_gpu)
    elif host_gpu.os == "windows":
        evidence, symptom = "There is no nvcuda.dll in System32.", "Could not find 'nvcuda.dll'"
        fix = Fix(install_driver(host_gpu, "NVIDIA's driver again"))
    summary = "The driver answers, but its CUDA library is not installed."
    return finding(
        "broken", "driver-missing", summary, evidence=[evidence], symptom=symptom, fix=fix
    )


def _is_of_another_release(libcuda: LoadedLibrary, host_gpu: HostGpu) -> bool:
    version = host_gpu.release_of(libcuda.library)
    is_release = release_tuple(version)[:1] >= (300,) and host_gpu.driver_os == "linux"
    return is_release and not host_gpu.ask(prefix_matches, host_gpu.driver_version or "", version)


def _is_forward_compatible(libcuda: LoadedLibrary, host_gpu: HostGpu) -> bool | None:
    """Return whether cuda-compat can run this libcuda on the card, or None if that is not known."""
    if not host_gpu.ask(is_older, host_gpu.driver_version or "", libcuda.library.version):
        return False
    name = host_gpu.gpu.name if host_gpu.gpu else ""
    answers = (answer for names, answer in _FORWARD_COMPATIBLE if re.search(names, name, re.I))
    return next(answers, None)


def effective_driver(stack: Stack, host_gpu: HostGpu) -> str | None:
    libcuda = stack.load.chosen("cuda")
    if libcuda and _is_of_another_release(libcuda, host_gpu):
        if _is_forward_compatible(libcuda, host_gpu) is not False:
            return libcuda.library.version
    return host_gpu.driver_version


def driver_needed(stack: Stack, host_gpu: HostGpu) -> tuple[str | None, str]:
    """Return the oldest driver that will do, and the reason."""
    needs = stack.needs
    cuda = minor_of(needs.cuda)
    capability = host_gpu.capability
    only_ptx = capability and gpu_code.fit(capability, needs.sass, needs.ptx, needs.cuda) == "ptx"
    if only_ptx and not needs.compiles_everything:
        why = f"It has only PTX for this GPU, which takes the driver released with CUDA {cuda}"
        return nvidia.paired_driver(cuda, host_gpu.driver_os), why
    return nvidia.minimum_driver(cuda, host_gpu.driver_os), f"It is built for CUDA {cuda}"


def _cuda_major(driver: str) -> Numbers:
    return release_tuple(nvidia.newest_cuda(driver) or "")[:1]


def driver_is_new_enough(stack: Stack, host_gpu: HostGpu) -> Iterator[Finding]:
    version, cuda = effective_driver(stack, host_gpu), stack.needs.cuda
    # The rule on opened libraries reports a build whose CUDA is not known.
    if host_gpu.driver.probe.state == Probe.ASSUMED or not cuda:
        return
    minimum, why = driver_needed(stack, host_gpu)
    stated = host_gpu.driver.max_cuda_version
    if version and minimum:
        too_old, needed = host_gpu.ask(is_older, version, minimum), f"driver {minimum} or later"
    elif major := release_tuple(stated)[:1] or host_gpu.ask(_cuda_major, version or ""):
        too_old, needed = major < release_tuple(cuda)[:1], f"a driver for CUDA {cuda}"
    else:
        if host_gpu.driver.nvml == Driver.ANSWERED:
            fix = Fix("Compare with the CUDA version that nvidia-smi prints.", ("nvidia-smi",))
            summary = "The newest CUDA that this driver runs is not known."
            yield unknown(summary, f"{why}.", cause="driver-too-old", fix=fix)
        return
    if too_old:
        upgrade = install_driver(host_gpu, needed)
        ceiling = stated or nvidia.newest_cuda(version or "")
        yield finding(
            "broken",
            "driver-too-old",
            f"{stack.title} needs {needed}, and this is {version}.",
            evidence=[f"{why}; the driver runs CUDA up to {ceiling}." if ceiling else f"{why}."],
            symptom=stack.symptom("driver-too-old"),
            fix=switch_build(
                stack, host_gpu, otherwise=upgrade, alternatively=f"Or keep it: {upgrade}"
            ),
        )
