"""glibc's ld.so.cache, read directly because `ldconfig -p` would be one more process."""

import errno
import struct

_MAGIC = b"glibc-ld.so.cache1.1"
_HEADER_BYTES = 48
_ENTRY = struct.Struct("<iII4xQ")


def cache_entries(content: bytes) -> list[tuple[str, str]]:
    """Return (name, path) pairs in the loader's order, skipping any old-format table in front."""
    start = content.find(_MAGIC)
    table = start + _HEADER_BYTES
    count = int.from_bytes(content[start + 20 : start + 24], "little")
    if start < 0 or table + count * _ENTRY.size > len(content):
        raise OSError(errno.EINVAL, "not a loader cache", "ld.so.cache")

    def string(offset: int) -> str:
        begin = start + offset
        return content[begin : begin + 4096].partition(b"\0")[0].decode("utf-8", "replace")

    entries = _ENTRY.iter_unpack(content[table : table + count * _ENTRY.size])
    return [(string(name), string(path)) for _, name, path, _ in entries]
