"""Whether XLA finds ptxas and libdevice, Numba finds NVVM, and NVRTC knows the GPU.

The order of their search changes between releases, so any copy within reach counts.
"""

from collections.abc import Iterator

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.fixes import steps
from gpufleet_compat.fixes.driver import install_driver
from gpufleet_compat.fixes.installing import pip_requirement
from gpufleet_compat.frameworks.needs import Xla
from gpufleet_compat.host_gpu import HostGpu
from gpufleet_compat.model.findings import TRY_IT, Fix, finding, unknown
from gpufleet_compat.model.versions import is_older, minor_of, release_tuple
from gpufleet_compat.rules.driver_library import effective_driver
from gpufleet_compat.rules.evidence import RUN_IT
from gpufleet_compat.stack import Stack
from gpufleet_proto import paths
from gpufleet_proto.facts_pb2 import CompilerPart, Probe
from gpufleet_proto.variables import UNKNOWABLE, folders_in, toolkit_named, xla_data_folder
from gpufleet_proto.verdicts_pb2 import Finding

_FLAG = "--xla_gpu_cuda_data_dir"


def compiler_is_there(stack: Stack, host_gpu: HostGpu) -> Iterator[Finding]:
    xla = stack.needs.xla
    if not (xla and stack.needs.cuda) or stack.install.os == "windows":
        return
    parts = _reachable_parts(stack, xla)
    assemblers = [part for part in parts if part.name == "ptxas"]
    if stack.is_described and assemblers and assemblers[0].version:
        # It takes the one that is named, whatever toolkit is assumed to lie behind that.
        assemblers = [part for part in assemblers if part.version]
    fitting = [part for part in assemblers if _compiles_for(part, host_gpu.capability)]
    is_needed = xla.compiles != "rarely"
    has_other_way = xla.can_use_nvjitlink and stack.load.chosen("nvJitLink")
    if is_needed and not any(part.name == "libdevice" for part in parts):
        symptom = "libdevice not found at ./libdevice.10.bc"
        yield _no_compiler(stack, host_gpu, xla, "XLA cannot find libdevice", symptom, [])
    elif is_needed and not assemblers and not has_other_way:
        symptom = "Couldn't invoke ptxas --version, or Failed to launch ptxas"
        yield _no_compiler(stack, host_gpu, xla, "XLA cannot find ptxas", symptom, [])
    elif assemblers and not fitting and (is_needed or is_older(assemblers[0].version, "12")):
        release = minor_of(assemblers[0].version)
        problem = f"The ptxas of CUDA {release} cannot compile for {host_gpu.gpu_name}"
        symptom = f"ptxas does not support CC {host_gpu.capability}"
        yield _no_compiler(stack, host_gpu, xla, problem, symptom, assemblers)
    elif is_needed and fitting and not any(p.HasField("version") for p in fitting):
        summary = f"The version of ptxas is not known, so it may not suit {host_gpu.gpu_name}."
        why = f"No version.json, package or folder name gives the version of {fitting[0].path}."
        yield unknown(summary, why, cause="cuda-compiler", fix=TRY_IT)
    elif fitting and xla.needs_driver_of_ptxas:
        yield from _driver_fits_ptxas(stack, host_gpu, fitting[0])


def nvvm_is_there(stack: Stack, _host_gpu: HostGpu) -> Iterator[Finding]:
    """Report a missing NVVM, by the libdevice that every package of it holds."""
    if not (stack.needs.compiles_with_nvvm and stack.needs.cuda):
        return
    major, variables = release_tuple(stack.needs.cuda)[0], stack.launch.variables
    roots = [toolkit_named(variables), "/usr/local/cuda", "/usr/lib/cuda", stack.environment.path]
    roots += [paths.join(stack.environment.path, "Library")]
    for site in stack.install.imports.sites:
        roots += [paths.join(site.path, f"nvidia/{name}") for name in ("cuda_nvcc", f"cu{major}")]
    holding = {
        paths.key(folder.path)
        for folder in stack.files.folders
        if any(part.name == "libdevice" for part in folder.compiler_parts)
    }
    if not holding.isdisjoint(map(paths.key, filter(None, roots))):
        return
    summary = f"{stack.title} compiles its kernels with NVVM, and cannot find it."
    why = "There is no nvvm/libdevice in NVIDIA's packages, under CUDA_HOME or in /usr/local/cuda."
    if UNKNOWABLE in toolkit_named(variables) or stack.files.system_is_unread:
        yield unknown(summary, why, *stack.launch.doubts, cause="cuda-compiler", fix=RUN_IT)
        return
    step = steps.install(f"nvidia-cuda-nvcc-cu{major}" if major < 13 else f"nvidia-nvvm=={major}.*")
    yield finding(
        "broken",
        "cuda-compiler",
        summary,
        evidence=[why],
        symptom="NvvmSupportError: libNVVM cannot be found, or DynamicLibNotFoundError",
        fix=steps.fix(stack, "Install NVIDIA's compiler in this environment.", step),
    )


def oldest_nvrtc(host_gpu: HostGpu) -> str:
    """Return the first CUDA for the GPU's generation. Code for an earlier minor will do."""
    generation = (host_gpu.capability or "").partition(".")[0]
    releases = nvidia.ptxas_range(f"{generation}.0") if generation else None
    return releases[0] if releases else "0"


def nvrtc_knows_gpu(stack: Stack, host_gpu: HostGpu) -> Iterator[Finding]:
    variable, nvrtc = stack.framework.package.ptx_variable, stack.load.chosen("nvrtc")
    if not (variable and nvrtc):
        return
    library = nvrtc.library
    release = minor_of(library.package.version or library.version)
    first = oldest_nvrtc(host_gpu)
    if "." not in release or not is_older(release, first):
        return
    if stack.launch.variables.get(variable, "") != "1":
        advice = f"Have it make PTX, which the driver compiles. Or install CUDA {first} or later."
        yield finding(
            "broken",
            "cuda-compiler",
            f"The NVRTC of CUDA {release} cannot compile for {host_gpu.gpu_name}.",
            evidence=[
                f"{stack.title} compiles its kernels with {library.name}, of CUDA {release}."
            ],
            symptom="CUDA_ERROR_NO_BINARY_FOR_GPU: no kernel image is available for execution",
            fix=steps.fix(stack, advice, steps.set_variable(variable, "1")),
        )


def _reachable_parts(stack: Stack, xla: Xla) -> list[CompilerPart]:
    variables, build = stack.launch.variables, stack.build
    roots = [xla_data_folder(variables.get("XLA_FLAGS", "")), build.toolkit_path]
    if xla.searches_pip:
        folders = ("cuda_nvcc", f"cu{release_tuple(stack.needs.cuda or '0')[0]}")
        sites = stack.install.imports.sites
        roots += [f"{site.path}/nvidia/{folder}" for site in sites for folder in folders]
    roots += [f"{paths.parent(build.path)}/{folder}" for folder in xla.own_folders]
    if xla.searches_cuda_home:
        roots += folders_in(variables.get("CUDA_HOME", ""))
    if xla.searches_prefix:
        roots.append(stack.environment.path)
    roots += ["/usr/local/cuda", "/usr/lib/cuda", "/opt/cuda"]
    roots += folders_in(variables.get("PATH", ""))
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


def _no_compiler(
    stack: Stack, host_gpu: HostGpu, xla: Xla, problem: str, symptom: str, unfit: list[CompilerPart]
) -> Finding:
    variables = stack.launch.variables
    evidence = [f"{part.path} is version {part.version}." for part in unfit] or [
        f"It looks under {_FLAG} in XLA_FLAGS, /usr/local/cuda, and on PATH."
    ]
    if stack.files.system.probe.state == Probe.UNREADABLE:
        why = f"The host's toolkits were not read: {stack.files.system.probe.detail}."
        return unknown(f"{problem} in what was read.", why, cause="cuda-compiler", fix=TRY_IT)
    is_fatal = xla.compiles == "always"
    if is_fatal and UNKNOWABLE in variables.get("XLA_FLAGS", "") + variables.get("PATH", ""):
        summary = f"{problem}, unless a script adds it."
        return unknown(summary, *evidence, *stack.launch.doubts, cause="cuda-compiler", fix=RUN_IT)
    return finding(
        "broken" if is_fatal else "degraded",
        "cuda-compiler",
        f"{problem}, {xla.cost}.",
        evidence=evidence,
        symptom=symptom,
        fix=_compiler_fix(stack, host_gpu, xla),
    )


def _compiler_fix(stack: Stack, host_gpu: HostGpu, xla: Xla) -> Fix:
    cuda, capability = stack.needs.cuda or "", host_gpu.capability
    first = (nvidia.ptxas_range(capability or "") or ("0", None))[0]
    if stack.is_described:
        release = max(first, minor_of(cuda), key=release_tuple)
        return Fix(
            f"Install the compiler of CUDA {release}, and name its folder in XLA_FLAGS={_FLAG}=..."
        )
    for folder in stack.files.folders:
        parts = folder.compiler_parts
        fitting = [p for p in parts if p.name == "libdevice" or _compiles_for(p, capability)]
        same_major = any(release_tuple(p.version)[:1] == release_tuple(cuda)[:1] for p in fitting)
        if len(fitting) == 2 and same_major:
            step = steps.set_variable("XLA_FLAGS", f"{_FLAG}={folder.path}")
            return steps.fix(stack, f"Point XLA at the compiler in {folder.path}.", step)
    if is_older(cuda, "11") or (is_older(cuda, "12") and not is_older(first, "12")):
        return Fix(f"Put the ptxas of CUDA {first} first on PATH.")
    name, bounds = pip_requirement(stack, host_gpu, "cuda_nvcc")
    requirement = f"{name}>={first}" if is_older(cuda, first) else name + bounds
    needed = [steps.install(requirement)]
    if not xla.searches_pip:
        root = f"{paths.parent(stack.build.path)}/nvidia/cuda_nvcc"
        needed.append(steps.set_variable("XLA_FLAGS", f"{_FLAG}={root}"))
    return steps.fix(stack, "Install NVIDIA's compiler in this environment.", *needed)


def _driver_fits_ptxas(stack: Stack, host_gpu: HostGpu, ptxas: CompilerPart) -> Iterator[Finding]:
    release = minor_of(ptxas.version)
    if ceiling := host_gpu.ask(_earlier_minor, effective_driver(stack, host_gpu) or "", release):
        major, minor = release_tuple(ceiling)
        matching = steps.install(f"nvidia-cuda-nvcc-cu{major}<{major}.{minor + 1}")
        upgrade = install_driver(host_gpu, f"a driver for CUDA {release}")
        advice = f"Install a ptxas no newer than the driver. Or keep it: {upgrade}"
        yield finding(
            "degraded",
            "driver-too-old",
            "The driver is older than ptxas, so XLA compiles on one core only.",
            evidence=[f"{ptxas.path} is of CUDA {release}; the driver is of CUDA {ceiling}."],
            symptom="The NVIDIA driver's CUDA version is older than the ptxas CUDA version. "
            "XLA is disabling parallel compilation",
            fix=steps.fix(stack, advice, matching),
        )


def _earlier_minor(driver: str, release: str) -> str | None:
    """Return a driver's CUDA, if that is an earlier release of the same major."""
    cuda = nvidia.newest_cuda(driver) or ""
    is_same_major = release_tuple(cuda)[:1] == release_tuple(release)[:1]
    return cuda if is_same_major and is_older(cuda, release) else None
