"""Whether the loader finds every CUDA library, in versions that work together."""

from collections.abc import Iterator

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.fixes.libraries import for_missing, missing_names
from gpufleet_compat.fixes.version_ranges import cuda_wanted, cudnn_wanted
from gpufleet_compat.host_gpu import HostGpu
from gpufleet_compat.loader.glibc import Missing
from gpufleet_compat.model.findings import TRY_IT, Fix, finding, unknown
from gpufleet_compat.model.status import Cause
from gpufleet_compat.model.versions import is_older, minor_of, release_tuple
from gpufleet_compat.rules.evidence import (
    RUN_IT,
    component_of,
    listed,
    may_be_missing,
    may_be_shadowed,
    where_it_looked,
    wrong_copy,
)
from gpufleet_compat.stack import Stack
from gpufleet_proto import paths
from gpufleet_proto.facts_pb2 import Probe
from gpufleet_proto.verdicts_pb2 import Finding


def linked_libraries_load(stack: Stack, host_gpu: HostGpu) -> Iterator[Finding]:
    """Report what fails the import with no GPU. With one, `opened_libraries_load` covers it."""
    if not host_gpu.has_no_gpu or not stack.build.uses_cuda:
        return
    linked = [lib for lib in stack.load.process.missing.values() if lib.fails_import]
    if any(nvidia.library_of(lib.name) == "cuda" for lib in linked):
        if host_gpu.driver.libcuda_probe.state != Probe.READ:
            yield finding(
                "broken",
                "driver-missing",
                f"{stack.title} cannot even be imported without NVIDIA's driver.",
                evidence=["It is linked to the driver's library, and the machine has no GPU."],
                symptom=_import_error(stack, "libcuda.so.1"),
                fix=Fix("Install the CPU build of this release instead."),
            )
            return
    names = missing_names(stack.load)
    yield from _report_missing(stack, host_gpu, [lib for lib in linked if lib.name in names])


def opened_libraries_load(stack: Stack, host_gpu: HostGpu) -> Iterator[Finding]:
    needs = stack.needs
    no_header = f"Neither the files under {stack.build.path} nor the catalogue say."
    if not needs.cuda:
        summary = f"The CUDA that {stack.title} needs is not known."
        yield unknown(summary, no_header, component="cuda", fix=RUN_IT)
    elif not needs.cudnn and stack.framework.opens_cudnn and needs.opens and not stack.is_described:
        summary = f"The cuDNN that {stack.title} needs is not known."
        yield unknown(summary, no_header, component="cudnn", fix=TRY_IT)
    if not stack.build.entry_points:
        summary = f"Where {stack.title} looks for CUDA is not known."
        why = f"No library under {stack.build.path} could be read as one for this machine."
        yield unknown(summary, why, component="cuda", fix=TRY_IT)
    missing = [stack.load.process.missing[name] for name in missing_names(stack.load)]
    yield from _report_missing(stack, host_gpu, missing)
    yield from unreadable_libraries(stack, own=False)
    yield from _preloads_of_other_releases(stack)
    if not any(lib.doubts for lib in missing):
        yield from _chosen_copies_come_first(stack)


def _preloads_of_other_releases(stack: Stack) -> Iterator[Finding]:
    """Report a preload whose symbols may override a linked library's, whatever its soname."""
    process = stack.load.process
    for name, preload in process.preloaded.items():
        if name not in process.loaded and nvidia.is_nvidia_library(name):
            used = stack.load.chosen(nvidia.library_of(name))
            if used and used.needed_by:
                summary = f"{name} is preloaded, and may take the calls to {used.library.name}."
                why = stack.explain_choice(preload)
                yield unknown(summary, why, component=component_of(name), fix=TRY_IT)


def _chosen_copies_come_first(stack: Stack) -> Iterator[Finding]:
    """Report libraries that an unread place may shadow. libcuda has its own rule."""
    doubtful = [
        loaded
        for name, loaded in stack.load.process.loaded.items()
        if loaded.doubts and nvidia.is_nvidia_library(name) and nvidia.library_of(name) != "cuda"
    ]
    if doubtful:
        yield may_be_shadowed(stack, doubtful)


def unreadable_libraries(stack: Stack, *, own: bool) -> Iterator[Finding]:
    """Report the framework's `own` unread libraries, or NVIDIA's; not the driver's or Windows'."""
    for name, loaded in stack.load.process.loaded.items():
        if loaded.was_read:
            continue
        in_site = paths.is_under(loaded.library.path, paths.parent(stack.build.path))
        # conda keeps a framework's libraries in the prefix.
        is_covered = in_site or not stack.loads_dlls
        if nvidia.is_nvidia_library(name):
            is_covered = not own and nvidia.library_of(name) != "cuda"
        if is_covered:
            fix = Fix("If the file is damaged, install its package again.")
            why = f"{loaded.library.probe.detail}."
            yield unknown(f"{name} could not be read.", why, component=component_of(name), fix=fix)


def _report_missing(stack: Stack, host_gpu: HostGpu, missing: list[Missing]) -> Iterator[Finding]:
    groups: dict[Cause, list[Missing]] = {"cuda-missing": [], "cudnn-missing": []}
    for lib in missing:
        groups["cudnn-missing" if nvidia.is_cudnn(lib.name) else "cuda-missing"].append(lib)
    for cause, group in groups.items():
        if not group:
            continue
        certain = [lib for lib in group if not lib.doubts]
        if not certain:
            yield may_be_missing(stack, group, cause)
            continue
        names = listed([lib.name for lib in certain])
        if cause == "cuda-missing":
            wanted = f"CUDA {cuda_wanted(stack)}"
        else:
            wanted = f"cuDNN {cudnn_wanted(stack, host_gpu)}"
        linked = [lib for lib in certain if lib.fails_import]
        is_partial = not linked and all(
            nvidia.library_of(lib.name) in stack.needs.on_demand for lib in certain
        )
        if linked:
            symptom = _import_error(stack, _first_noticed(stack, certain))
        elif is_partial:
            symptom = "The GPU is listed, but operations such as FFTs or decompositions fail"
        else:
            symptom = stack.symptom("not-opened", name=certain[0].name)
        yield finding(
            "degraded" if is_partial else "broken",
            cause,
            f"{stack.title} needs {wanted}, and cannot find {names}.",
            evidence=where_it_looked(stack, certain),
            symptom=symptom,
            fix=for_missing(stack, host_gpu),
        )


def _first_noticed(stack: Stack, missing: list[Missing]) -> str:
    """Return the file that the error names. On Windows, TensorFlow tries the runtime first."""
    runtimes = [lib.name for lib in missing if nvidia.library_of(lib.name) == "cudart"]
    linked = [lib.name for lib in missing if lib.fails_import]
    return runtimes[0] if runtimes and stack.install.os == "windows" else linked[0]


def _import_error(stack: Stack, name: str) -> str:
    if stack.install.os == "windows":
        dll = name.replace("libcuda.so.1", "nvcuda.dll")
        return f"ImportError: Could not find '{dll}', or DLL load failed"
    return f"ImportError: {name}: cannot open shared object file: No such file or directory"


def libraries_fit_each_other(stack: Stack, host_gpu: HostGpu) -> Iterator[Finding]:
    load = stack.load
    linker = load.chosen("nvJitLink")
    for name, user in load.process.loaded.items():
        wanted = user.library.jitlink_interface
        if linker and linker.library.name in user.library.needed and wanted:
            provided = linker.library.jitlink_interface or minor_of(linker.library.version)
            needs = f"{name} needs the nvJitLink of CUDA {wanted}"
            if not provided:
                summary = f"{needs}; its own is of no known CUDA."
                why = stack.explain_choice(linker)
                yield unknown(summary, why, cause="cuda-missing", fix=TRY_IT)
                break
            if is_older(provided, wanted):
                summary = f"{needs}, and gets that of {provided}."
                symbol = f"__nvJitLinkComplete_{wanted.replace('.', '_')}"
                symptom = f"{name}: undefined symbol: {symbol}"
                yield wrong_copy(stack, host_gpu, linker, "cuda-missing", summary, symptom)
                break
    runtime, minimum = load.chosen("cudart"), stack.needs.minimum_cuda
    checks = not stack.launch.variables.get(stack.framework.skip_cuda_check)
    if not (runtime and minimum and checks):
        return
    version = load.cuda_version or ""
    if is_older(version, minimum):
        summary = f"{stack.title} needs CUDA {minimum} or later, and gets {load.cuda_version}."
        symptom = "Outdated CUDA installation found, and the job runs on the CPU"
        yield wrong_copy(stack, host_gpu, runtime, "cuda-missing", summary, symptom)
    elif release_tuple(minimum) > (*release_tuple(version), 0) and not stack.is_described:
        summary = f"{stack.title} needs CUDA {minimum} or later, and which it gets is not known."
        yield unknown(summary, stack.explain_choice(runtime), cause="cuda-missing", fix=TRY_IT)
