"""Which NumPy a compiled module was built for, by the messages that NumPy's headers put in it."""

import re
from typing import BinaryIO, NamedTuple

from gpufleet_agent.libraries.sections import sections

_MAX_BYTES = 64 << 20
_CHUNK_BYTES = 1 << 20
_OVERLAP_BYTES = 128
# From `import_array`, and from Cython's check of NumPy's types. pybind11 has neither: its older
# releases import under NumPy 2, which keeps the name that they ask for.
_USES_C_API = (b"module compiled against ABI version", b"numpy.core.multiarray failed to import")
_KNOWS_NUMPY_2 = b"numpy._core"
_OLDEST = re.compile(rb"C-API version 0x%x \(NumPy (\d\.\d{1,2})\)")


class NumpyAbi(NamedTuple):
    major: int
    # The oldest NumPy that it accepts. Only NumPy 2's headers state it.
    oldest: str | None = None

    def accepts(self, numpy: tuple[int, ...]) -> bool:
        return numpy[0] <= self.major and numpy >= tuple(map(int, (self.oldest or "1").split(".")))


def numpy_abi(file: BinaryIO) -> NumpyAbi | None:
    """Return None if an ELF or PE file does not use NumPy's C API. Raises OSError."""
    constants = [(at, n) for name, at, n in sections(file) if name in (b".rodata", b".rdata")]
    uses_it = knows_2 = False
    oldest = None
    for start, size in constants[:1]:
        for offset in range(0, min(size, _MAX_BYTES), _CHUNK_BYTES):
            file.seek(min(start + offset, 1 << 62))
            chunk = file.read(min(_CHUNK_BYTES + _OVERLAP_BYTES, size - offset))
            uses_it = uses_it or any(mark in chunk for mark in _USES_C_API)
            knows_2 = knows_2 or _KNOWS_NUMPY_2 in chunk
            oldest = oldest or _OLDEST.search(chunk)
    if oldest:
        return NumpyAbi(2, oldest[1].decode())
    return NumpyAbi(2 if knows_2 else 1) if uses_it else None
