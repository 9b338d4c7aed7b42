"""Whether an add-on has code for a GPU, and whether its CUDA suits the driver.

A framework's own are judged from its Build, by `gpu_support` and `driver_library`.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpufleet_compat.addon import Addon, has_gpu_code, is_nvidias
from gpufleet_compat.catalogue import gpu_code, nvidia
from gpufleet_compat.fixes.driver import install_driver
from gpufleet_compat.frameworks.base import SYMPTOMS
from gpufleet_compat.host_gpu import HostGpu
from gpufleet_compat.model.findings import TRY_IT, Fix, finding, unknown
from gpufleet_compat.model.status import Status, rank
from gpufleet_compat.model.versions import is_older, release_tuple
from gpufleet_compat.rules.driver_library import effective_driver
from gpufleet_proto.facts_pb2 import CompiledModule, Probe
from gpufleet_proto.verdicts_pb2 import Finding

_FROM_BEST = {"machine-code": 0, "ptx": 1, "gpu-too-old": 2, "gpu-too-new": 2}
_NEWER_PTX = "the provided PTX was compiled with an unsupported toolchain"


class _Used(NamedTuple):
    module: CompiledModule
    # What it means if its kernels cannot run.
    status: Status


def has_code_for_gpu(addon: Addon, host_gpu: HostGpu) -> Iterator[Finding]:
    capability, gpu = host_gpu.capability, host_gpu.gpu
    if addon.is_framework or not gpu or gpu.probe.state == Probe.ASSUMED:
        return
    for loaded in addon.selection.loaded:
        if (probe := loaded.module.gpu_code.probe).state == Probe.UNREADABLE:
            summary = f"The GPUs that {addon.title} was built for are not known."
            why = f"{loaded.module.library.path}: {probe.detail}."
            yield unknown(summary, why, component="gpu", fix=TRY_IT)
            return
    if not capability:
        if not addon.stack:
            summary = f"The compute capability of {host_gpu.gpu_name} is not known."
            why = "Neither NVML nor its PCI id gives it."
            yield unknown(summary, why, component="gpu", fix=TRY_IT)
        return
    used = _used(addon, capability)
    if not used:
        return
    module, status = min(used, key=lambda one: (-_misfit(one.module, capability), rank(one.status)))
    fit, code = _fit(module, capability), module.gpu_code
    evidence = [
        f"{host_gpu.gpu_name} has compute capability {capability}.",
        f"{module.library.path} has machine code for {_listed(code.sass)}, "
        f"and PTX for {_listed(code.ptx)}.",
    ]
    other_build = Fix(
        f"Install a build of {addon.name} for capability {capability}, or build it from source "
        "on this machine."
    )
    if fit in ("gpu-too-old", "gpu-too-new"):
        yield finding(
            status,
            "gpu-too-old" if fit == "gpu-too-old" else "gpu-too-new",
            f"{addon.title} has no code for {host_gpu.gpu_name}.",
            evidence=evidence,
            symptom=SYMPTOMS[fit],
            fix=other_build,
        )
    elif fit == "ptx" and status != "ok":
        yield finding(
            "degraded",
            "ptx-jit",
            f"{addon.title} has no machine code for {host_gpu.gpu_name}, "
            "so the driver compiles it first.",
            evidence=evidence,
            symptom="A pause at the first use of its kernels",
            fix=other_build,
        )


def driver_is_new_enough(addon: Addon, host_gpu: HostGpu) -> Iterator[Finding]:
    driver = effective_driver(addon.stack, host_gpu) if addon.stack else host_gpu.driver_version
    if addon.is_framework or not driver or host_gpu.driver.probe.state == Probe.ASSUMED:
        return
    capability, os = host_gpu.capability or "", host_gpu.driver_os
    without_kernels = [
        _Used(loaded.module, loaded.status)
        for loaded in addon.selection.loaded
        if not has_gpu_code(loaded.module)
    ]
    for module, status in sorted(
        [*_used(addon, capability), *without_kernels], key=lambda one: rank(one.status)
    ):
        if not (cuda := _cuda_of(module)):
            continue
        needs_jit = bool(capability) and _fit(module, capability) == "ptx"
        minimum = nvidia.paired_driver(cuda, os) if needs_jit else nvidia.minimum_driver(cuda, os)
        if minimum:
            too_old, needed = host_gpu.ask(is_older, driver, minimum), f"driver {minimum} or later"
        else:
            parts, ceiling = 2 if needs_jit else 1, host_gpu.driver.max_cuda_version or cuda
            too_old = release_tuple(ceiling)[:parts] < release_tuple(cuda)[:parts]
            needed = f"a driver for CUDA {cuda}"
        if too_old:
            why = "has only PTX for this GPU, from" if needs_jit else "is built for"
            yield finding(
                status,
                "driver-too-old",
                f"{addon.title} needs {needed}, and this is {driver}.",
                evidence=[f"{module.library.path} {why} CUDA {cuda}."],
                symptom=_NEWER_PTX if needs_jit else SYMPTOMS["driver-too-old"],
                fix=Fix(
                    f"Install a build of {addon.name} for an older CUDA. "
                    f"Or keep it: {install_driver(host_gpu, needed)}"
                ),
            )
            return


def _used(addon: Addon, capability: str) -> list[_Used]:
    """Return the modules whose kernels it would run on this GPU."""
    # NVIDIA's libraries keep most of their kernels where no fatbin header shows them.
    own = [m for m in addon.modules if has_gpu_code(m) and not is_nvidias(m)]
    loaded = [one for one in addon.selection.loaded if one.module in own]
    if loaded:
        return [
            _Used(one.module, "broken")
            for one in loaded
            if one.judges_gpu_code and not _is_optional(addon, one.module, own)
            if not any(_stands_in_for(other, one.module, capability) for other in own)
        ]
    own = [module for module in own if not _is_optional(addon, module, own)]
    if not own or addon.selection.absent:
        return []
    # Nothing shows which it picks, so the one that suits best counts. Beside a framework it may
    # never load any, which is worth only a note.
    best = min(own, key=lambda m: (_misfit(m, capability), release_tuple(_cuda_of(m))))
    return [_Used(best, "ok" if addon.stack else "broken")]


def _is_optional(addon: Addon, module: CompiledModule, own: list[CompiledModule]) -> bool:
    """Return True if it is only tried, and is an extra for a single architecture."""
    is_one_of_several = len({tuple(other.gpu_code.sass) for other in own}) > 1
    is_tied = all(target.endswith(("a", "f")) for target in module.gpu_code.sass or [""])
    is_extra = len(_majors(module)) == 1 and (is_one_of_several or is_tied)
    return bool(addon.stack) and module.use != CompiledModule.REQUIRED and is_extra


def _stands_in_for(general: CompiledModule, special: CompiledModule, capability: str) -> bool:
    """Return True if `special` is for some cards only, and `general` serves this one better."""
    if _misfit(general, capability) >= _misfit(special, capability):
        return False
    majors = _majors(general), _majors(special)
    if len(majors[0]) == len(majors[1]) == 1:
        return True
    # Of the copies of one library for several CUDAs, only one is ever loaded.
    names = {re.sub(r"\d+", "", module.library.name) for module in (general, special)}
    return len(majors[1]) == 1 or (len(names) > 1 and min(majors[0]) < min(majors[1]))


def _majors(module: CompiledModule) -> set[int]:
    targets = module.gpu_code.sass or module.gpu_code.ptx
    return {gpu_code.capability_of_target(target)[0] for target in targets}


def _fit(module: CompiledModule, capability: str) -> gpu_code.Fit:
    code = module.gpu_code
    return gpu_code.fit(capability, code.sass, code.ptx, code.cuda_version)


def _misfit(module: CompiledModule, capability: str) -> int:
    return _FROM_BEST[_fit(module, capability)]


def _cuda_of(module: CompiledModule) -> str:
    """Return the CUDA that compiled it, or else the oldest with the runtime that it links."""
    runtimes = (name for name in module.library.needed if nvidia.library_of(name) == "cudart")
    toolkits = nvidia.toolkits_with(next(runtimes, ""))
    return module.gpu_code.cuda_version or next(iter(toolkits), "")


def _listed(targets: Sequence[str]) -> str:
    """Return targets as capabilities. The letter stays, as 9.0a runs on nothing but 9.0."""
    return ", ".join(re.sub(r"(\d)([af]?)$", r".\1\2", target) for target in targets) or "none"
