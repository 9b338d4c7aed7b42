"""What the readers of ELF and PE files share."""

import errno
import io
import os
from collections.abc import Callable
from functools import partial
from typing import BinaryIO, NamedTuple

# The largest seen is a tenth of this.
MAX_IMPORTS = 100_000
MAX_SYMBOL_NAME_BYTES = 64 << 10


class Import(NamedTuple):
    """A symbol that a file needs. One with no name stands for its version alone."""

    name: bytes
    version: bytes = b""
    library: str = ""
    gnu_hash: int = 0


class ForeignError(OSError):
    """The file is for another architecture, such as 32-bit x86. The loader skips it."""


class Binary:
    def __init__(self, file: BinaryIO) -> None:
        self._size = file.seek(0, 2)
        self.read_from(file)

    def read_from(self, file: BinaryIO) -> None:
        """Go on with the same file, opened anew, and keep what has been parsed of it."""
        self._file = file
        self._read: Callable[[int, int], bytes] = self._seek_and_read
        if isinstance(file, io.FileIO) and hasattr(os, "pread"):
            self._read = partial(os.pread, file.fileno())

    def _seek_and_read(self, count: int, offset: int) -> bytes:
        self._file.seek(offset)
        return self._file.read(count)

    def _word(self, offset: int) -> int:
        return int.from_bytes(self._bytes(offset, 4), "little")

    def _bytes(self, offset: int, count: int) -> bytes:
        if count < 0 or offset < 0 or offset + count > self._size:
            raise damaged("it is cut short")
        content = self._read(count, offset)
        if len(content) < count:
            raise damaged("it is cut short")
        return content


def foreign() -> OSError:
    return ForeignError(errno.ENOEXEC, "built for another kind of machine")


def damaged(why: str) -> OSError:
    return OSError(errno.ENOEXEC, why)
