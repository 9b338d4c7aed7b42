"""The CUDA libraries in a folder, and in every folder that those point to."""

from collections.abc import Iterable

from gpufleet_agent.libraries import native
from gpufleet_agent.libraries.library import read_library
from gpufleet_agent.system import files, paths
from gpufleet_proto.facts_pb2 import Folder, Library

MAX_FOLDERS = 512
MAX_LIBRARIES_IN_FOLDER = 256


def read_folders(candidates: Iterable[str]) -> list[Folder]:
    """Read the candidates and their libraries' search folders. Irrelevant ones are left out."""
    queue = list(dict.fromkeys(candidates))
    seen: set[str] = set()
    folders = []
    for path in queue:
        if paths.comparable(path) in seen:
            continue
        seen.add(paths.comparable(path))
        if len(seen) > MAX_FOLDERS:
            why = f"{path} is past the {MAX_FOLDERS} folders that are read"
            folder = Folder(path=path, probe=files.unreadable(why))
        else:
            folder = _read_folder(path)
        if folder.libraries or folder.probe.state != folder.probe.READ:
            folders.append(folder)
        for library in folder.libraries:
            queue += search_folders(library)
    return folders


def search_folders(library: Library) -> list[str]:
    return [*library.rpath, *library.runpath]


def _read_folder(path: str) -> Folder:
    try:
        names = files.names_in(path)
    except OSError as error:
        return Folder(path=path, probe=files.unreadable(error))
    asked_for = list(filter(native.is_loadable_name, names))
    if len(asked_for) > MAX_LIBRARIES_IN_FOLDER:
        why = f"{path} has more than {MAX_LIBRARIES_IN_FOLDER} CUDA libraries"
        return Folder(path=path, probe=files.unreadable(why))
    libraries = (read_library(files.join(path, name)) for name in asked_for)
    return Folder(path=path, probe=files.read(), libraries=filter(None, libraries))
