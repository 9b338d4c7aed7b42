"""What NVIDIA's installers do to a Windows Snapshot: each release has a folder, named on PATH."""

from collections.abc import Iterable, Iterator, MutableMapping

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.described import synthetic_facts
from gpufleet_compat.host_gpu import all_folders
from gpufleet_compat.loader.windows import PATH
from gpufleet_compat.model.repeated_fields import remove_where
from gpufleet_compat.model.versions import prefix_matches
from gpufleet_proto import paths
from gpufleet_proto.facts_pb2 import Library, Snapshot
from gpufleet_proto.variables import entries_in


def change_toolkit(snapshot: Snapshot, old: str, new: str) -> None:
    for toolkit in snapshot.system.toolkits:
        if old and toolkit.version and prefix_matches(toolkit.version, old):
            _uninstall(snapshot, toolkit.path)
    if new:
        folder = paths.join(nvidia.windows_toolkit(new), "bin")
        add_folder(
            snapshot, folder, synthetic_facts.toolkit_libraries(new, "windows", f"CUDA {new}")
        )


def add_folder(snapshot: Snapshot, folder: str, libraries: Iterable[Library]) -> None:
    """First on the machine's PATH, and so behind only what activation adds."""
    snapshot.system.folders.append(synthetic_facts.folder_of(folder, libraries))
    for environment, variables in _with_path(snapshot):
        entries = entries_in(variables[PATH], "windows")
        own = [entry for entry in entries if paths.is_under(entry, environment)]
        variables[PATH] = ";".join([*own, folder, *(one for one in entries if one not in own)])


def _uninstall(snapshot: Snapshot, root: str) -> None:
    """A cuDNN that was copied into it stays on disk, but is no longer on PATH."""
    for folder in all_folders(snapshot):
        if paths.is_under(folder.path, root):
            remove_where(folder.libraries, lambda library: not nvidia.is_cudnn(library.name))
    for _, variables in _with_path(snapshot):
        entries = entries_in(variables[PATH], "windows")
        variables[PATH] = ";".join(one for one in entries if not paths.is_under(one, root))


def _with_path(snapshot: Snapshot) -> Iterator[tuple[str, MutableMapping[str, str]]]:
    for environment in snapshot.environments:
        for source in environment.variable_sources:
            if PATH in source.variables:
                yield environment.path, source.variables
