"""Edits that remove or install a host's CUDA toolkit or cuDNN in a Snapshot."""

from collections.abc import Callable, Iterable, Iterator, MutableMapping

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.described.facts import synthetic
from gpufleet_compat.frameworks import FRAMEWORKS
from gpufleet_compat.host_gpu import HostGpu, all_folders
from gpufleet_compat.loader.windows import PATH
from gpufleet_compat.model.repeated_fields import remove_where
from gpufleet_compat.model.versions import prefix_matches, release_tuple
from gpufleet_proto import paths
from gpufleet_proto.facts_pb2 import Folder, Library, Snapshot
from gpufleet_proto.variables import entries_in

_DEFAULT_TOOLKIT = "/usr/local/cuda"
_NOT_THE_TOOLKITS = {"cuda", "nccl"}.union(*(f.library_prefixes for f in FRAMEWORKS.values()))


def change_toolkit(snapshot: Snapshot, old: str, new: str) -> None:
    if snapshot.host.os == "windows":
        _change_windows_toolkit(snapshot, old, new)
        return

    def home_of(library: Library) -> str:
        return (library.real_path or library.path).rpartition("/")[0]

    libraries = [
        *snapshot.system.cache,
        *(library for folder in _host_folders(snapshot) for library in folder.libraries),
    ]
    toolkits = snapshot.system.toolkits
    roots = tuple(f"{toolkit.path}/" for toolkit in toolkits if _is_release(toolkit.version, old))
    # A distribution's toolkit has no folder of its own, so its runtime shows where it is.
    homes = {
        home_of(library)
        for library in libraries
        if nvidia.library_of(library.name) == "cudart" and _is_release(library.version, old)
    }

    def is_removed(library: Library) -> bool:
        name = nvidia.library_of(library.name)
        if nvidia.is_cudnn(library.name) or name.partition("_")[0] in _NOT_THE_TOOLKITS:
            return False
        # A new toolkit takes over the link at /usr/local/cuda.
        is_relinked = bool(new) and library.path.startswith(f"{_DEFAULT_TOOLKIT}/")
        return is_relinked or home_of(library) in homes or f"{home_of(library)}/".startswith(roots)

    added = synthetic.toolkit_libraries(new, "linux", f"CUDA {new}") if new else []
    _replace_libraries(snapshot, is_removed, added)
    for folder in _host_folders(snapshot):
        is_old = f"{folder.path}/".startswith(roots) or any(
            _is_release(part.version, old) for part in folder.compiler_parts
        )
        if is_old or (new and folder.path == _DEFAULT_TOOLKIT):
            del folder.compiler_parts[:]
    if new:
        snapshot.system.folders.append(synthetic.compiler(_DEFAULT_TOOLKIT, new))


def change_cudnn(snapshot: Snapshot, old: str, new: str) -> None:
    """Remove cuDNN `old` and install `new`, which overwrites any release of the same major."""

    def is_removed(library: Library) -> bool:
        if not nvidia.is_cudnn(library.name):
            return False
        major = nvidia.major_of(library.name)
        version = library.version if release_tuple(library.version) else major
        return bool((old and prefix_matches(version, old)) or (new and prefix_matches(major, new)))

    os = HostGpu(snapshot, None).os
    libraries = synthetic.cudnn_libraries(new, os, f"cuDNN {new}") if new else []
    _replace_libraries(snapshot, is_removed, libraries)
    if libraries and os == "windows":
        _add_to_path(snapshot, rf"C:\Program Files\NVIDIA\CUDNN\v{new}\bin", libraries)


def _is_release(version: str, release: str) -> bool:
    return bool(release and version) and prefix_matches(version, release)


def _replace_libraries(
    snapshot: Snapshot, is_removed: Callable[[Library], bool], new: list[Library]
) -> None:
    """Replace libraries in the loader's cache and in folders, except versioned toolkit folders."""
    is_toolkit = any(nvidia.library_of(library.name) == "cudart" for library in new)
    for folder in _host_folders(snapshot):
        if remove_where(folder.libraries, is_removed):
            parts = folder.path.split("/")
            is_versioned = any(part[-1:].isdigit() and "cuda-" in part for part in parts)
            if not (is_versioned and is_toolkit):
                folder.libraries.extend(new)
    remove_where(snapshot.system.cache, is_removed)
    for library in reversed(new):
        snapshot.system.cache.insert(0, library)


def _host_folders(snapshot: Snapshot) -> Iterator[Folder]:
    """Yield the folders outside environments, so that pip's and conda's copies are left alone."""
    yield from snapshot.system.folders
    for environment in snapshot.environments:
        own = (environment.path, *(site.path for site in environment.sites))
        for folder in environment.folders:
            if not any(paths.is_under(folder.path, path) for path in own):
                yield folder


def _change_windows_toolkit(snapshot: Snapshot, old: str, new: str) -> None:
    """Change the toolkit as NVIDIA's installers do: each release has a folder on PATH."""
    for toolkit in snapshot.system.toolkits:
        if _is_release(toolkit.version, old):
            _uninstall(snapshot, toolkit.path)
    if new:
        folder = paths.join(nvidia.windows_toolkit(new), "bin")
        _add_to_path(snapshot, folder, synthetic.toolkit_libraries(new, "windows", f"CUDA {new}"))


def _add_to_path(snapshot: Snapshot, folder: str, libraries: Iterable[Library]) -> None:
    """Put a folder first on the host's PATH, behind only what activation adds."""
    snapshot.system.folders.append(synthetic.folder_of(folder, libraries))
    for environment, variables in _with_path(snapshot):
        entries = entries_in(variables[PATH], "windows")
        own = [entry for entry in entries if paths.is_under(entry, environment)]
        variables[PATH] = ";".join([*own, folder, *(e for e in entries if e not in own)])


def _uninstall(snapshot: Snapshot, root: str) -> None:
    """Remove a Windows toolkit. A cuDNN that was copied into it stays on disk, but off PATH."""
    for folder in all_folders(snapshot):
        if paths.is_under(folder.path, root):
            remove_where(folder.libraries, lambda library: not nvidia.is_cudnn(library.name))
    for _, variables in _with_path(snapshot):
        entries = entries_in(variables[PATH], "windows")
        variables[PATH] = ";".join(entry for entry in entries if not paths.is_under(entry, root))


def _with_path(snapshot: Snapshot) -> Iterator[tuple[str, MutableMapping[str, str]]]:
    for environment in snapshot.environments:
        for source in environment.variable_sources:
            if PATH in source.variables:
                yield environment.path, source.variables
