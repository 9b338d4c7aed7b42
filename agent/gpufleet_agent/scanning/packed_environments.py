"""Environments as the agent holds and sends them: serialised, hashed and compressed once."""

import zlib
from collections.abc import Iterable
from typing import NamedTuple

from gpufleet_proto.digest import digest_of_bytes
from gpufleet_proto.facts_pb2 import Environment, Snapshot
from gpufleet_proto.images import add_environment


class PackedEnvironment(NamedTuple):
    digest: bytes
    compressed: bytes
    # Before compression.
    size: int

    def unpack(self) -> Environment:
        return Environment.FromString(zlib.decompress(self.compressed))


def pack(environment: Environment) -> PackedEnvironment:
    serialised = environment.SerializeToString(deterministic=True)
    compressed = zlib.compress(serialised)
    return PackedEnvironment(digest_of_bytes(serialised), compressed, len(serialised))


def unpack_into(snapshot: Snapshot, environments: Iterable[PackedEnvironment]) -> None:
    for packed in environments:
        add_environment(snapshot, packed.unpack())
