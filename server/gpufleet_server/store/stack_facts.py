"""Reading the facts of many hosts and environments at once, for the verdict cache."""

import zlib
from collections.abc import Collection, Sequence

from sqlalchemy import Connection

from gpufleet_proto.digest import digest
from gpufleet_proto.errors import InputError
from gpufleet_proto.facts_pb2 import Environment, Snapshot
from gpufleet_server.store import snapshots
from gpufleet_server.store.environments import PackedEnvironments


def of_environments(connection: Connection, digests: Collection[str]) -> dict[str, bytes]:
    found = PackedEnvironments()
    found.read(connection, digests)
    return {key: zlib.decompress(facts) for key, facts in found.packed.items()}


def images_inside(stored: Snapshot) -> dict[str, Environment]:
    """Return by digest those that a server which did not know of images left in the report."""
    return {digest(one).hex(): one for one in stored.image_environments}


def of_stacks(
    connection: Connection, stacks: Sequence[tuple[int, str]]
) -> list[tuple[bytes, bytes | None]]:
    """Return the host's and the environment's facts for each (Snapshot id, digest or "")."""
    facts, hosts = of_environments(connection, {key for _, key in stacks if key}), {}
    for stored in snapshots.load_each(
        connection, {snapshot_id for snapshot_id, _ in stacks}
    ).values():
        snapshot = stored.report.snapshot
        hosts[stored.id] = snapshot.SerializeToString()
        facts |= {key: one.SerializeToString() for key, one in images_inside(snapshot).items()}
    try:
        return [(hosts[snapshot_id], facts[key] if key else None) for snapshot_id, key in stacks]
    except KeyError:
        raise InputError("A host's facts were replaced during this query. Ask again.") from None
