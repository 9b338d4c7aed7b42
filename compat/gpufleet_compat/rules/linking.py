"""Whether compiled code finds every library, version and symbol that it needs."""

from collections.abc import Iterator
from dataclasses import replace

from gpufleet_compat.addon import Addon
from gpufleet_compat.fixes.libraries import for_wrong_copy
from gpufleet_compat.fixes.linking import Importer, is_cuda_library
from gpufleet_compat.frameworks.addon_modules import Loaded
from gpufleet_compat.host_gpu import HostGpu
from gpufleet_compat.loader.glibc import BY_PATH, PRELOAD, LoadedLibrary, Process
from gpufleet_compat.loader.linking import LinkFault, faults_of
from gpufleet_compat.loader.start import Shipped, modules_of, start
from gpufleet_compat.loader.windows import DllProcess
from gpufleet_compat.model.status import rank
from gpufleet_compat.rules.link_findings import link_finding
from gpufleet_compat.stack import Stack
from gpufleet_proto.facts_pb2 import Probe
from gpufleet_proto.verdicts_pb2 import Finding


def own_libraries_load(stack: Stack, host_gpu: HostGpu) -> Iterator[Finding]:
    """Report the first of a framework's libraries that fails. CUDA's absence has its own rule."""
    on_gpu = stack.build.uses_cuda and host_gpu.gpu
    entry_points = {entry.path for entry in stack.build.entry_points}
    read_already = {loaded.library.path for loaded in stack.load.process.loaded.values()}
    faults = [
        fault
        for fault in stack.link_faults
        if on_gpu or fault.opened.library.path in entry_points
        if not (on_gpu and fault.user.path in read_already and fault.user.probe.detail)
    ]
    if not faults:
        return
    faults = _of_worst_opening(faults)
    importer = Importer.of_stack(stack)
    provider, opened = faults[0].provider, faults[0].opened
    fix = None
    if provider and provider.library.name in stack.load.process.loaded:
        if is_cuda_library(provider.library.name) and provider.via != PRELOAD:
            fix = for_wrong_copy(stack, host_gpu, provider)
    by_name = opened.via != BY_PATH and opened.library.path not in entry_points
    symptom = stack.symptom("not-opened", name=opened.library.name) if by_name else ""
    yield link_finding(importer, faults, "broken", symptom, fix)


def modules_load(addon: Addon) -> Iterator[Finding]:
    """Report the worst failure among the modules that a distribution loads."""
    stack = addon.stack
    modules = sorted(addon.selection.loaded, key=lambda loaded: rank(loaded.status))
    if not modules or (stack and addon.is_framework and stack.link_faults):
        return
    comes_after = stack and (
        addon.is_framework or stack.build.framework in addon.distribution.frameworks
    )
    process, failures = _import(addon, modules, stack if comes_after else None)
    if failures and stack and not comes_after:
        # Something else imports it, perhaps after the framework.
        if not _import(addon, modules, stack)[1]:
            return
    if not failures:
        return
    module, faults = min(failures, key=lambda failure: bool(failure[1][0].doubts))
    found = link_finding(Importer.of_addon(addon, process), faults, module.status, module.symptom)
    if len(failures) > 1:
        found.evidence.append(f"{len(failures)} of its modules fail.")
    yield found


def some_gpu_module_loads(addon: Addon) -> Iterator[Finding]:
    """Report a distribution that picks among its modules for a GPU, if none of them can load."""
    failures = []
    for candidate in addon.candidates:
        # Each in a process of its own, as one failure would hide the next.
        process, failed = _import(addon, [candidate], None)
        if not failed:
            return
        failures.append((process, *failed[0]))
    if not failures:
        return
    # One that may load after all leaves the whole in doubt.
    process, module, faults = max(failures, key=lambda failure: bool(failure[2][0].doubts))
    found = link_finding(Importer.of_addon(addon, process), faults, module.status, module.symptom)
    if len(failures) > 1:
        found.evidence.append(f"Each of its {len(failures)} modules for a GPU has such a fault.")
    yield found


def _import(
    addon: Addon, modules: list[Loaded], after: Stack | None
) -> tuple[Process, list[tuple[Loaded, list[LinkFault]]]]:
    """Replay the import, and return each module that fails with its faults."""
    global_scope: list[LoadedLibrary] = []
    if after:
        process, global_scope = after.whole_process.continued(), after.global_scope
    else:
        loads_dlls = addon.os == "windows" and not addon.is_described
        process = start(addon.files.whole, addon.launch.variables, loads_dlls)
    process.shipped = Shipped(addon.files.whole, addon.imports, addon.name, addon.package.requires)
    for module in modules:
        process.import_module(module.module.library)
    also_global = modules_of(addon.imports, {addon.name, *addon.distribution.imports})
    also_global |= {
        loaded.library.path
        for opening in process.openings
        for name in opening.added
        if (loaded := process.loaded[name]).via == BY_PATH
    }
    by_path = {module.module.library.path: module for module in reversed(modules)}
    failures = []
    for opening in process.openings:
        faults = faults_of(process, opening, global_scope, also_global)
        if faults := [f for fault in faults if (f := _as_known(addon, process, after, fault))]:
            failures.append((by_path[opening.roots[0]], faults))
    alternatives = [failure for failure in failures if failure[0].any_of]
    failures = [failure for failure in failures if not failure[0].any_of]
    if alternatives and len(alternatives) == sum(module.any_of for module in modules):
        # The one that finds its libraries is the one that was meant to load.
        failures.append(min(alternatives, key=lambda failure: bool(failure[1][0].missing)))
    return process, sorted(failures, key=lambda failure: rank(failure[0].status))


def _as_known(
    addon: Addon, process: Process, after: Stack | None, fault: LinkFault
) -> LinkFault | None:
    """Return the fault with any further doubt, or None if it is not this rule's to report."""
    if not fault.missing:
        return fault
    if after and fault.missing in after.whole_process.missing:
        return None
    if fault.opened.library.symbols_probe.state != Probe.READ:
        return None
    # A build from the catalogue comes with no libraries but CUDA's.
    is_from_catalogue = addon.is_described or (after and not after.was_examined)
    if is_from_catalogue and not is_cuda_library(fault.missing):
        return None
    if isinstance(process, DllProcess) and (copies := process.files.copies(fault.missing)):
        doubt = f"its own code may add the folder of {copies[0][1].path} to the search"
        return replace(fault, doubts=(*fault.doubts, doubt))
    return fault


def _of_worst_opening(faults: list[LinkFault]) -> list[LinkFault]:
    first = min(faults, key=lambda fault: bool(fault.doubts))
    return [first, *(f for f in faults if f.opened is first.opened and f is not first)]
