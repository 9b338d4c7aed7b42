"""Packs a search's fingerprints, which may number tens of thousands, into a few bytes each."""

import zlib
from collections.abc import Iterable, Mapping

from gpufleet_agent.system import files
from gpufleet_proto.scan_pb2 import PackedFingerprints

# Unpacked a chunk at a time, so that the daemon's memory does not grow with the homes.
_CHUNK_PATHS = 500
_MAX_CHUNK_BYTES = _CHUNK_PATHS * 4096


def pack(fingerprints: Mapping[str, str]) -> PackedFingerprints:
    packed = PackedFingerprints()
    paths = [path for path in fingerprints if "\0" not in path]
    for start in range(0, len(paths), _CHUNK_PATHS):
        chunk = paths[start : start + _CHUNK_PATHS]
        packed.paths.append(zlib.compress("\0".join(chunk).encode(), 1))
        packed.checksums.append(_checksum(fingerprints[path] for path in chunk))
    return packed


def is_unchanged(packed: PackedFingerprints) -> bool:
    """Return True if every path still has the fingerprint that was packed."""
    for deflated, checksum in zip(packed.paths, packed.checksums, strict=False):
        try:
            chunk = zlib.decompressobj().decompress(deflated, _MAX_CHUNK_BYTES).decode()
        except (zlib.error, UnicodeError):
            return False
        if _checksum(map(files.fingerprint_of, chunk.split("\0"))) != checksum:
            return False
    return True


def _checksum(fingerprints: Iterable[str]) -> int:
    return zlib.crc32(" ".join(fingerprints).encode())
