"""Environments' facts. Each is stored once, compressed, under the digest of its bytes."""

import zlib
from collections.abc import Collection, Iterator, Mapping

from sqlalchemy import Connection, bindparam, select

from gpufleet_proto.facts_pb2 import Environment
from gpufleet_server.store.engines import padded
from gpufleet_server.store.tables import environments
from gpufleet_server.store.upserts import add_missing

_WANTED = environments.c.digest.in_(bindparam("digests", expanding=True))
_SIZES = select(environments.c.digest, environments.c.size).where(_WANTED)
_FACTS = select(environments.c.digest, environments.c.facts).where(_WANTED)


class PackedEnvironments(Mapping[str, Environment]):
    """Environments by digest, parsed at each look-up. Parsed, they take far more memory."""

    def __init__(self) -> None:
        self.packed: dict[str, bytes] = {}

    def __getitem__(self, digest: str) -> Environment:
        return Environment.FromString(zlib.decompress(self.packed[digest]))

    def __contains__(self, digest: object) -> bool:
        return digest in self.packed

    def __iter__(self) -> Iterator[str]:
        return iter(self.packed)

    def __len__(self) -> int:
        return len(self.packed)

    def read(self, connection: Connection, digests: Collection[str]) -> None:
        """Add those of these that are stored."""
        if wanted := [digest for digest in digests if digest not in self.packed]:
            self.packed.update(connection.execute(_FACTS, {"digests": padded(wanted)}).all())


def sizes(connection: Connection, digests: Collection[str]) -> dict[str, int]:
    """Return the uncompressed size of each that is stored, or 0 if an older release stored it."""
    rows = connection.execute(_SIZES, {"digests": padded(list(digests))}).all() if digests else ()
    return {digest: size or 0 for digest, size in rows}


def save(connection: Connection, given: Mapping[str, tuple[bytes, int]]) -> None:
    """Store those that are not yet stored. Each is given compressed, with its size before."""
    new = given.keys() - sizes(connection, given)
    rows = [{"digest": key, "facts": given[key][0], "size": given[key][1]} for key in new]
    add_missing(connection, environments, rows)
