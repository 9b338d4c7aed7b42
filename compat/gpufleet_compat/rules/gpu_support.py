"""Whether a build has code for a GPU."""

from collections.abc import Iterator

from gpufleet_compat.catalogue import gpu_code, nvidia
from gpufleet_compat.fixes import steps
from gpufleet_compat.fixes.other_builds import switch_build
from gpufleet_compat.host_gpu import HostGpu
from gpufleet_compat.model.findings import TRY_IT, Fix, finding, unknown
from gpufleet_compat.model.versions import is_older
from gpufleet_compat.stack import Stack
from gpufleet_proto.facts_pb2 import Probe
from gpufleet_proto.verdicts_pb2 import Finding

_CACHE = "CUDA_CACHE_MAXSIZE"
_CACHE_BYTES = str(4 << 30)


def no_build_for_gpu(stack: Stack, host_gpu: HostGpu) -> Fix:
    if not stack.framework.gpu_distributions:
        return Fix(
            f"Install a build of {stack.framework.title} for capability {host_gpu.capability}, "
            "or build it from source."
        )
    python = stack.environment.python_version
    on_python = f" on Python {python}" if python else ""
    return switch_build(
        stack,
        host_gpu,
        otherwise=f"No published build suits this GPU and driver{on_python}. "
        "Try another Python, NVIDIA's container, "
        f"or a build from source for capability {host_gpu.capability}.",
    )


def has_code_for_gpu(stack: Stack, host_gpu: HostGpu) -> Iterator[Finding]:
    needs, capability, gpu = stack.needs, host_gpu.capability, host_gpu.gpu
    if not gpu or gpu.probe.state == Probe.ASSUMED:
        return
    if not capability:
        summary = f"The compute capability of {host_gpu.gpu_name} is not known."
        yield unknown(summary, "Neither NVML nor its PCI id gives it.", component="gpu", fix=TRY_IT)
        return
    if needs.sass or needs.ptx:
        fit = gpu_code.fit(capability, needs.sass, needs.ptx, needs.cuda)
        code = (
            f"It has machine code for {gpu_code.format_targets(needs.sass)}, "
            f"and PTX for {gpu_code.format_targets(needs.ptx)}."
        )
    elif needs.compiles_everything:
        last = (nvidia.ptxas_range(capability) or ("", None))[1]
        fit = "gpu-too-old" if last and is_older(last, needs.cuda or "") else "machine-code"
        code = f"It is built for CUDA {needs.cuda}, and the last to support this GPU is {last}."
    else:
        summary = f"The GPUs that {stack.title} was built for are not known."
        source = "header" if stack.framework.gpu_distributions else "library"
        why = f"No {source} under {stack.build.path} lists them."
        yield unknown(summary, why, component="gpu", fix=TRY_IT)
        return
    evidence = [f"{host_gpu.gpu_name} has compute capability {capability}.", code]
    if fit in ("gpu-too-old", "gpu-too-new"):
        summary = f"{host_gpu.gpu_name} is too {fit.rpartition('-')[2]} for {stack.title}."
        if gpu_code.is_tegra(capability):
            summary = f"{stack.title} has no code for {host_gpu.gpu_name}."
            evidence.append("A Jetson runs only machine code for its exact capability.")
        yield finding(
            "broken",
            "gpu-too-old" if fit == "gpu-too-old" else "gpu-too-new",
            summary,
            evidence=evidence,
            symptom=stack.symptom(fit, capability=capability),
            fix=no_build_for_gpu(stack, host_gpu),
        )
    elif fit == "ptx" and not needs.compiles_everything:
        yield finding(
            "degraded",
            "ptx-jit",
            f"{stack.title} has no machine code for {host_gpu.gpu_name}, "
            "so the driver compiles it first.",
            evidence=evidence,
            symptom=stack.symptom("ptx-jit"),
            fix=_larger_cache(stack),
        )


def _larger_cache(stack: Stack) -> Fix:
    """Enlarge the JIT cache. The build works, so another is not worth the risk."""
    advice = "Let the driver keep what it compiles, so that only the first start is slow."
    if stack.install.os == "windows":
        return Fix(advice, (f"setx {_CACHE} {_CACHE_BYTES}",))
    return steps.fix(stack, advice, steps.set_variable(_CACHE, _CACHE_BYTES))
