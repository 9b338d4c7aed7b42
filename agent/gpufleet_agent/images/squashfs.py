"""Reads squashfs 4.0, unpacking only the blocks that are asked for and trusting no size in it."""

import errno
import io
import os
import stat
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache
from itertools import accumulate, count
from typing import TYPE_CHECKING, BinaryIO

from gpufleet_agent.images.compression import decompress
from gpufleet_agent.system.roots import Node, Root, Status

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

MAGIC = b"hsqs"
MAX_FILE_BYTES = 32 << 30
MAX_LISTING_BYTES = 8 << 20
_CACHE_BYTES = 64 << 20
_METADATA_BYTES = 8192
# Block size, fragments, compressor, major version, root inode, size; then where the tables of
# inodes, folders and fragments start.
_SUPERBLOCK = struct.Struct("<12xIIH6xH2xQQ16xQQQ8x")
_IS_RAW_METADATA, _IS_RAW_DATA = 1 << 15, 1 << 24
_NO_FRAGMENT = 0xFFFFFFFF
_FRAGMENTS_PER_BLOCK = 512
# By inode type. The next seven types are the extended forms of these.
_KINDS = (
    *(stat.S_IFDIR, stat.S_IFREG, stat.S_IFLNK),
    *(stat.S_IFBLK, stat.S_IFCHR, stat.S_IFIFO, stat.S_IFSOCK),
)
# Negative, so that no file of an image is taken for one of the host.
_devices = count(-1, -1)


def damaged(why: str) -> OSError:
    return OSError(errno.EIO, f"the image is damaged: {why}")


class Squashfs:
    """The file system that starts at `offset`. It keeps the file open. Raises OSError."""

    def __init__(self, file: BinaryIO, offset: int = 0) -> None:
        self._file, self._offset = file, offset
        self._size = file.seek(0, os.SEEK_END) - offset
        # Kept because probes take an unreadable file for a fault of its package.
        self.damage: OSError | None = None
        header = self._bytes(0, _SUPERBLOCK.size)
        fields: tuple[int, ...] = _SUPERBLOCK.unpack(header)
        self.block_bytes, self._fragments, self._compressor, version, top, size = fields[:6]
        self.inodes_at, self.folders_at, self._fragments_at = fields[6:]
        if not header.startswith(MAGIC) or not 4 << 10 <= self.block_bytes <= 1 << 20:
            raise damaged("it has no squashfs header")
        if version != 4:
            raise OSError(errno.ENOTSUP, f"squashfs {version} is not read, only squashfs 4")
        if size > self._size:
            raise damaged("it is cut short")
        self.device = next(_devices)
        self.metadata = lru_cache(2048)(self._metadata)
        self.block = lru_cache(_CACHE_BYTES // self.block_bytes)(self._block)
        self.root = Root(_Inode(self, top))
        self.root.kinds("/", 0)

    @contextmanager
    def noting_damage(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.damage = error if error.errno == errno.EIO else self.damage
            raise

    def fragment(self, index: int) -> bytes:
        if index >= self._fragments:
            raise damaged("a file's end is missing")
        block, within = divmod(index, _FRAGMENTS_PER_BLOCK)
        start = int.from_bytes(self._bytes(self._fragments_at + 8 * block, 8), "little")
        return self.block(*_Cursor(self, start, 16 * within).unpack("<QI4x"))

    def _metadata(self, start: int) -> tuple[bytes, int]:
        """Return a block of a table, and where the next starts."""
        header = int.from_bytes(self._bytes(start, 2), "little")
        size = header & ~_IS_RAW_METADATA
        if not 0 < size <= _METADATA_BYTES:
            raise damaged("a table makes no sense")
        content = self._bytes(start + 2, size)
        if not header & _IS_RAW_METADATA:
            content = decompress(self._compressor, content, _METADATA_BYTES)
        return content, start + 2 + size

    def _block(self, start: int, header: int) -> bytes:
        size = header & ~_IS_RAW_DATA
        if size > self.block_bytes:
            raise damaged("a block is too large")
        if not size:
            return bytes(self.block_bytes)
        content = self._bytes(start, size)
        is_raw = header & _IS_RAW_DATA
        return content if is_raw else decompress(self._compressor, content, self.block_bytes)

    def _bytes(self, start: int, size: int) -> bytes:
        if start + size <= self._size:
            self._file.seek(self._offset + start)
            if len(content := self._file.read(size)) == size:
                return content
        raise damaged("it is cut short")


class _Cursor:
    """A position in a table, whose records run on from one block into the next."""

    def __init__(self, system: Squashfs, block: int, offset: int) -> None:
        self._system, self._block, self._offset = system, block, offset

    def take(self, size: int) -> bytes:
        parts = []
        while size:
            content, following = self._system.metadata(self._block)
            parts.append(content[self._offset : self._offset + size])
            size -= len(parts[-1])
            self._offset += len(parts[-1])
            if size:
                if self._offset != _METADATA_BYTES:
                    raise damaged("a table ends early")
                self._block, self._offset = following, 0
        return b"".join(parts)

    def unpack(self, layout: str) -> tuple[int, ...]:
        return struct.unpack(layout, self.take(struct.calcsize(layout)))


class _Inode(Node):
    def __init__(self, system: Squashfs, reference: int) -> None:
        self._system = system
        self._cursor = _Cursor(system, system.inodes_at + (reference >> 16), reference & 0xFFFF)
        unpack = self._cursor.unpack
        kind, permissions, seconds = unpack("<HH4xI4x")
        size = self._start = self._offset = self._fragment = 0
        match kind:
            case 1:
                self._start, size, self._offset = unpack("<I4xHH4x")
            case 8:
                size, self._start, self._offset = unpack("<4xII6xH4x")
            case 2:
                self._start, self._fragment, self._offset, size = unpack("<IIII")
            case 9:
                self._start, size, self._fragment, self._offset = unpack("<QQ12xII4x")
            case 3 | 10:
                (size,) = unpack("<4xI")
        mode = _kind_of(kind) | permissions & 0o7777
        self.status = Status(mode, size, seconds * 10**9, system.device, reference + 1)

    def kinds(self, limit: int) -> dict[str, int]:
        return {name: kind for name, (kind, _) in self._listing.items()}

    def child(self, name: str) -> Node | None:
        entry = self._listing.get(name)
        with self._system.noting_damage():
            return entry and _Inode(self._system, entry[1])

    def read_link(self) -> str:
        with self._system.noting_damage():
            if not 0 < self.status.st_size <= 4096:
                raise damaged("a link makes no sense")
            return os.fsdecode(self._cursor.take(self.status.st_size))

    def open(self) -> BinaryIO:
        if self.status.st_size > MAX_FILE_BYTES:
            raise OSError(errno.EFBIG, f"larger than {MAX_FILE_BYTES >> 30} GiB")
        return io.BufferedReader(_Content(self.status.st_size, self._read_from))

    @cached_property
    def _listing(self) -> dict[str, tuple[int, int]]:
        """The kind and the inode of each entry."""
        # The size counts three bytes for "." and "..", which are not stored.
        size = max(self.status.st_size - 3, 0)
        if size > MAX_LISTING_BYTES:
            raise OSError(errno.E2BIG, "it has too many entries")
        with self._system.noting_damage():
            cursor = _Cursor(self._system, self._system.folders_at + self._start, self._offset)
            try:
                return dict(_entries_in(cursor.take(size)))
            except struct.error:
                raise damaged("a folder ends early") from None

    @cached_property
    def _blocks(self) -> tuple[tuple[int, ...], list[int]]:
        """The header of each whole block, and where each starts."""
        whole, rest = divmod(self.status.st_size, self._system.block_bytes)
        headers = self._cursor.unpack(f"<{whole + (rest and self._fragment == _NO_FRAGMENT)}I")
        sizes = (header & ~_IS_RAW_DATA for header in headers)
        return headers, list(accumulate(sizes, initial=self._start))

    def _read_from(self, position: int) -> memoryview:
        """Return the content from `position` to the end of its block."""
        system = self._system
        index, within = divmod(position, system.block_bytes)
        size = min(system.block_bytes, self.status.st_size - index * system.block_bytes)
        with system.noting_damage():
            headers, starts = self._blocks
            if index < len(headers):
                content = memoryview(system.block(starts[index], headers[index]))
            else:
                content = memoryview(system.fragment(self._fragment))[self._offset :]
            if len(content) < size:
                raise damaged("a block is too short")
        return content[within:size]


def _kind_of(inode_type: int) -> int:
    if not 0 < inode_type <= 2 * len(_KINDS):
        raise damaged("a file is of no known kind")
    return _KINDS[(inode_type - 1) % len(_KINDS)]


def _entries_in(listing: bytes) -> Iterator[tuple[str, tuple[int, int]]]:
    position = 0
    while position < len(listing):
        last, block = struct.unpack_from("<II4x", listing, position)
        position += 12
        for _ in range(last + 1):
            offset, kind, length = struct.unpack_from("<H2xHH", listing, position)
            name = listing[position + 8 : position + 9 + length]
            position += 9 + length
            if len(name) <= length or name in (b".", b"..") or b"/" in name or b"\0" in name:
                raise damaged("a file's name makes no sense")
            yield os.fsdecode(name), (_kind_of(kind), block << 16 | offset)


class _Content(io.RawIOBase):
    def __init__(self, size: int, read_from: Callable[[int], memoryview]) -> None:
        self._size, self._read_from, self._position = size, read_from, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        self._position = position
        return position

    def readinto(self, buffer: "WriteableBuffer") -> int:
        """Fill the buffer, across blocks: callers that use no BufferedReader expect that."""
        room, filled = memoryview(buffer), 0
        while filled < len(room) and self._position < self._size:
            part = self._read_from(self._position)[: len(room) - filled]
            room[filled : filled + len(part)] = part
            filled, self._position = filled + len(part), self._position + len(part)
        return filled
