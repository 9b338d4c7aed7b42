"""Whether an image's own settings let it start with this driver and card."""

from collections.abc import Iterator

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.containers.conditions import conditions_of, is_met, newest_cuda
from gpufleet_compat.containers.modes import Mode
from gpufleet_compat.fixes.images import TRY_IMAGE, for_older_cuda
from gpufleet_compat.host_gpu import HostGpu
from gpufleet_compat.model.findings import Fix, finding, unknown
from gpufleet_compat.model.status import Cause
from gpufleet_proto.facts_pb2 import Driver, Image
from gpufleet_proto.verdicts_pb2 import Finding

_MAX_QUOTED = 80


def is_for_this_cpu(image: Image, host_gpu: HostGpu) -> Iterator[Finding]:
    host = host_gpu.snapshot.host.architecture
    if image.architecture and host and image.architecture != host:
        yield finding(
            "broken",
            "cpu-instructions",
            f"The image is for {image.architecture}, and the host is {host}.",
            evidence=["Emulation would not give it the GPU."],
            symptom="exec format error",
            fix=Fix(f"Pull or build the image for {host}."),
        )


def conditions_are_met(image: Image, mode: Mode, host_gpu: HostGpu) -> Iterator[Finding]:
    """Report unmet conditions: a failure in the mode that enforces them, and else a notice."""
    if (
        host_gpu.driver.nvml != Driver.ANSWERED
        or host_gpu.snapshot.container_runtime.disables_require
    ):
        return
    for name, condition in conditions_of(image.variables).items():
        quoted = condition[:_MAX_QUOTED] + ("..." if len(condition) > _MAX_QUOTED else "")
        first = quoted.strip().partition(" ")[0]
        evidence = [
            f"Its {name} demands {quoted}",
            f"Driver {host_gpu.driver_version} has CUDA {newest_cuda(host_gpu) or 'unknown'}, "
            f"and the card is {host_gpu.gpu_name}.",
        ]
        cause: Cause = "container-runtime"
        symptom = f"requirement error: unsatisfied condition: {first}"
        fix = Fix(f"Use another image, or change ENV {name} in its Dockerfile.")
        if first.startswith(("cuda>", "driver>")):
            cause, fix = "driver-too-old", for_older_cuda(image, host_gpu)
        elif first.startswith("arch>"):
            cause = "gpu-too-old"
        try:
            met = is_met(condition, host_gpu)
        except ValueError:
            met, cause, symptom = (
                False,
                "container-runtime",
                "requirement error: invalid expression",
            )
            fix = Fix(f"Correct ENV {name} in its Dockerfile.")
        if met is None and mode.kind == "hook":
            summary = f"Whether this card and driver meet the image's {name} is not known."
            yield unknown(summary, *evidence, cause=cause, fix=TRY_IMAGE)
        elif met is False and mode.kind == "hook":
            summary = f"The container toolkit will not start the image, which demands {first}."
            yield finding("broken", cause, summary, evidence=evidence, symptom=symptom, fix=fix)
        elif met is False:
            summary = f"The image demands {first}. Only NVIDIA's hook would refuse it for that."
            evidence.append("The hook serves enroot, --nvccli and, before Docker 29.2, --gpus.")
            yield finding("ok", cause, summary, evidence=evidence, symptom=symptom, fix=fix)


def asks_for_cuda(image: Image, mode: Mode, host_gpu: HostGpu) -> Iterator[Finding]:
    wanted = image.variables.get("NVIDIA_DRIVER_CAPABILITIES", "")
    names = {name.strip() for name in wanted.split(",")}
    if mode.kind == "hook" and wanted and names.isdisjoint(("all", "compute")):
        yield finding(
            "broken",
            "container-runtime",
            "The image does not ask for the driver's CUDA library.",
            evidence=[f"Its NVIDIA_DRIVER_CAPABILITIES is {wanted[:_MAX_QUOTED]}."],
            symptom="nvidia-smi works, but: Found no NVIDIA driver on your system",
            fix=Fix("Add compute to ENV NVIDIA_DRIVER_CAPABILITIES in its Dockerfile."),
            component="driver",
        )


def _is_of_branch(driver: str, *branches: int) -> bool:
    return nvidia.branch_of(driver) in branches


def compat_suits_branch(image: Image, libcuda: str, host_gpu: HostGpu) -> Iterator[Finding]:
    """Report a cuda-compat library that is loaded, though it is not for the host's branch."""
    compat, driver = image.cuda_compat, host_gpu.driver_version
    if not (compat.driver_branches and driver and libcuda == compat.path):
        return
    own = nvidia.branch_of(compat.driver_version)
    if not host_gpu.ask(_is_of_branch, driver, own, *compat.driver_branches):
        branches = ", ".join(map(str, compat.driver_branches))
        yield finding(
            "broken",
            "driver-mismatch",
            f"It loads the image's cuda-compat library, which does not support driver {driver}.",
            evidence=[f"{compat.path} supports the branches {branches}."],
            symptom="system has unsupported display driver / cuda driver combination",
            fix=TRY_IMAGE,
        )
