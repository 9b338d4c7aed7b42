"""Which shape each of a host's environments has, and under what names.

It is stored with the Snapshot, so that a server which knows those shapes from other hosts need not
read the environments. It holds no verdict, so newer rules do not outdate it.
"""

import json
import zlib
from collections.abc import Sequence
from itertools import chain, repeat
from typing import NamedTuple

from gpufleet_proto.facts_pb2 import Snapshot
from gpufleet_server.verdict_cache.environment_key import (
    Names,
    NormalisedEnvironment,
    folded,
    known_environment,
    names_of,
    normalise_environment,
)
from gpufleet_server.verdict_cache.host_key import chooses_gpus_by_uuid, normalise_host


class IndexEntry(NamedTuple):
    shape: NormalisedEnvironment
    key: bytes
    names: Names
    path: str
    owner: str
    last_changed: int | None


class EnvironmentIndex(NamedTuple):
    keeps_uuids: bool
    spots: list[IndexEntry]

    def packed(self) -> bytes:
        spots = [[key.hex(), *rest] for _, key, *rest in self.spots]
        return zlib.compress(json.dumps([self.keeps_uuids, spots]).encode())


def index_of(snapshot: Snapshot, earlier: Sequence[IndexEntry | None] = ()) -> EnvironmentIndex:
    """`earlier` may give, for each environment that is unchanged, its spot in another Snapshot."""
    keeps_uuids = chooses_gpus_by_uuid(snapshot)
    host_facts, spots = folded(normalise_host(snapshot, keeps_uuids).facts), []
    for one, spot in zip(snapshot.environments, chain(earlier, repeat(None)), strict=False):
        if not spot or spot.names != names_of(one, host_facts):
            changed = one.last_changed if one.HasField("last_changed") else None
            spot = IndexEntry(*normalise_environment(one, host_facts), one.path, one.owner, changed)
        spots.append(spot)
    return EnvironmentIndex(keeps_uuids, spots)


def unpacked(packed: bytes | None) -> EnvironmentIndex | None:
    """None too if it has a shape that this process has not met."""
    if not packed:
        return None
    keeps_uuids, listed = json.loads(zlib.decompress(packed))
    spots = []
    for in_hex, names, *rest in listed:
        if not (shape := known_environment(key := bytes.fromhex(in_hex))):
            return None
        spots.append(IndexEntry(shape, key, Names(*names), *rest))
    return EnvironmentIndex(keeps_uuids, spots)
