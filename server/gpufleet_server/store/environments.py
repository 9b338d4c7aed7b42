"""Environments' facts. Each is stored once, compressed, under the digest of its bytes."""

import zlib
from collections.abc import Collection, Iterator, Mapping

from sqlalchemy import Connection, bindparam, select
from sqlalchemy.dialects import postgresql, sqlite

from gpufleet_proto.facts_pb2 import Environment
from gpufleet_server.store.engines import padded
from gpufleet_server.store.tables import environments

_WANTED = environments.c.digest.in_(bindparam("digests", expanding=True))
_PRESENT = select(environments.c.digest).where(_WANTED)
_FACTS = select(environments.c.digest, environments.c.facts).where(_WANTED)
# Hosts that share a home may bring the same environment at the same moment.
_ADD = {
    "sqlite": sqlite.insert(environments).on_conflict_do_nothing(),
    "postgresql": postgresql.insert(environments).on_conflict_do_nothing(),
}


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


def present(connection: Connection, digests: Collection[str]) -> set[str]:
    wanted = {"digests": padded(list(digests))}
    return set(connection.scalars(_PRESENT, wanted)) if digests else set()


def save(connection: Connection, packed: Mapping[str, bytes]) -> None:
    """Store those of the environments that are not yet stored."""
    if new := sorted(packed.keys() - present(connection, packed)):
        rows = [{"digest": digest, "facts": packed[digest]} for digest in new]
        connection.execute(_ADD[connection.dialect.name], rows)
