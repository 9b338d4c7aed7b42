"""What every program on the host can load, and the toolkits installed beside it."""

import os
import re
from collections.abc import Iterator

from gpufleet_agent.libraries import native
from gpufleet_agent.libraries.compilers import read_compiler_parts, toolkit_version
from gpufleet_agent.libraries.folders import read_folders, search_folders
from gpufleet_agent.libraries.library import read_library
from gpufleet_agent.libraries.shared_object import is_relevant
from gpufleet_agent.system import files
from gpufleet_proto.facts_pb2 import Library, SystemLibraries, Toolkit

_MAX_TOOLKITS_IN_FOLDER = 64


def read_system(root: str = "") -> SystemLibraries:
    defaults = dict.fromkeys(native.default_folders(root))
    system = SystemLibraries(
        probe=files.read(), default_folders=defaults, glibc_version=native.glibc_version()
    )
    try:
        system.cache.extend(_cached_libraries(root))
    except FileNotFoundError:
        pass
    except OSError as error:
        system.probe.CopyFrom(files.unreadable(error))
    roots = native.registered_toolkits(root)
    roots += [path for parent in native.toolkit_parents(root) for path in toolkit_roots(parent)]
    for path in dict.fromkeys(map(files.real_path, roots)):
        marks = (f"bin/{native.PTXAS}", "lib64", "nvvm", "version.json", "version.txt")
        if any(files.exists(files.join(path, mark)) for mark in marks):
            system.toolkits.append(
                Toolkit(path=files.printable_path(path), version=toolkit_version(path))
            )
    candidates = [*system.default_folders]
    candidates += [folder for path in roots for folder in native.toolkit_folders(path)]
    candidates += [folder for library in system.cache for folder in search_folders(library)]
    system.folders.extend(read_folders(candidates))
    system.folders.extend(read_compiler_parts(roots))
    return system


def toolkit_roots(parent: str) -> list[str]:
    """Return the subfolders whose names suggest a CUDA toolkit or an unpacked cuDNN."""
    return [
        path
        for path in files.paths_in(parent)
        if re.match(r"cuda|cudnn", os.path.basename(path), re.IGNORECASE) and files.is_dir(path)
    ][:_MAX_TOOLKITS_IN_FOLDER]


def _cached_libraries(root: str) -> Iterator[Library]:
    for name, path in native.cache_entries(root):
        if is_relevant(name) and (library := read_library(path)):
            library.name = name
            yield library
