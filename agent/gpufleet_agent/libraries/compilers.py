"""ptxas and libdevice, which XLA compiles with."""

import json
import os
import re
from collections.abc import Iterable

from gpufleet_agent.libraries import native
from gpufleet_agent.system import files
from gpufleet_proto.facts_pb2 import CompilerPart, Folder


def read_compiler_parts(roots: Iterable[str], programs: Iterable[str] = ()) -> list[Folder]:
    """Find ptxas and libdevice under the toolkit `roots`, and ptxas in the `programs` folders."""
    parts_in = {root: _compiler_parts(root) for root in roots}
    for folder in programs:
        if folder not in parts_in and files.exists(ptxas := files.join(folder, native.PTXAS)):
            parts_in[folder] = [_ptxas(ptxas)]
    return [
        Folder(path=path, probe=files.read(), compiler_parts=parts)
        for path, parts in parts_in.items()
        if parts
    ]


def may_have_compiler_parts(root: str) -> bool:
    """Return False if the listing rules them out, which leaves one path to watch and not two."""
    try:
        return any(name.lower() in ("bin", "nvvm") for name in files.names_in(root))
    except OSError:
        return True


def _compiler_parts(root: str) -> list[CompilerPart]:
    parts = []
    if files.exists(ptxas := files.join(root, f"bin/{native.PTXAS}")):
        parts.append(_ptxas(ptxas))
    if files.exists(libdevice := files.join(root, "nvvm/libdevice/libdevice.10.bc")):
        parts.append(CompilerPart(name="libdevice", path=libdevice))
    return parts


def _ptxas(path: str) -> CompilerPart:
    root = os.path.dirname(os.path.dirname(files.real_path(path)))
    return CompilerPart(name="ptxas", path=path, version=toolkit_version(root))


def toolkit_version(root: str) -> str | None:
    try:
        stated = json.loads(files.read_text_or_empty(f"{root}/version.json"))["cuda"]["version"]
    except (ValueError, LookupError, TypeError, RecursionError):
        stated = files.read_text_or_empty(f"{root}/version.txt").removeprefix("CUDA Version ")
    # The third number may be a date.
    version = re.match(r"([0-9]{1,2}\.[0-9]{1,2})(?![0-9])", str(stated))
    version = version or re.search(r"(?:/cuda-|\\v)([0-9]{1,2}\.[0-9]{1,2})$", root)
    return version[1] if version else None
