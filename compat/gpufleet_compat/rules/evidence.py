"""Findings and evidence about the loader's search, shared by the library rules."""

from collections.abc import Iterator

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.fixes.libraries import for_wrong_copy
from gpufleet_compat.host_gpu import HostGpu
from gpufleet_compat.loader.glibc import LIBRARY_PATH, PRELOAD, LoadedLibrary, Missing
from gpufleet_compat.loader.windows import PATH, is_from_store
from gpufleet_compat.model.findings import Component, Fix, finding, unknown
from gpufleet_compat.model.status import Cause
from gpufleet_compat.stack import Stack
from gpufleet_proto.verdicts_pb2 import Finding

_MAX_LISTED = 4
RUN_IT = Fix(
    "Run gpufleet check in a shell that is set up as for a job, which then goes by that shell's "
    "variables. The agent also learns them from the next job that it sees running."
)


def may_be_missing(stack: Stack, missing: list[Missing], cause: Cause) -> Finding:
    names = listed([library.name for library in missing])
    reasons = _reasons(stack, missing[0].doubts)
    summary = f"It needs {names}, which may or may not be on the library path."
    return unknown(summary, *reasons, cause=cause, fix=RUN_IT)


def may_be_shadowed(stack: Stack, chosen: list[LoadedLibrary]) -> Finding:
    names = listed([loaded.library.name for loaded in chosen])
    summary = f"It finds {names}, but a place that could not be read is searched first."
    evidence = [*_reasons(stack, chosen[0].doubts), stack.explain_choice(chosen[0])]
    return unknown(summary, *evidence, component=component_of(chosen[0].library.name), fix=RUN_IT)


def component_of(library: str) -> Component:
    """Return the part of a stack that a library's file belongs to."""
    if not nvidia.is_nvidia_library(library):
        return "framework"
    if nvidia.library_of(library) == "cuda":
        return "driver"
    return "cudnn" if nvidia.is_cudnn(library) else "cuda"


def listed(names: list[str]) -> str:
    return names[0] if len(names) == 1 else f"{names[0]} and {len(names) - 1} more"


def where_it_looked(stack: Stack, missing: list[Missing]) -> Iterator[str]:
    yield f"Not found: {', '.join(library.name for library in missing)}."
    yield from (f"{text[:1].upper()}{text[1:]}." for text in stack.environment.modules.failures)
    first = missing[0]
    copies = [library for _, library in stack.files.copies(first.name)]
    for copy in copies[:_MAX_LISTED]:
        yield f"There is {copy.path}, but the loader does not look there."
    others = [
        library
        for (_, name), library in stack.files.libraries.items()
        if name != first.name and nvidia.library_of(name) == nvidia.library_of(first.name)
    ]
    if not copies:
        for other in others[:_MAX_LISTED]:
            yield f"There is {other.path}, but it asks for that exact name."
    if stack.loads_dlls:
        yield from _dll_search(stack, first)
    elif not stack.is_described:
        caller = first.caller
        kind = "RUNPATH (so not the interpreter's RPATH)" if caller.has_runpath else "RPATH"
        path = ":".join(stack.load.process.library_path) or "empty"
        yield (
            f"{caller.name or 'The framework'} asks for it, and searches its {kind}, "
            f"{LIBRARY_PATH} ({path}) and ld.so.cache."
        )


def _dll_search(stack: Stack, missing: Missing) -> Iterator[str]:
    path = ";".join(stack.load.process.library_path) or "empty"
    places = ", ".join(f"{PATH} ({path})" if via == PATH else via for via in missing.searched)
    yield f"{missing.caller.name or 'The framework'} asks for it, and searches: {places}."
    if is_from_store(stack.environment):
        yield "Windows searches no PATH for the Microsoft Store's Python."
    elif PATH not in missing.searched:
        yield "From 3.8, Python does not search PATH for it."
    elif '"' in stack.launch.variables.get(PATH, ""):
        yield "The loader passes over the entries of PATH that are in quotes."


def wrong_copy(
    stack: Stack,
    host_gpu: HostGpu,
    chosen: LoadedLibrary,
    cause: Cause,
    summary: str,
    symptom: str,
    *evidence: str,
) -> Finding:
    """Return a broken finding, or an unknown one if an unread place is searched first."""
    details = [stack.explain_choice(chosen), *evidence]
    if chosen.doubts:
        reasons = _reasons(stack, chosen.doubts)
        summary += " Another copy may come first."
        return unknown(summary, *details, *reasons, cause=cause, fix=RUN_IT)
    if preload := _preload_behind(chosen):
        origin = stack.launch.last_to_set(PRELOAD)
        fix = Fix(f"Take {preload.library.path} out of {PRELOAD}, in {origin}.")
    else:
        fix = for_wrong_copy(stack, host_gpu, chosen)
    return finding("broken", cause, summary, evidence=details, symptom=symptom, fix=fix)


def _preload_behind(loaded: LoadedLibrary | None) -> LoadedLibrary | None:
    """Return the entry of LD_PRELOAD that is this library or brought it in."""
    while loaded and loaded.via != PRELOAD:
        loaded = loaded.needed_by
    return loaded


def _reasons(stack: Stack, doubts: tuple[str, ...]) -> list[str]:
    return [f"{text[0].upper()}{text[1:]}." for text in (*doubts, *stack.launch.doubts) if text]
