"""Opens an image that is one file: Apptainer's SIF, Singularity's older form, or plain squashfs."""

import errno
import struct
from typing import BinaryIO

from gpufleet_agent.images.squashfs import MAGIC, Squashfs, damaged

_SIF_MAGIC = b"SIF_MAGIC\0"
# Its type, whether it is in use, and its offset; for a partition, its file system and its role.
_DESCRIPTOR = struct.Struct("<i?12xq176xii376x")
_PARTITION, _MAIN_SYSTEM, _SQUASHFS = 0x4004, 2, 1
_ENCRYPTED = (5, 6)
_MAX_DESCRIPTORS = 4096


def open_image(file: BinaryIO) -> Squashfs:
    """Return the image's file system. Raises OSError."""
    header = file.read(128)
    if header.startswith(MAGIC):
        return Squashfs(file)
    if header.startswith(_SIF_MAGIC, 32) and len(header) == 128:
        return Squashfs(file, _main_partition(file, header))
    script, _, rest = header.partition(b"\n")
    if script.startswith(b"#!") and rest.startswith(MAGIC):
        return Squashfs(file, len(script) + 1)
    raise OSError(errno.EINVAL, "it is damaged, or neither SIF nor squashfs")


def _main_partition(file: BinaryIO, header: bytes) -> int:
    count, start = struct.unpack_from("<qq", header, 88)
    size = count * _DESCRIPTOR.size
    if not (0 <= count <= _MAX_DESCRIPTORS and 0 <= start <= file.seek(0, 2) - size):
        raise damaged("its table of contents is cut short or makes no sense")
    file.seek(start)
    for kind, is_used, offset, file_system, role in _DESCRIPTOR.iter_unpack(file.read(size)):
        if is_used and kind == _PARTITION and role == _MAIN_SYSTEM and offset >= 0:
            if file_system == _SQUASHFS:
                return int(offset)
            why = "is encrypted" if file_system in _ENCRYPTED else "is not squashfs"
            raise OSError(errno.ENOTSUP, f"its file system {why}")
    raise OSError(errno.ENOTSUP, "it has no system partition; an OCI-SIF's layers are not read")
