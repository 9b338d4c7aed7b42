"""Mending what Windows' loader cannot find, or finds in the wrong version."""

import re
from collections.abc import Sequence

from gpufleet_compat.catalogue.nvidia import is_cudnn
from gpufleet_compat.fixes import commands
from gpufleet_compat.fixes.installing import PIP_COMPONENTS, conda_specs
from gpufleet_compat.fixes.version_ranges import libraries_of, titles
from gpufleet_compat.host_gpu import HostGpu
from gpufleet_compat.loader.glibc import Loaded
from gpufleet_compat.loader.windows import APPLICATION, PATH, SYSTEM, is_from_store
from gpufleet_compat.model.findings import Fix
from gpufleet_compat.stack import Stack
from gpufleet_proto import paths

_PLAIN_NAME = re.compile(r"\w+\.dll", re.ASCII | re.IGNORECASE)
_EDIT_PATH = 'under "Edit environment variables for your account", and open a new terminal'
_NO_PATH_IN_STORE = (
    "The Microsoft Store's Python does not search PATH for DLLs. Use python.org's or conda's, or "
    "call os.add_dll_directory on each folder before the import."
)


def own_folder(stack: Stack) -> str | None:
    """One that this environment searches ahead of the machine's PATH, and no other does."""
    environment = stack.environment
    if stack.framework.dll_folder:
        return paths.join(stack.build.path, stack.framework.dll_folder)
    below = {"conda": "Library/bin", "venv": "Scripts"}.get(environment.kind)
    return paths.join(environment.path, below) if below and not is_from_store(environment) else None


def put_on_search_path(stack: Stack, supplied: Sequence[Loaded]) -> Fix:
    """`setx PATH` would cut a long PATH short, so the commands copy instead."""
    where = " and ".join(dict.fromkeys(one.folder for one in supplied))
    if is_from_store(stack.environment):
        return commands.fix(
            f"The copies are in {where}. {_NO_PATH_IN_STORE}", *_copies(stack, supplied)
        )
    return _or_copy(stack, f"Add {where} to Path, {_EDIT_PATH}.", supplied)


def put_first(stack: Stack, better: Loaded, chosen: Loaded) -> Fix:
    if chosen.via != PATH or _is_its_own(stack, chosen):
        return Fix(
            f"{_remove(chosen)} Then the right copy, in {better.folder}, is used if that folder "
            "is on Path."
        )
    advice = (
        f"Put {better.folder} ahead of {chosen.folder} on Path. The machine's entries come "
        "before an account's."
    )
    return _or_copy(stack, advice, [better])


def install(
    stack: Stack, machine: HostGpu, names: Sequence[str], shadowed_by: Loaded | None = None
) -> Fix:
    environment = stack.environment
    libraries = libraries_of(names)
    is_bundled = stack.framework.brings_cuda and not stack.install.conda_package
    if is_bundled or not libraries <= PIP_COMPONENTS.keys():
        return commands.fix(
            "Some of its own files are gone or changed. Install it again.",
            commands.reinstall(stack),
        )
    what = " and ".join(titles(stack, machine, libraries))
    comes_first = shadowed_by and shadowed_by.via in (APPLICATION, SYSTEM)
    removal = f" {_remove(shadowed_by)}" if shadowed_by and comes_first else ""
    if environment.kind == "conda":
        step = commands.conda_install(
            environment, conda_specs(stack, machine, libraries), os="windows"
        )
        return commands.fix(f"Install {what} in this environment.{removal}", step)
    if is_from_store(environment):
        return Fix(f"Install {what} from NVIDIA. {_NO_PATH_IN_STORE}")
    ahead = f", ahead of {shadowed_by.folder}" if shadowed_by and not comes_first else ""
    return Fix(
        f"Install {what} from NVIDIA; other versions can stay. Put the bin folder on Path{ahead}, "
        f"{_EDIT_PATH}.{removal}"
    )


def _is_its_own(stack: Stack, loaded: Loaded) -> bool:
    return paths.is_under(loaded.folder, stack.environment.path)


def _remove(chosen: Loaded) -> str:
    return f"Remove the copy in {chosen.folder}, which is searched first."


def _or_copy(stack: Stack, advice: str, supplied: Sequence[Loaded]) -> Fix:
    copying = commands.fix(
        f"{advice} Or copy the DLLs into this environment.", *_copies(stack, supplied)
    )
    return copying if copying.commands else Fix(advice)


def _copies(stack: Stack, supplied: Sequence[Loaded]) -> list[str]:
    target = own_folder(stack)
    names = [(one.folder, one.library.name) for one in supplied]
    if not target or not all(_PLAIN_NAME.fullmatch(name) for _, name in names):
        return []
    # Only after a wildcard does /i make xcopy take a target that is not there yet for a folder.
    sources = dict.fromkeys(
        paths.join(folder, "cudnn*.dll" if is_cudnn(name) else f"{name[:-4]}*.dll")
        for folder, name in names
    )
    return [commands.line(stack, ["xcopy", "/y", "/i", source, target]) for source in sources]
