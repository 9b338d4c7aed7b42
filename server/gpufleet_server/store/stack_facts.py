"""Reading the facts of many hosts and environments at once, for the verdict cache."""

import zlib
from collections.abc import Collection, Sequence

from sqlalchemy import BindParameter, Connection, bindparam, select

from gpufleet_proto.agent_pb2 import ReportRequest
from gpufleet_proto.digest import digest
from gpufleet_proto.errors import InputError
from gpufleet_proto.facts_pb2 import Environment, Snapshot
from gpufleet_server.store.engines import padded
from gpufleet_server.store.snapshots import Stored
from gpufleet_server.store.tables import environments, snapshots

_WANTED: BindParameter[object] = bindparam("wanted", expanding=True)
_ENVIRONMENTS = select(environments.c.digest, environments.c.facts).where(
    environments.c.digest.in_(_WANTED)
)
_REPORTS = select(snapshots).where(snapshots.c.id.in_(_WANTED))


def of_environments(connection: Connection, digests: Collection[str]) -> dict[str, bytes]:
    rows = connection.execute(_ENVIRONMENTS, {"wanted": padded(list(digests))}) if digests else ()
    return {key: zlib.decompress(facts) for key, facts in rows}


def of_hosts(connection: Connection, snapshot_ids: Collection[int]) -> dict[int, Stored]:
    """Return Snapshots by id, without their environments."""
    rows = connection.execute(_REPORTS, {"wanted": padded(list(snapshot_ids))})
    reports = ((row, ReportRequest.FromString(zlib.decompress(row.report))) for row in rows)
    return {
        row.id: Stored(row.id, row.taken_at, report, row.environment_digests)
        for row, report in reports
    }


def images_inside(stored: Snapshot) -> dict[str, Environment]:
    """Return by digest those that a server which did not know of images left in the report."""
    return {digest(one).hex(): one for one in stored.image_environments}


def of_stacks(
    connection: Connection, stacks: Sequence[tuple[int, str]]
) -> list[tuple[bytes, bytes | None]]:
    """Return the host's and the environment's facts for each (Snapshot id, digest or "")."""
    facts, hosts = of_environments(connection, {key for _, key in stacks if key}), {}
    for stored in of_hosts(connection, {snapshot_id for snapshot_id, _ in stacks}).values():
        snapshot = stored.report.snapshot
        hosts[stored.id] = snapshot.SerializeToString()
        facts |= {key: one.SerializeToString() for key, one in images_inside(snapshot).items()}
    try:
        return [(hosts[snapshot_id], facts[key] if key else None) for snapshot_id, key in stacks]
    except KeyError:
        raise InputError("A host's facts were replaced during this query. Ask again.") from None
