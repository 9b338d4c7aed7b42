"""The signs of a search, which may number tens of thousands, in a few bytes each."""

import zlib
from collections.abc import Iterable, Mapping

from gpufleet_agent import files
from gpufleet_proto.scan_pb2 import Trail

# Unpacked a piece at a time, so that the daemon's memory does not grow with the homes.
_PIECE = 500
_MAX_PIECE_BYTES = _PIECE * 4096


def trail_of(signs: Mapping[str, str]) -> Trail:
    trail, paths = Trail(), [path for path in signs if "\0" not in path]
    for start in range(0, len(paths), _PIECE):
        piece = paths[start : start + _PIECE]
        trail.paths.append(zlib.compress("\0".join(piece).encode(), 1))
        trail.checksums.append(_checksum(signs[path] for path in piece))
    return trail


def is_unchanged(trail: Trail) -> bool:
    for packed, checksum in zip(trail.paths, trail.checksums, strict=False):
        try:
            piece = zlib.decompressobj().decompress(packed, _MAX_PIECE_BYTES).decode().split("\0")
        except (zlib.error, UnicodeError):
            return False
        if _checksum(map(files.sign_of, piece)) != checksum:
            return False
    return True


def _checksum(signs: Iterable[str]) -> int:
    return zlib.crc32(" ".join(signs).encode())
