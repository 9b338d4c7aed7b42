"""Fixes for libraries that the loader cannot find, or finds in the wrong version."""

import re
from collections.abc import Sequence

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.fixes import dlls, steps
from gpufleet_compat.fixes.installing import PIP_COMPONENTS, from_pip, install_libraries
from gpufleet_compat.fixes.library_paths import file_patterns, put_on_search_path
from gpufleet_compat.fixes.modules import by_modules
from gpufleet_compat.fixes.standalone import for_standalone
from gpufleet_compat.fixes.version_ranges import cudnn_suits, libraries_of, titles
from gpufleet_compat.host_gpu import HostGpu
from gpufleet_compat.loader.glibc import LIBRARY_PATH, LoadedLibrary
from gpufleet_compat.loader.windows import ZLIB, is_visual_cpp
from gpufleet_compat.model.findings import Fix
from gpufleet_compat.model.versions import is_older
from gpufleet_compat.stack import Load, Stack
from gpufleet_proto import paths
from gpufleet_proto.facts_pb2 import Library
from gpufleet_proto.verdicts_pb2 import Step


def missing_names(load: Load) -> list[str]:
    """Return missing CUDA and cuDNN files. libcuda, zlib and Visual C++ have their own rules."""
    return [
        name
        for name in load.process.missing
        if nvidia.library_of(name) != "cuda" and name != ZLIB and not is_visual_cpp(name)
    ]


def _usable_copies(stack: Stack, host_gpu: HostGpu, name: str) -> dict[str, Library]:
    """Return the copies of a library by folder, without a cuDNN that would not suit."""
    return {
        folder: copy
        for folder, copy in stack.files.copies(name)
        if not nvidia.is_cudnn(name) or cudnn_suits(stack, host_gpu, copy)
    }


def stray_folders(stack: Stack, host_gpu: HostGpu) -> list[str]:
    """Return folders off the search path that hold the missing libraries and their dependencies."""
    folders: list[str] = []
    while supplier := next(
        (
            folder
            for name in missing_names(stack.load_with(last=folders))
            for folder in _usable_copies(stack, host_gpu, name)
            if folder not in folders
        ),
        None,
    ):
        folders.append(supplier)
    return folders


def _lacking(stack: Stack, host_gpu: HostGpu) -> set[str]:
    cudnn = stack.load.cudnn
    unsuitable = [] if not cudnn or cudnn_suits(stack, host_gpu, cudnn.library) else [cudnn]
    return {*missing_names(stack.load), *(loaded.library.name for loaded in unsuitable)}


def for_missing(stack: Stack, host_gpu: HostGpu) -> Fix:
    if fix := by_modules(stack, lambda trial: _lacking(trial, host_gpu)):
        return fix
    nowhere = [name for name in missing_names(stack.load) if not stack.files.copies(name)]
    if nowhere and (fix := for_standalone(stack, nowhere)):
        return fix
    if stack.is_described:
        return _for_described_stack(stack, host_gpu, missing_names(stack.load))
    if stack.loads_dlls:
        return _for_missing_dlls(stack, host_gpu)
    folders = stray_folders(stack, host_gpu)
    fixed = stack.load_with(last=folders)
    # A symlink's $ORIGIN is its own folder, so the copies' dependencies must be linked too.
    supplied = [
        lib for name, lib in fixed.process.loaded.items() if name not in stack.load.process.loaded
    ]
    folders = list(dict.fromkeys(lib.folder for lib in supplied))
    advice: list[str] = []
    needed: list[Step] = []
    if still_missing := missing_names(fixed):
        installation = install_libraries(stack, host_gpu, still_missing)
        advice.append(installation.advice)
        needed += installation.steps
    if folders:
        places = (re.sub(r"(?<=/nvidia)/\w+/lib$", "", folder) for folder in folders)
        where = " and ".join(dict.fromkeys(places))
        advice.append(f"Let it reach the copies in {where}, where the loader does not look.")
        sources = {folder: file_patterns(supplied, folder) for folder in folders}
        needed += put_on_search_path(stack, sources)
    return steps.fix(stack, " ".join(advice), *needed)


def _for_missing_dlls(stack: Stack, host_gpu: HostGpu) -> Fix:
    """Return the fix on Windows. Stray folders count whole, as the search may not include PATH."""
    folders = stray_folders(stack, host_gpu)
    wanted = [*missing_names(stack.load), *stack.load_with(last=folders).process.loaded]
    supplied = {
        name: LoadedLibrary(copy, folder)
        for folder in reversed(folders)
        for name in wanted
        if name not in stack.load.process.loaded
        if (copy := _usable_copies(stack, host_gpu, name).get(folder))
    }
    absent = [name for name in missing_names(stack.load) if name not in supplied]
    if absent and stack.environment.kind == "conda" and not stack.framework.brings_cuda:
        # conda brings a cuDNN along with CUDA.
        absent += filter(nvidia.is_cudnn, supplied)
        supplied = {name: dll for name, dll in supplied.items() if not nvidia.is_cudnn(name)}
    parts = [dlls.install(stack, host_gpu, absent)] if absent else []
    parts += [dlls.put_on_search_path(stack, list(supplied.values()))] if supplied else []
    needed = [step for part in parts for step in part.steps]
    return steps.fix(stack, " ".join(part.advice for part in parts), *needed)


def for_wrong_copy(stack: Stack, host_gpu: HostGpu, chosen: LoadedLibrary) -> Fix:
    """Return the fix for a loaded library that is too old, too new or of a mismatched release."""
    name = chosen.library.name
    if stack.is_described:
        return _for_described_stack(stack, host_gpu, [name])
    if fix := by_modules(stack, lambda trial: _lacking(trial, host_gpu)):
        return fix
    better = [
        LoadedLibrary(copy, folder)
        for folder, copy in _usable_copies(stack, host_gpu, name).items()
        if paths.key(folder) != paths.key(chosen.folder)
        if nvidia.is_cudnn(name) or _is_newer(copy, chosen.library)
    ]
    if stack.loads_dlls:
        if better:
            return dlls.put_first(stack, better[0], chosen)
        return dlls.install(stack, host_gpu, [name], shadowed_by=chosen)
    for folder in (copy.folder for copy in better):
        loaded = stack.load_with(first=[folder]).process.loaded.get(name)
        if loaded and loaded.folder == folder:
            advice = f"Put the right copy, in {folder}, ahead of the one in {chosen.folder}."
            step = steps.prepend(LIBRARY_PATH, folder)
            return steps.fix(stack, f"{advice} Then activate the environment again.", step)
    return install_libraries(stack, host_gpu, [name], shadowed_by=chosen)


def _is_newer(copy: Library, than: Library) -> bool:
    return is_older(than.jitlink_interface or than.version, copy.jitlink_interface or copy.version)


def _for_described_stack(stack: Stack, host_gpu: HostGpu, names: Sequence[str]) -> Fix:
    """Return the fix for a described stack, which has no paths to put into a command."""
    libraries = libraries_of(names)
    what = " and ".join(titles(stack, host_gpu, libraries))
    if stack.install.os == "windows":
        return Fix(f"Install {what}, and put the bin folder on PATH. Other versions can stay.")
    row = stack.needs.row
    none_loaded = stack.load.process.loaded.keys().isdisjoint(names)
    if none_loaded and all(stack.files.copies(name) for name in names):
        folders = '$(python -c "import nvidia; print(nvidia.__path__[0])")/*/lib'
        export = f"export {LIBRARY_PATH}=$(printf '%s:' {folders})${LIBRARY_PATH}"
        advice = "pip's copies lie where this release does not look. Name their folders."
        return Fix(advice, (export,))
    if row and "cusolver" in row.nvidia_folders and libraries <= PIP_COMPONENTS.keys():
        advice = f"Install {what} from pip, and take any other copy off {LIBRARY_PATH}."
        return steps.fix(stack, advice, from_pip(stack, host_gpu, libraries)[0])
    return Fix(
        f"Install {what}, and put the lib64 folder on {LIBRARY_PATH}. Other versions can stay."
    )
