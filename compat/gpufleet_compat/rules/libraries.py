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


def linked_libraries_load(stack: Stack, machine: HostGpu) -> Iterator[Finding]:
    """With no GPU only the import matters; with one, `opened_libraries_load` says it all."""
    if not machine.has_no_gpu or not stack.build.uses_cuda:
        return
    linked = [one for one in stack.load.process.missing.values() if one.fails_import]
    if any(nvidia.library_of(one.name) == "cuda" for one in linked):
        if machine.driver.libcuda_probe.state != Probe.READ:
            yield finding(
                "broken",
                "driver-missing",
                f"{stack.title} cannot even be imported without NVIDIA's driver.",
                evidence=["It is linked to the driver's library, and the machine has no GPU."],
                symptom=_import_error(stack, "libcuda.so.1"),
                fix=Fix("Install the CPU build of this release instead."),
            )
            return
    yield from _missing(
        stack, machine, [one for one in linked if one.name in missing_names(stack.load)]
    )


def opened_libraries_load(stack: Stack, machine: HostGpu) -> Iterator[Finding]:
    process = stack.load.process
    no_header = f"Neither the files under {stack.build.path} nor the catalogue say."
    if not stack.needs.cuda:
        yield unknown(
            f"The CUDA that {stack.title} needs is not known.",
            no_header,
            component="cuda",
            fix=RUN_IT,
        )
    elif (
        not stack.needs.cudnn
        and stack.framework.opens_cudnn
        and stack.needs.opens
        and not stack.is_described
    ):
        yield unknown(
            f"The cuDNN that {stack.title} needs is not known.",
            no_header,
            component="cudnn",
            fix=TRY_IT,
        )
    if not stack.build.entry_points:
        why = f"No library under {stack.build.path} could be read as one for this machine."
        yield unknown(
            f"Where {stack.title} looks for CUDA is not known.", why, component="cuda", fix=TRY_IT
        )
    yield from _missing(
        stack, machine, [process.missing[name] for name in missing_names(stack.load)]
    )
    yield from unreadable_libraries(stack, own=False)
    yield from _preloads_of_other_releases(stack)
    if not any(process.missing[name].doubts for name in missing_names(stack.load)):
        yield from _chosen_copies_come_first(stack)


def _preloads_of_other_releases(stack: Stack) -> Iterator[Finding]:
    """A preloaded library's symbols win over those of a linked one, whatever its soname."""
    process = stack.load.process
    for name, preload in process.preloaded.items():
        if name not in process.loaded and nvidia.is_nvidia_library(name):
            used = stack.load.chosen(nvidia.library_of(name))
            if used and used.needed_by:
                summary = f"{name} is preloaded, and may take the calls to {used.library.name}."
                yield unknown(
                    summary, stack.explain_choice(preload), component=component_of(name), fix=TRY_IT
                )


def _chosen_copies_come_first(stack: Stack) -> Iterator[Finding]:
    """What could not be read, ahead of a library in the search, may hold another copy of it.

    The driver's library belongs to the host, and has its own rule.
    """
    doubtful = [
        loaded
        for name, loaded in stack.load.process.loaded.items()
        if loaded.doubts and nvidia.is_nvidia_library(name) and nvidia.library_of(name) != "cuda"
    ]
    if doubtful:
        yield may_be_shadowed(stack, doubtful)


def unreadable_libraries(stack: Stack, *, own: bool) -> Iterator[Finding]:
    """The framework's own, or NVIDIA's. Those of the driver and of Windows are left to them."""
    for name, loaded in stack.load.process.loaded.items():
        in_site = paths.is_under(loaded.library.path, paths.parent(stack.build.path))
        # conda keeps a framework's libraries in the prefix.
        is_meant = in_site or not stack.loads_dlls
        if nvidia.is_nvidia_library(name):
            is_meant = not own and nvidia.library_of(name) != "cuda"
        if is_meant and not loaded.was_read:
            mend = Fix("If the file is damaged, install its package again.")
            yield unknown(
                f"{name} could not be read.",
                f"{loaded.library.probe.detail}.",
                component=component_of(name),
                fix=mend,
            )


def _missing(stack: Stack, machine: HostGpu, missing: list[Missing]) -> Iterator[Finding]:
    groups: dict[Cause, list[Missing]] = {"cuda-missing": [], "cudnn-missing": []}
    for one in missing:
        groups["cudnn-missing" if nvidia.is_cudnn(one.name) else "cuda-missing"].append(one)
    for cause, group in groups.items():
        if not group:
            continue
        certain = [one for one in group if not one.doubts]
        if not certain:
            yield may_be_missing(stack, group, cause)
            continue
        names = listed([one.name for one in certain])
        wanted = (
            f"CUDA {cuda_wanted(stack)}"
            if cause == "cuda-missing"
            else f"cuDNN {cudnn_wanted(stack, machine)}"
        )
        linked = [one for one in certain if one.fails_import]
        is_partial = not linked and all(
            nvidia.library_of(one.name) in stack.needs.on_demand for one in certain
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
            fix=for_missing(stack, machine),
        )


def _first_noticed(stack: Stack, missing: list[Missing]) -> str:
    """On Windows, TensorFlow's Python code tries the runtime before anything links."""
    runtimes = [one.name for one in missing if nvidia.library_of(one.name) == "cudart"]
    linked = [one.name for one in missing if one.fails_import]
    return runtimes[0] if runtimes and stack.install.os == "windows" else linked[0]


def _import_error(stack: Stack, name: str) -> str:
    if stack.install.os == "windows":
        return (
            f"ImportError: Could not find '{name.replace('libcuda.so.1', 'nvcuda.dll')}', "
            "or DLL load failed"
        )
    return f"ImportError: {name}: cannot open shared object file: No such file or directory"


def libraries_fit_each_other(stack: Stack, machine: HostGpu) -> Iterator[Finding]:
    load = stack.load
    linker = load.chosen("nvJitLink")
    for name, user in load.process.loaded.items():
        wanted = user.library.jitlink_interface
        if linker and linker.library.name in user.library.needed and wanted:
            provided = linker.library.jitlink_interface or minor_of(linker.library.version)
            if not provided:
                summary = (
                    f"{name} needs the nvJitLink of CUDA {wanted}; its own is of no known CUDA."
                )
                yield unknown(
                    summary, stack.explain_choice(linker), cause="cuda-missing", fix=TRY_IT
                )
                break
            if is_older(provided, wanted):
                summary = (
                    f"{name} needs the nvJitLink of CUDA {wanted}, and gets that of {provided}."
                )
                symptom = (
                    f"{name}: undefined symbol: __nvJitLinkComplete_{wanted.replace('.', '_')}"
                )
                yield wrong_copy(stack, machine, linker, "cuda-missing", summary, symptom)
                break
    runtime, minimum = load.chosen("cudart"), stack.needs.minimum_cuda
    checks = not stack.launch.variables.get(stack.framework.skip_cuda_check)
    if not (runtime and minimum and checks):
        return
    found = load.cuda_version or ""
    if is_older(found, minimum):
        summary = f"{stack.title} needs CUDA {minimum} or later, and gets {load.cuda_version}."
        symptom = "Outdated CUDA installation found, and the job runs on the CPU"
        yield wrong_copy(stack, machine, runtime, "cuda-missing", summary, symptom)
    elif release_tuple(minimum) > (*release_tuple(found), 0) and not stack.is_described:
        summary = f"{stack.title} needs CUDA {minimum} or later, and which it gets is not known."
        yield unknown(summary, stack.explain_choice(runtime), cause="cuda-missing", fix=TRY_IT)
