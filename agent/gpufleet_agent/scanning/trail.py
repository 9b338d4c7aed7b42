"""The signs of a search, which may number tens of thousands, in a few bytes each."""

import zlib
from collections.abc import Callable, Iterable, Mapping

from gpufleet_agent import files
from gpufleet_proto.scan_pb2 import Trail

# Unpacked a piece at a time, so that the daemon's memory does not grow with the homes.
_PIECE = 500
_MAX_PIECE_BYTES = _PIECE * 4096


class Writer:
    def __init__(self) -> None:
        self._trail = Trail()
        self._piece: dict[str, str] = {}

    def add(self, path: str, sign: str) -> None:
        if "\0" not in path:
            self._piece[path] = sign
        if len(self._piece) == _PIECE:
            self._pack()

    def finished(self) -> Trail:
        if self._piece:
            self._pack()
        return self._trail

    def _pack(self) -> None:
        self._trail.paths.append(zlib.compress("\0".join(self._piece).encode(), 1))
        self._trail.checksums.append(_checksum(self._piece.values()))
        self._piece = {}


def trail_of(signs: Mapping[str, str]) -> Trail:
    writer = Writer()
    for path, sign in signs.items():
        writer.add(path, sign)
    return writer.finished()


def is_unchanged(trail: Trail, sign_of: Callable[[str], str] = files.fingerprint_of) -> bool:
    for packed, checksum in zip(trail.paths, trail.checksums, strict=False):
        try:
            piece = zlib.decompressobj().decompress(packed, _MAX_PIECE_BYTES).decode().split("\0")
        except (zlib.error, UnicodeError):
            return False
        if _checksum(map(sign_of, piece)) != checksum:
            return False
    return True


def _checksum(signs: Iterable[str]) -> int:
    return zlib.crc32(" ".join(signs).encode())
