"""The GPUs that a build has kernels for, from fatbin headers or from compiler flags.

Unlike the agent's reader, this counts every container, and passes over bytes that it does not know.
"""

import re
import struct
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from gpufleet_agent.libraries.fatbin import ordered
from tools.catalogue.binaries import Library

_MAGIC = struct.pack("<I", 0xBA55ED50)
_CONTAINER = struct.Struct("<6xHQ")  # header size, body size
_ENTRY = struct.Struct("<H2xIQ12xI8xQ")  # kind, header size, payload size, target, flags
_PTX, _SASS = 1, 2
_LETTERS = {0x100000: "a", 0x200000: "f"}


class Targets(NamedTuple):
    sass: list[str]
    ptx: list[str]


def from_flags(flags: str) -> Targets:
    """Parse nvcc's `-gencode arch=compute_86,code=sm_86` options."""
    return Targets(
        ordered(re.findall(r"code=sm_(\d+[af]?)", flags)),
        ordered(re.findall(r"code=compute_(\d+[af]?)", flags)),
    )


def from_fatbins(library: Library) -> Targets:
    """Return the targets that many containers have: a few kernels do not make a GPU usable.

    The bar is a quarter, as NVIDIA's statically linked libraries can be half of the containers.
    """
    _, data = library.section(".nv_fatbin", ".nv_fatb")
    containers = list(_containers(data))
    counts = Counter(entry for container in containers for entry in container)
    common = [entry for entry, count in counts.items() if 4 * count > len(containers)]
    return Targets(
        ordered(target for kind, target in common if kind == _SASS),
        ordered(target for kind, target in common if kind == _PTX),
    )


def _containers(data: bytes) -> Iterator[set[tuple[int, str]]]:
    start = data.find(_MAGIC)
    while start >= 0:
        header, body = _CONTAINER.unpack_from(data, start)
        position, end = start + header, start + header + body
        entries = set()
        while position < end:
            kind, size, payload, target, flags = _ENTRY.unpack_from(data, position)
            letter = "".join(letter for bit, letter in _LETTERS.items() if flags & bit)
            entries.add((kind, f"{target}{letter}"))
            position += max(size + payload, _ENTRY.size)
        yield entries
        start = data.find(_MAGIC, max(end, start + 1))
