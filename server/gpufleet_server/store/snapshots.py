"""Snapshots, with each distinct environment stored once."""

import zlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Row, bindparam, func, insert, select

from gpufleet_proto.agent_pb2 import ReportRequest
from gpufleet_proto.facts_pb2 import Environment
from gpufleet_proto.images import add_environment
from gpufleet_proto.verdicts_pb2 import Verdict
from gpufleet_server.store.engines import padded
from gpufleet_server.store.environments import PackedEnvironments
from gpufleet_server.store.tables import hosts, snapshots, verdict_changes

_BY_ID = select(snapshots).where(snapshots.c.id == bindparam("id"))
_BY_IDS = select(snapshots).where(snapshots.c.id.in_(bindparam("ids", expanding=True)))
_LATEST = (
    select(snapshots, hosts.c.digest)
    .join(hosts, hosts.c.snapshot_id == snapshots.c.id)
    .where(hosts.c.id == bindparam("host"))
)
_SAVE = insert(snapshots)
_SAVE_VERDICT = insert(verdict_changes)


@dataclass(frozen=True)
class Stored:
    id: int
    taken_at: float
    report: ReportRequest
    environment_digests: list[str]


def columns_of(report: ReportRequest, environment_digests: list[str]) -> dict[str, object]:
    rest = ReportRequest()
    rest.CopyFrom(report)
    rest.snapshot.ClearField("activity")
    packed = zlib.compress(rest.SerializeToString())
    return {"report": packed, "environment_digests": environment_digests}


def save(connection: Connection, host_id: str, taken_at: float, columns: dict[str, object]) -> int:
    """Store a Snapshot and return its id. Store its environments first."""
    row = {"host_id": host_id, "taken_at": taken_at, **columns}
    key = connection.execute(_SAVE, row).inserted_primary_key
    assert key
    return int(key.id)


def load(
    connection: Connection, snapshot_id: int, preloaded: Mapping[str, Environment] | None = None
) -> Stored:
    """Load a Snapshot. Environments whose digests are in `preloaded` are not read again."""
    stored, preloaded = load_packed(connection, snapshot_id), preloaded or {}
    facts = PackedEnvironments()
    facts.read(connection, [key for key in stored.environment_digests if key not in preloaded])
    for key in stored.environment_digests:
        add_environment(stored.report.snapshot, preloaded[key] if key in preloaded else facts[key])
    return stored


def load_without_environments(connection: Connection, snapshot_id: int) -> ReportRequest:
    return load_packed(connection, snapshot_id).report


def load_packed(connection: Connection, snapshot_id: int) -> Stored:
    """Load a Snapshot with only the digests of its environments."""
    return _stored(connection.execute(_BY_ID, {"id": snapshot_id}).one())


def load_each(connection: Connection, snapshot_ids: Collection[int]) -> dict[int, Stored]:
    """Load many Snapshots by id, as `load_packed` does."""
    rows = connection.execute(_BY_IDS, {"ids": padded(list(snapshot_ids))})
    return {row.id: _stored(row) for row in rows}


def latest_packed(connection: Connection, host_id: str) -> tuple[Stored | None, bytes | None]:
    """Return a host's latest Snapshot as `load_packed` does, and the digest in its row."""
    row = connection.execute(_LATEST, {"host": host_id}).first()
    return (_stored(row), row.digest) if row else (None, None)


def _stored(row: Row[Any]) -> Stored:
    report = ReportRequest.FromString(zlib.decompress(row.report))
    return Stored(row.id, row.taken_at, report, row.environment_digests)


def newest_ids(
    connection: Connection, host_id: str, limit: int, until: float | None = None
) -> list[int]:
    query = select(snapshots.c.id).where(snapshots.c.host_id == host_id)
    if until is not None:
        query = query.where(snapshots.c.taken_at <= until)
    return list(connection.scalars(query.order_by(snapshots.c.id.desc()).limit(limit)))


def first_id(connection: Connection, host_id: str) -> int:
    query = select(func.min(snapshots.c.id)).where(snapshots.c.host_id == host_id)
    return int(connection.execute(query).scalar_one())


def save_verdict_changes(connection: Connection, snapshot_id: int, verdicts: list[bytes]) -> None:
    if verdicts:
        rows = [{"snapshot_id": snapshot_id, "verdict": verdict} for verdict in verdicts]
        connection.execute(_SAVE_VERDICT, rows)


def verdict_changes_of(connection: Connection, snapshot_id: int) -> list[Verdict]:
    query = select(verdict_changes.c.verdict).where(verdict_changes.c.snapshot_id == snapshot_id)
    return list(map(Verdict.FromString, connection.scalars(query.order_by(verdict_changes.c.id))))
