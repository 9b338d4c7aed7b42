"""Reads keys from a registry hive's file, such as the NTUSER.DAT of a user who is logged off.

Having Windows load the hive would write to it, and a crash would leave it locked, so that its user
logs on to an empty profile. A user can write this file, so every size in it is checked.
"""

import errno
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import BinaryIO

REG_SZ, REG_EXPAND_SZ = 1, 2
MAX_CELLS = 100_000
MAX_BYTES = 16 << 20
_FIRST_CELL = 4096
_MAX_CELL_BYTES = 1 << 20
_SEGMENT_BYTES = 16344
_DATA_IS_INLINE = 1 << 31


class Expandable(str):
    """Text in which %NAME% stands for a variable."""


@dataclass
class Key:
    # The string values, by upper-case name.
    values: dict[str, str] = field(default_factory=dict)
    subkeys: list[str] = field(default_factory=list)


def read_key(file: BinaryIO, path: str) -> Key:
    """Return the key, empty if it is missing. Raises OSError if the hive is damaged."""
    try:
        return _Hive(file).key(path)
    except (struct.error, ValueError):
        raise OSError(errno.EINVAL, "it is not a sound registry hive") from None


def text_value(text: str, kind: int) -> str:
    text = text.partition("\0")[0]
    return Expandable(text) if kind == REG_EXPAND_SZ else text


class _Hive:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._cells = self._bytes = 0
        file.seek(0)
        signature, begun, finished, self._root = struct.unpack("<4sII24xI", file.read(40))
        if signature != b"regf":
            raise ValueError
        if begun != finished:
            raise OSError(errno.EAGAIN, "Windows has not finished writing it")

    def key(self, path: str) -> Key:
        node: bytes | None = self._cell(self._root, b"nk")
        for name in path.upper().split("\\"):
            subkeys = self._subkeys(node) if node else ()
            node = next((cell for key_name, cell in subkeys if key_name.upper() == name), None)
        if not node:
            return Key()
        return Key(dict(self._values(node)), [name for name, _ in self._subkeys(node)])

    def _cell(self, offset: int, signature: bytes = b"") -> bytes:
        self._file.seek(_FIRST_CELL + offset)
        # A cell that is in use states its size as a negative number.
        size = -struct.unpack("<i", self._file.read(4))[0] - 4
        self._cells, self._bytes = self._cells + 1, self._bytes + size
        if not 0 <= size <= _MAX_CELL_BYTES or self._cells > MAX_CELLS or self._bytes > MAX_BYTES:
            raise ValueError
        cell = self._file.read(size)
        if len(cell) < size or not cell.startswith(signature):
            raise ValueError
        return cell

    def _subkeys(self, node: bytes) -> Iterator[tuple[str, bytes]]:
        count, listing = struct.unpack_from("<I4xI", node, 20)
        if not count:
            return
        for offset in self._subkey_offsets(listing):
            subkey = self._cell(offset, b"nk")
            flags, length = struct.unpack_from("<H68xH", subkey, 2)
            yield _name(subkey[76 : 76 + length], is_narrow=bool(flags & 0x20)), subkey

    def _subkey_offsets(self, offset: int, *, may_nest: bool = True) -> Iterator[int]:
        cell = self._cell(offset)
        kind, count = struct.unpack_from("<2sH", cell)
        if kind in (b"lf", b"lh"):
            # Each offset is followed by a hint at the key's name.
            yield from struct.unpack_from(f"<{2 * count}I", cell, 4)[::2]
        elif kind == b"li":
            yield from struct.unpack_from(f"<{count}I", cell, 4)
        elif kind == b"ri" and may_nest:
            for part in struct.unpack_from(f"<{count}I", cell, 4):
                yield from self._subkey_offsets(part, may_nest=False)
        else:
            raise ValueError

    def _values(self, node: bytes) -> Iterator[tuple[str, str]]:
        count, listing = struct.unpack_from("<II", node, 36)
        if not count:
            return
        for offset in struct.unpack_from(f"<{count}I", self._cell(listing)):
            value = self._cell(offset, b"vk")
            length, size, data_offset, kind, flags = struct.unpack_from("<HIIIH", value, 2)
            if kind in (REG_SZ, REG_EXPAND_SZ):
                name = _name(value[20 : 20 + length], is_narrow=bool(flags & 1))
                data = self._data(size, data_offset)
                text = data[: len(data) & ~1].decode("utf-16-le", "replace")
                yield name.upper(), text_value(text, kind)

    def _data(self, size: int, data_offset: int) -> bytes:
        if size & _DATA_IS_INLINE or not size:
            return struct.pack("<I", data_offset)[: size & ~_DATA_IS_INLINE]
        cell = self._cell(data_offset)
        if len(cell) >= size:
            return cell[:size]
        kind, count, listing = struct.unpack_from("<2sHI", cell)
        if kind != b"db":
            raise ValueError
        segments = struct.unpack_from(f"<{count}I", self._cell(listing))
        return b"".join(self._cell(offset)[:_SEGMENT_BYTES] for offset in segments)[:size]


def _name(stored: bytes, *, is_narrow: bool) -> str:
    return stored.decode("latin-1" if is_narrow else "utf-16-le", "replace")
