"""The environments that queued reports name. Each is written once, under its digest."""

import contextlib
import zlib
from collections.abc import Collection, Iterable
from pathlib import Path

from gpufleet_agent.scanning.packed_environments import PackedEnvironment
from gpufleet_common.private_files import private_folder, write_private
from gpufleet_proto.digest import digest_of_bytes
from gpufleet_proto.errors import InputError


class QueuedEnvironments:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        # Of each file, by digest.
        self.sizes: dict[bytes, int] = {}
        # Those that could not be written.
        self.unsaved: dict[bytes, PackedEnvironment] = {}
        with contextlib.suppress(OSError):
            for path in folder.iterdir():
                try:
                    self.sizes[bytes.fromhex(path.name)] = path.stat().st_size
                except ValueError:
                    delete(path)  # The leftover of an interrupted write.

    def add(self, environments: Iterable[PackedEnvironment]) -> None:
        self.unsaved |= {one.digest: one for one in environments if one.digest not in self.sizes}
        with contextlib.suppress(OSError, InputError):
            if self.unsaved:
                private_folder(self._folder, "--state-dir")
            for digest, packed in list(self.unsaved.items()):
                write_private(self._folder / digest.hex(), packed.compressed)
                self.sizes[digest] = len(self.unsaved.pop(digest).compressed)

    def get(self, digest: bytes) -> PackedEnvironment:
        """Return an environment. Raises InputError if its file is gone or damaged."""
        if digest in self.unsaved:
            return self.unsaved[digest]
        path = self._folder / digest.hex()
        with contextlib.suppress(OSError, zlib.error):
            serialised = zlib.decompress(compressed := path.read_bytes())
            if digest_of_bytes(serialised) == digest:
                return PackedEnvironment(digest, compressed, len(serialised))
        self._remove(digest)
        raise InputError(f"{path} cannot be read.")

    def keep_only(self, digests: Collection[bytes]) -> None:
        for digest in {*self.sizes, *self.unsaved}.difference(digests):
            self._remove(digest)

    def _remove(self, digest: bytes) -> None:
        self.sizes.pop(digest, None)
        self.unsaved.pop(digest, None)
        delete(self._folder / digest.hex())


def delete(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()
