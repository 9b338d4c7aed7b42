"""The GPU code in an ELF or PE file, by the headers of its fatbin containers.

nvcc makes one container for each source file, with an entry for each target. NVIDIA does not
document the layout.
"""

import struct
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import BinaryIO, NamedTuple

from gpufleet_agent.libraries.binary import Binary, damaged
from gpufleet_agent.libraries.sections import sections
from gpufleet_agent.system import files
from gpufleet_proto.facts_pb2 import GpuCode

# PE keeps eight letters of a section's name.
_SECTION_NAMES = (b".nv_fatbin", b".nv_fatb")
_MAGIC = struct.pack("<I", 0xBA55ED50)
_CONTAINER = struct.Struct("<4s2xHQ")  # magic, header size, size of its entries
# Kind, header size, payload size, minor and major version, target, flags, size when unpacked.
_ENTRY = struct.Struct("<H2xIQ8xHHI8xQ8xQ")
_PTX, _SASS = 1, 2
_LETTERS = {0x100000: "a", 0x200000: "f"}
# The device linker leaves a cubin of this size, with no kernel, for nvcc's default target.
_STUB_BYTES = range(512, 2048)
# PTX 7.N came with CUDA 11.N, 8.N with 12.N and 9.N with 13.N, but for these.
_CUDA_OF_PTX = {(8, 6): (12, 7), (8, 7): (12, 8), (8, 8): (12, 9)}
_CUDA_OF_PTX |= {
    (6, minor): divmod(cuda, 10) for minor, cuda in enumerate((90, 91, 92, 100, 101, 102))
}

_MAX_PADDING_BYTES = 4096
_MAX_HEADERS = 200_000
_MAX_TARGETS = 64
_MAX_TARGET = 999


class _Entry(NamedTuple):
    kind: int
    target: str
    # The CUDA that compiled it, as far as the header tells: (12, 4), (13,) or ().
    cuda: tuple[int, ...]


def read_gpu_code(file: BinaryIO) -> GpuCode:
    """Return the targets of an open ELF or PE file. Damage gives an UNREADABLE probe."""
    try:
        reader = _Reader(file)
        return _gpu_code(list(reader.containers(*reader.section())))
    except OSError as error:
        return GpuCode(probe=files.unreadable(error))


def has_gpu_code(file: BinaryIO) -> bool:
    """Return whether a file has a section for GPU code, without reading that."""
    try:
        return _Reader(file).section()[1] > 0
    except OSError:
        return False


def ordered(targets: Iterable[str]) -> list[str]:
    return sorted(set(targets), key=lambda target: (int(target.rstrip("af")), target))


def _gpu_code(containers: Sequence[set[_Entry]]) -> GpuCode:
    if not containers:
        return GpuCode(probe=files.absent())
    # A few kernels do not make a GPU usable. But kernels tuned for one card may far outnumber
    # those for all, so the containers for many cards are also counted by themselves.
    spans = [len({entry.target.rstrip("af")[:-1] for entry in each}) for each in containers]
    widest = max(spans)
    general = [each for each, span in zip(containers, spans, strict=True) if 2 * span > widest]
    common = _common(containers) | _common(general) or set().union(*containers)
    if len(common) > _MAX_TARGETS:
        raise damaged(f"its GPU code has over {_MAX_TARGETS} targets")
    return GpuCode(
        probe=files.read(),
        sass=ordered(entry.target for entry in common if entry.kind == _SASS),
        ptx=ordered(entry.target for entry in common if entry.kind == _PTX),
        cuda_version=".".join(map(str, max(entry.cuda for entry in common))) or None,
    )


def _common(containers: Sequence[set[_Entry]]) -> set[_Entry]:
    """Return what over a quarter have. NVIDIA's statically linked libraries can be a half."""
    counts = Counter(target for each in containers for target in {entry[:2] for entry in each})
    entries = set().union(*containers)
    return {entry for entry in entries if 4 * counts[entry[:2]] > len(containers)}


class _Reader(Binary):
    _headers_read = 0

    def section(self) -> tuple[int, int]:
        """Return the offset and size of the containers. The size is 0 if there are none."""
        found = ((at, size) for name, at, size in sections(self._file) if name in _SECTION_NAMES)
        return next(found, (0, 0))

    def containers(self, position: int, size: int) -> Iterator[set[_Entry]]:
        end = position + size
        while position + _CONTAINER.size <= end:
            magic, header, body = _CONTAINER.unpack(self._header(position, _CONTAINER.size))
            if magic != _MAGIC:
                ahead = self._bytes(position, min(_MAX_PADDING_BYTES, end - position))
                if ahead[0]:
                    raise damaged("its GPU code is damaged")
                position += len(ahead) - len(ahead.lstrip(b"\0"))
                continue
            start, position = position + header, position + header + body
            if header < _CONTAINER.size or position > end:
                raise damaged("its GPU code is damaged")
            if entries := set(self._entries(start, position)):
                yield entries

    def _entries(self, start: int, end: int) -> Iterator[_Entry]:
        position = start
        while position < end:
            fields = _ENTRY.unpack(self._header(position, _ENTRY.size))
            kind, header, size, minor, major, target, flags, unpacked = fields
            payload, position = position + header, position + header + size
            if header < _ENTRY.size or position > end or target > _MAX_TARGET:
                raise damaged("its GPU code is damaged")
            name = f"{target}{next((s for bit, s in _LETTERS.items() if flags & bit), '')}"
            is_alone = header + size == end - start
            if kind == _PTX:
                by_rule = (major + 4, minor) if major >= 7 else ()
                yield _Entry(kind, name, _CUDA_OF_PTX.get((major, minor), by_rule))
            elif kind == _SASS and not (is_alone and (unpacked or size) in _STUB_BYTES):
                yield _Entry(kind, name, self._cuda_of_cubin(payload, size, (major, minor), target))

    def _cuda_of_cubin(
        self, payload: int, size: int, version: tuple[int, int], target: int
    ) -> tuple[int, ...]:
        # CUDA 12.8 brought this format for Blackwell, and 13 for all cards.
        if version == (1, 8):
            return (13,) if target < 100 else (12,)
        # The older format, if not compressed, has the release as its ELF version: 124.
        header = self._bytes(payload, min(size, 24))
        release = int.from_bytes(header[20:], "little") if header.startswith(b"\x7fELF") else 0
        return divmod(release, 10) if 70 <= release < 130 else ()

    def _header(self, position: int, size: int) -> bytes:
        self._headers_read += 1
        if self._headers_read > _MAX_HEADERS:
            raise damaged(f"its GPU code has over {_MAX_HEADERS:,} parts")
        return self._bytes(position, size)
