"""Whether XLA finds ptxas and libdevice.

The order in which it searches changes between releases, so any copy that it could reach counts.
"""

from collections.abc import Iterator

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.fixes import commands
from gpufleet_compat.fixes.driver import install_driver
from gpufleet_compat.fixes.installing import pip_requirement
from gpufleet_compat.host_gpu import HostGpu
from gpufleet_compat.model.findings import TRY_IT, Fix, finding, unknown
from gpufleet_compat.model.versions import is_older, minor_of, release_tuple
from gpufleet_compat.rules.driver_library import effective_driver
from gpufleet_compat.rules.evidence import RUN_IT
from gpufleet_compat.stack import Stack
from gpufleet_proto import paths
from gpufleet_proto.facts_pb2 import CompilerPart, Probe
from gpufleet_proto.variables import UNKNOWABLE, folders_in, xla_data_folder
from gpufleet_proto.verdicts_pb2 import Finding

_FLAG = "--xla_gpu_cuda_data_dir"


def compiler_is_there(stack: Stack, machine: HostGpu) -> Iterator[Finding]:
    needs = stack.needs
    if not needs.cuda or (stack.framework.name == "torch") or stack.install.os == "windows":
        return
    parts = _reachable_parts(stack)
    assemblers = [part for part in parts if part.name == "ptxas"]
    fitting = [part for part in assemblers if _compiles_for(part, machine.capability)]
    no_libdevice = not any(part.name == "libdevice" for part in parts)
    # Newer releases can assemble with nvJitLink instead.
    has_other_way = stack.load.chosen("nvJitLink") and not is_older(
        stack.build.version, "0.4.31" if stack.framework.name == "jax" else "2.18"
    )
    if needs.compiles != "rarely" and no_libdevice:
        symptom = "libdevice not found at ./libdevice.10.bc"
        yield _lacking(stack, machine, "XLA cannot find libdevice", symptom, [])
    elif needs.compiles != "rarely" and not assemblers and not has_other_way:
        symptom = "Couldn't invoke ptxas --version, or Failed to launch ptxas"
        yield _lacking(stack, machine, "XLA cannot find ptxas", symptom, [])
    elif (
        assemblers
        and not fitting
        and (needs.compiles != "rarely" or is_older(assemblers[0].version, "12"))
    ):
        if not is_older(stack.build.version, "2.0") or needs.compiles == "always":
            problem = (
                f"The ptxas of CUDA {minor_of(assemblers[0].version)} "
                f"cannot compile for {machine.gpu_name}"
            )
            symptom = f"ptxas does not support CC {machine.capability}"
            yield _lacking(stack, machine, problem, symptom, assemblers)
    elif needs.compiles != "rarely" and fitting and not any(p.HasField("version") for p in fitting):
        summary = f"The version of ptxas is not known, so it may not suit {machine.gpu_name}."
        why = f"No version.json, package or folder name gives the version of {fitting[0].path}."
        yield unknown(summary, why, cause="cuda-compiler", fix=TRY_IT)
    elif fitting and needs.compiles == "always" and is_older(stack.build.version, "0.4.32"):
        yield from _outruns_driver(stack, machine, fitting[0])


def _searches_pip(stack: Stack) -> bool:
    return not is_older(stack.build.version, "0.4.7" if stack.framework.name == "jax" else "2.14")


def _reachable_parts(stack: Stack) -> list[CompilerPart]:
    variables, build = stack.launch.variables, stack.build
    site = paths.parent(build.path)
    roots = [xla_data_folder(variables.get("XLA_FLAGS", "")), build.toolkit_path]
    if _searches_pip(stack):
        sites = [one.path for one in stack.install.imports.sites]
        folders = ("cuda_nvcc", f"cu{release_tuple(stack.needs.cuda or '0')[0]}")
        roots += [f"{one}/nvidia/{folder}" for one in sites for folder in folders]
    if stack.framework.name == "jax":
        roots += [f"{site}/jaxlib/cuda", f"{site}/{build.distribution.replace('-', '_')}"]
    if stack.framework.name == "jax" or not is_older(build.version, "2.21"):
        roots += folders_in(variables.get("CUDA_HOME", ""))
    # conda's builds, and pip's from 2.18, also look in the prefix.
    if (
        stack.install.conda_package
        or stack.framework.name == "jax"
        or not is_older(build.version, "2.18")
    ):
        roots.append(stack.environment.path)
    roots += [
        "/usr/local/cuda",
        "/usr/lib/cuda",
        "/opt/cuda",
        *folders_in(variables.get("PATH", "")),
    ]
    return [
        part
        for root in dict.fromkeys(roots)
        for folder in stack.files.folders
        if folder.path == root
        for part in folder.compiler_parts
    ]


def _compiles_for(ptxas: CompilerPart, capability: str | None) -> bool:
    first, last = nvidia.ptxas_range(capability or "") or ("0", None)
    return not is_older(ptxas.version, first) and not (last and is_older(last, ptxas.version))


def _lacking(
    stack: Stack, machine: HostGpu, problem: str, symptom: str, unfit: list[CompilerPart]
) -> Finding:
    variables = stack.launch.variables
    evidence = [f"{part.path} is version {part.version}." for part in unfit] or [
        f"It looks under {_FLAG} in XLA_FLAGS, /usr/local/cuda, and on PATH."
    ]
    if stack.files.system.probe.state == Probe.UNREADABLE:
        why = f"The host's toolkits were not read: {stack.files.system.probe.detail}."
        return unknown(f"{problem} in what was read.", why, cause="cuda-compiler", fix=TRY_IT)
    is_fatal = stack.needs.compiles == "always"
    if is_fatal and UNKNOWABLE in variables.get("XLA_FLAGS", "") + variables.get("PATH", ""):
        summary = f"{problem}, unless a script adds it."
        return unknown(summary, *evidence, *stack.launch.doubts, cause="cuda-compiler", fix=RUN_IT)
    cost = (
        "and JAX compiles everything"
        if is_fatal
        else "so what is compiled at run time, such as Keras's optimizers from 2.11, "
        "fails or is slow"
    )
    return finding(
        "broken" if is_fatal else "degraded",
        "cuda-compiler",
        f"{problem}, {cost}.",
        evidence=evidence,
        symptom=symptom,
        fix=_provide(stack, machine),
    )


def _provide(stack: Stack, machine: HostGpu) -> Fix:
    first = (nvidia.ptxas_range(machine.capability or "") or ("0", None))[0]
    if stack.is_described:
        release = max(first, minor_of(stack.needs.cuda), key=release_tuple)
        return Fix(
            f"Install the compiler of CUDA {release}, and name its folder in XLA_FLAGS={_FLAG}=..."
        )
    for folder in stack.files.folders:
        fitting = [
            p
            for p in folder.compiler_parts
            if p.name == "libdevice" or _compiles_for(p, machine.capability)
        ]
        same_major = any(
            release_tuple(p.version)[:1] == release_tuple(stack.needs.cuda or "")[:1]
            for p in fitting
        )
        if len(fitting) == 2 and same_major:
            steps = commands.export_on_activation(stack, "XLA_FLAGS", f"{_FLAG}={folder.path}")
            return commands.fix(f"Point XLA at the compiler in {folder.path}.", *steps)
    if is_older(stack.needs.cuda or "", "11") or (
        is_older(stack.needs.cuda or "", "12") and not is_older(first, "12")
    ):
        return Fix(f"Put the ptxas of CUDA {first} first on PATH.")
    name, bounds = pip_requirement(stack, machine, "cuda_nvcc")
    steps = [
        commands.pip_install(
            stack, f"{name}>={first}" if is_older(stack.needs.cuda or "", first) else name + bounds
        )
    ]
    if not _searches_pip(stack):
        root = f"{paths.parent(stack.build.path)}/nvidia/cuda_nvcc"
        steps += commands.export_on_activation(stack, "XLA_FLAGS", f"{_FLAG}={root}")
    return commands.fix("Install NVIDIA's compiler in this environment.", *steps)


def _outruns_driver(stack: Stack, machine: HostGpu, ptxas: CompilerPart) -> Iterator[Finding]:
    ceiling = nvidia.newest_cuda(effective_driver(stack, machine) or "")
    release = minor_of(ptxas.version)
    if (
        ceiling
        and is_older(ceiling, release)
        and release_tuple(ceiling)[0] == release_tuple(release)[0]
    ):
        major, minor = release_tuple(ceiling)
        matching = commands.pip_install(stack, f"nvidia-cuda-nvcc-cu{major}<{major}.{minor + 1}")
        upgrade = install_driver(machine, f"a driver for CUDA {release}")
        yield finding(
            "degraded",
            "driver-too-old",
            "The driver is older than ptxas, so XLA compiles on one core only.",
            evidence=[f"{ptxas.path} is of CUDA {release}; the driver is of CUDA {ceiling}."],
            symptom="The NVIDIA driver's CUDA version is older than the ptxas CUDA version. "
            "XLA is disabling parallel compilation",
            fix=commands.fix(
                f"Install a ptxas no newer than the driver. Or keep it: {upgrade}", matching
            ),
        )
