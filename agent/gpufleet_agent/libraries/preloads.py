"""The files that LD_PRELOAD names."""

import contextlib

from gpufleet_agent.libraries import native
from gpufleet_agent.libraries.elf import Elf
from gpufleet_agent.libraries.folders import search_folders
from gpufleet_agent.libraries.library import read_library
from gpufleet_agent.libraries.shared_object import may_be_cuda
from gpufleet_agent.system import files
from gpufleet_proto.facts_pb2 import Environment, Library
from gpufleet_proto.variables import UNKNOWABLE, preloads_in


def read_preloads(environment: Environment, host_root: str) -> list[Library]:
    """Return each file, named by its soname. A bare name is looked for in every search folder."""
    values = [source.variables.get("LD_PRELOAD", "") for source in environment.variable_sources]
    libraries: list[Library | None] = []
    for entry in dict.fromkeys(preloads_in(" ".join(values))):
        if "/" not in entry and UNKNOWABLE not in entry:
            folders = search_folders(environment.interpreter) + native.default_folders(host_root)
            folders += native.searched_folders(environment)
            copies = [_read(files.join(folder, entry)) for folder in dict.fromkeys(folders)]
            # It may still be in ld.so.cache, which is not read here.
            libraries += copies if any(copies) or not may_be_cuda(entry) else [_not_found(entry)]
        elif entry.startswith("/") and not {UNKNOWABLE, "$"} & {*entry}:
            libraries.append(_read(entry))
        elif may_be_cuda(entry):
            libraries.append(_not_found(entry))
    return list(filter(None, libraries))


def _read(path: str) -> Library | None:
    soname = None
    with contextlib.suppress(OSError), files.open_regular(path) as file:
        soname = Elf(file).soname()
    library = read_library(path, name=soname)
    is_unread = library and library.probe.state == library.probe.UNREADABLE
    return None if is_unread and not may_be_cuda(path) else library


def _not_found(entry: str) -> Library:
    why = f"which file LD_PRELOAD means by {entry.replace(UNKNOWABLE, '...')} cannot be told"
    return Library(path=entry, probe=files.unreadable(why))
