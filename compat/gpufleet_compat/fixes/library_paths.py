"""Steps that bring libraries onto a build's search path on Linux."""

import re
from collections.abc import Sequence

from gpufleet_compat.fixes import steps
from gpufleet_compat.loader.glibc import LIBRARY_PATH, LoadedLibrary
from gpufleet_compat.stack import Stack
from gpufleet_proto import paths
from gpufleet_proto.verdicts_pb2 import Step

_PLAIN_NAME = re.compile(r"lib\w+\.so[.\d]*")


def file_patterns(supplied: Sequence[LoadedLibrary], folder: str) -> list[str]:
    if re.search(r"/nvidia/\w+/lib$", folder):
        return ["*.so*"]
    names = [loaded.library.name for loaded in supplied if loaded.folder == folder]
    plain = [name for name in names if _PLAIN_NAME.fullmatch(name)]
    return list(dict.fromkeys(re.sub(r"^libcudnn\w*", "libcudnn*", name) for name in plain))


def put_on_search_path(stack: Stack, sources: dict[str, list[str]]) -> list[Step]:
    """Return steps that link `sources` into the build's folder, or else set LD_LIBRARY_PATH.

    Links work in every shell and Jupyter kernel, and affect no other program.
    """
    if not sources:
        return []
    site = paths.parent(stack.build.path)
    caller = stack.load.caller.library
    own = [f for f in caller.runpath or caller.rpath if f == paths.parent(caller.path)]
    can_link = own and own[0].startswith(site) and all(sources.values())
    if not can_link or not _askers_search(stack, own[0], sources):
        return [steps.prepend(LIBRARY_PATH, ":".join(sources))]
    pips = {
        f: m[1] for f in sources if (m := re.fullmatch(rf"{re.escape(site)}/nvidia/(\w+)/lib", f))
    }
    links = [steps.link_into(own[0], f, p) for f, p in sources.items() if f not in pips]
    if pips:
        patterns = [f"{component}/lib/*.so*" for component in sorted(pips.values())]
        links.append(steps.link_into(own[0], f"{site}/nvidia", patterns))
    return links


def _askers_search(stack: Stack, folder: str, sources: dict[str, list[str]]) -> bool:
    """Return False if a library that misses one of `sources` would not see links in the folder."""
    return not any(
        missing.caller.has_runpath
        and folder not in missing.caller.runpath
        # One that is linked too is then loaded from that folder.
        and paths.parent(missing.caller.path) not in sources
        and any(place in sources for place, _ in stack.files.copies(name))
        for name, missing in stack.load.process.missing.items()
    )
