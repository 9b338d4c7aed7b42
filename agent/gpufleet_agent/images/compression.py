"""The decompressors of squashfs, each with a bound on its output."""

import errno
import zlib
from collections.abc import Callable

import cramjam
import lzallright

try:
    import lzma
except ImportError:  # A Python that was built without liblzma.
    _HAS_LZMA = False
else:
    _HAS_LZMA = True

_MAX_DICTIONARY_BYTES = 64 << 20


def _gzip(packed: bytes, limit: int) -> bytes:
    stream = zlib.decompressobj()
    content = stream.decompress(packed, limit + 1)
    return content if stream.eof else b""


def _xz(packed: bytes, limit: int) -> bytes:
    return lzma.LZMADecompressor(memlimit=_MAX_DICTIONARY_BYTES).decompress(packed, limit + 1)


def _lzo(packed: bytes, limit: int) -> bytes:
    # It takes no bound, but the format cannot expand a block to more than 256 times its size.
    return lzallright.LZOCompressor.decompress(packed, limit)


def _lz4(packed: bytes, limit: int) -> bytes:
    room = bytearray(limit)
    return bytes(room[: cramjam.lz4.decompress_block_into(packed, room, limit)])


def _zstd(packed: bytes, limit: int) -> bytes:
    room = bytearray(limit)
    return bytes(room[: cramjam.zstd.decompress_into(packed, room)])


# By the number in the superblock.
_DECOMPRESSORS: dict[int, Callable[[bytes, int], bytes]] = {
    1: _gzip,
    3: _lzo,
    5: _lz4,
    6: _zstd,
    **({2: _xz, 4: _xz} if _HAS_LZMA else {}),
}


def decompress(compressor: int, packed: bytes, limit: int) -> bytes:
    """Return a block's content, of at most `limit` bytes. Raises OSError."""
    if compressor not in _DECOMPRESSORS:
        why = "this Python lacks lzma" if compressor in (2, 4) else "its compressor is not known"
        raise OSError(errno.ENOTSUP, why)
    try:
        content = _DECOMPRESSORS[compressor](packed, limit)
    except Exception:  # Each library has errors of its own.
        content = b""
    if not 0 < len(content) <= limit:
        raise OSError(errno.EIO, "the image is damaged: a block cannot be decompressed")
    return content
