"""Whether a framework would even try to use a GPU."""

import re
from collections.abc import Iterator

from gpufleet_compat.fixes import steps
from gpufleet_compat.fixes.other_builds import near_miss_advice, switch_build
from gpufleet_compat.host_gpu import HostGpu
from gpufleet_compat.model.findings import TRY_IT, Fix, finding, unknown
from gpufleet_compat.stack import Stack
from gpufleet_proto.variables import UNKNOWABLE
from gpufleet_proto.verdicts_pb2 import Finding

_DEVICES = "CUDA_VISIBLE_DEVICES"
_NONE_SUITS = "No published GPU build suits this GPU, driver and Python."
_USE_WSL = "Newer GPU builds exist only for Linux, which Windows runs under WSL 2."


def is_gpu_build(stack: Stack, host_gpu: HostGpu) -> Iterator[Finding]:
    build = stack.build
    if build.uses_cuda:
        return
    if not build.HasField("uses_cuda"):
        why = f"Nothing that was read under {build.path} says."
        yield unknown(f"Whether {stack.title} is a GPU build is not known.", why, fix=TRY_IT)
        return
    if host_gpu.has_no_gpu:
        fix = Fix("Nothing: there is no GPU to use.")
    else:
        needs_wsl = host_gpu.os == "windows" and stack.framework.newer_builds_need_linux
        newer = _USE_WSL if needs_wsl else ""
        none_suits = " ".join(filter(None, [_NONE_SUITS, near_miss_advice(stack, host_gpu), newer]))
        fix = switch_build(stack, host_gpu, otherwise=none_suits, alternatively=newer)
    yield finding(
        "cpu-only",
        "cpu-build",
        f"This is a CPU build of {stack.title}.",
        evidence=stack.framework.why_cpu_build(stack.install),
        symptom=stack.symptom("no-gpu"),
        fix=fix,
    )


def falls_back_to_cpu(stack: Stack, host_gpu: HostGpu) -> Iterator[Finding]:
    variable = stack.needs.platform_variable
    if variable and host_gpu.has_no_gpu and stack.launch.variables.get(variable) != "cpu":
        yield finding(
            "broken",
            "no-gpu",
            f"With no GPU, {stack.title} fails instead of using the CPU.",
            evidence=[f"{stack.build.distribution} is installed, and {variable} is not cpu."],
            symptom=stack.symptom("no-gpu-raises"),
            fix=steps.fix(stack, "Tell it to use the CPU.", steps.set_variable(variable, "cpu")),
        )


def _hides_every_gpu(value: str, host_gpu: HostGpu) -> bool:
    """Return True if the first entry names no device, since CUDA stops reading at such a one."""
    first, gpus = value.partition(",")[0].strip(), host_gpu.snapshot.gpus
    if UNKNOWABLE in first or first.startswith("MIG-"):
        return False
    if first.startswith("GPU-"):
        return all(gpu.uuid and not gpu.uuid.startswith(first) for gpu in gpus)
    index = re.match(r"\+?[0-9]{1,9}", first)
    return not index or int(index[0]) >= len(gpus)


def gpu_is_visible(stack: Stack, host_gpu: HostGpu) -> Iterator[Finding]:
    """Report a CUDA_VISIBLE_DEVICES that hides every GPU. Choosing some of them is fine."""
    value = stack.launch.variables.get(_DEVICES)
    if value is not None and _hides_every_gpu(value, host_gpu):
        origin = stack.launch.origin_of(_DEVICES, value)
        # cmd and PowerShell have no common way to unset it.
        unset = () if host_gpu.os == "windows" else (f"unset {_DEVICES}",)
        yield finding(
            "broken",
            "no-gpu",
            f"{_DEVICES} hides every GPU.",
            evidence=[f"It is set to '{value}' by {origin}."],
            symptom=stack.symptom("no-gpu"),
            fix=Fix(f"Remove that setting from {origin}.", unset),
        )
