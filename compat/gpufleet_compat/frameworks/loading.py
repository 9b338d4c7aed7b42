"""Steps that several frameworks take to open their libraries on Linux."""

from collections.abc import Iterator, Sequence

from gpufleet_compat.frameworks.install import Install
from gpufleet_compat.loader.glibc import LoadedLibrary, Process
from gpufleet_compat.model.versions import release_tuple
from gpufleet_proto.facts_pb2 import Library


def open_entry_points(process: Process, entry_points: Sequence[Library]) -> list[LoadedLibrary]:
    """Open the entry points. With none, return a blank caller, which searches the usual places."""
    return [process.open_file(entry) for entry in entry_points] or [LoadedLibrary(Library())]


def preload(process: Process, install: Install, libraries: Sequence[str], cuda: str | None) -> None:
    """Open pip's copies by path, as a framework's Python code does."""
    for name in libraries:
        if copy := next(_pip_copies(process, install, name, cuda), None):
            process.open_file(copy, at_import=False)


def _pip_copies(
    process: Process, install: Install, stem: str, cuda: str | None
) -> Iterator[Library]:
    own_major = f"/nvidia/cu{release_tuple(cuda or '0')[0]}/"
    for site in install.imports.sites:
        for (folder, name), library in process.files.libraries.items():
            component = folder.removeprefix(f"{site.path}/nvidia/")
            is_other_major = component[2:4].isdigit() and own_major not in folder
            # cuSPARSELt's first wheels put it beside the nvidia folder.
            is_pips = component != folder or folder == f"{site.path}/{stem.lower()}/lib"
            if is_pips and name.startswith(f"lib{stem}.so.") and not is_other_major:
                yield library
