"""Fixes for DLLs that Windows' loader cannot find, or finds in the wrong version."""

import re
from collections.abc import Sequence

from gpufleet_compat.catalogue.nvidia import is_cudnn
from gpufleet_compat.fixes import steps
from gpufleet_compat.fixes.installing import PIP_COMPONENTS, conda_specs
from gpufleet_compat.fixes.version_ranges import libraries_of, titles
from gpufleet_compat.host_gpu import HostGpu
from gpufleet_compat.loader.glibc import LoadedLibrary
from gpufleet_compat.loader.windows import APPLICATION, PATH, SYSTEM, is_from_store
from gpufleet_compat.model.findings import Fix
from gpufleet_compat.stack import Stack
from gpufleet_proto import paths
from gpufleet_proto.verdicts_pb2 import Step

_PLAIN_NAME = re.compile(r"\w+\.dll", re.ASCII | re.IGNORECASE)
_EDIT_PATH = 'under "Edit environment variables for your account", and open a new terminal'
_NO_PATH_IN_STORE = (
    "The Microsoft Store's Python does not search PATH for DLLs. Use python.org's or conda's, or "
    "call os.add_dll_directory on each folder before the import."
)


def own_folder(stack: Stack) -> str | None:
    """Return a folder that only this environment searches, and ahead of the system PATH."""
    environment = stack.environment
    if stack.framework.dll_folder:
        return paths.join(stack.build.path, stack.framework.dll_folder)
    below = {"conda": "Library/bin", "venv": "Scripts"}.get(environment.kind)
    return paths.join(environment.path, below) if below and not is_from_store(environment) else None


def put_on_search_path(stack: Stack, supplied: Sequence[LoadedLibrary]) -> Fix:
    """Return a fix that makes DLLs loadable. It copies: `setx PATH` truncates a long PATH."""
    where = " and ".join(dict.fromkeys(dll.folder for dll in supplied))
    if is_from_store(stack.environment):
        advice = f"The copies are in {where}. {_NO_PATH_IN_STORE}"
        return steps.fix(stack, advice, *_copying(stack, supplied))
    return _or_copy(stack, f"Add {where} to Path, {_EDIT_PATH}.", supplied)


def put_first(stack: Stack, better: LoadedLibrary, chosen: LoadedLibrary) -> Fix:
    if chosen.via != PATH or paths.is_under(chosen.folder, stack.environment.path):
        result = f"Then the right copy, in {better.folder}, is used if that folder is on Path."
        return Fix(f"{_removal_advice(chosen)} {result}")
    advice = (
        f"Put {better.folder} ahead of {chosen.folder} on Path. The machine's entries come "
        "before an account's."
    )
    return _or_copy(stack, advice, [better])


def install(
    stack: Stack, host_gpu: HostGpu, names: Sequence[str], shadowed_by: LoadedLibrary | None = None
) -> Fix:
    environment = stack.environment
    libraries = libraries_of(names)
    is_bundled = stack.framework.brings_cuda and not stack.install.conda_package
    if is_bundled or not libraries <= PIP_COMPONENTS.keys():
        advice = "Some of its own files are gone or changed. Install it again."
        return steps.fix(stack, advice, steps.reinstall_framework(stack))
    what = " and ".join(titles(stack, host_gpu, libraries))
    comes_first = shadowed_by and shadowed_by.via in (APPLICATION, SYSTEM)
    removal = f" {_removal_advice(shadowed_by)}" if shadowed_by and comes_first else ""
    if environment.kind == "conda":
        specs = conda_specs(stack, host_gpu, libraries)
        step = steps.conda_install(*specs)
        return steps.fix(stack, f"Install {what} in this environment.{removal}", step)
    if is_from_store(environment):
        return Fix(f"Install {what} from NVIDIA. {_NO_PATH_IN_STORE}")
    ahead = f", ahead of {shadowed_by.folder}" if shadowed_by and not comes_first else ""
    return Fix(
        f"Install {what} from NVIDIA; other versions can stay. Put the bin folder on Path{ahead}, "
        f"{_EDIT_PATH}.{removal}"
    )


def _removal_advice(chosen: LoadedLibrary) -> str:
    return f"Remove the copy in {chosen.folder}, which is searched first."


def _or_copy(stack: Stack, advice: str, supplied: Sequence[LoadedLibrary]) -> Fix:
    both = f"{advice} Or copy the DLLs into this environment."
    copying = steps.fix(stack, both, *_copying(stack, supplied))
    return copying if copying.commands else Fix(advice)


def _copying(stack: Stack, supplied: Sequence[LoadedLibrary]) -> list[Step]:
    target = own_folder(stack)
    names = [(dll.folder, dll.library.name) for dll in supplied]
    if not target or not all(_PLAIN_NAME.fullmatch(name) for _, name in names):
        return []
    # xcopy's /i treats a missing target as a folder only if the source has a wildcard.
    return [
        steps.copy_into(target, folder, "cudnn*.dll" if is_cudnn(name) else f"{name[:-4]}*.dll")
        for folder, name in names
    ]
