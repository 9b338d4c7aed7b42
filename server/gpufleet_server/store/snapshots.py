"""Snapshots, with each distinct environment stored once."""

import zlib
from dataclasses import dataclass

from sqlalchemy import Connection, bindparam, func, insert, select
from sqlalchemy.dialects import postgresql, sqlite

from gpufleet_proto.agent_pb2 import ReportRequest
from gpufleet_proto.digest import digest
from gpufleet_proto.verdicts_pb2 import Verdict
from gpufleet_server.store.tables import environments, snapshots, verdict_changes

_WANTED = environments.c.digest.in_(bindparam("digests", expanding=True))
_PRESENT = select(environments.c.digest).where(_WANTED)
_FACTS = select(environments.c.digest, environments.c.facts).where(_WANTED)
_BY_ID = select(snapshots).where(snapshots.c.id == bindparam("id"))
_SKETCHED = select(*snapshots.c["id", "taken_at", "report", "sketch"]).where(
    snapshots.c.id.in_(bindparam("ids", expanding=True))
)
_SAVE = insert(snapshots).returning(snapshots.c.id)


@dataclass(frozen=True)
class Stored:
    id: int
    taken_at: float
    report: ReportRequest


def save(
    connection: Connection, host_id: str, report: ReportRequest, taken_at: float, sketch: bytes
) -> int:
    by_digest = {digest(one).hex(): one for one in report.snapshot.environments}
    present = set(connection.scalars(_PRESENT, {"digests": list(by_digest)}))
    new = [
        {"digest": key, "facts": zlib.compress(by_digest[key].SerializeToString())}
        for key in sorted(by_digest.keys() - present)
    ]
    if new:
        # Hosts that share a home may bring the same environment at the same moment.
        upsert = sqlite.insert if connection.dialect.name == "sqlite" else postgresql.insert
        connection.execute(upsert(environments).on_conflict_do_nothing(), new)
    rest = ReportRequest()
    rest.CopyFrom(report)
    rest.snapshot.ClearField("environments")
    rest.snapshot.ClearField("activity")
    row = {
        "host_id": host_id,
        "taken_at": taken_at,
        "report": zlib.compress(rest.SerializeToString()),
        "environment_digests": list(by_digest),
        "sketch": sketch,
    }
    return int(connection.execute(_SAVE, row).scalar_one())


def load(connection: Connection, snapshot_id: int) -> Stored:
    row = connection.execute(_BY_ID, {"id": snapshot_id}).one()
    report = _unpacked(row.report)
    found = connection.execute(_FACTS, {"digests": row.environment_digests}).all()
    facts = {one[0]: one[1] for one in found}
    for key in row.environment_digests:
        report.snapshot.environments.add().ParseFromString(zlib.decompress(facts[key]))
    return Stored(row.id, row.taken_at, report)


def load_without_environments(connection: Connection, snapshot_id: int) -> ReportRequest:
    query = select(snapshots.c.report).where(snapshots.c.id == snapshot_id)
    return _unpacked(connection.execute(query).scalar_one())


def load_sketched(connection: Connection, ids: list[int]) -> dict[int, tuple[Stored, bytes | None]]:
    """Each without its environments, and with its sketch."""
    return {
        row.id: (Stored(row.id, row.taken_at, _unpacked(row.report)), row.sketch)
        for row in connection.execute(_SKETCHED, {"ids": ids}).all()
    }


def _unpacked(report: bytes) -> ReportRequest:
    return ReportRequest.FromString(zlib.decompress(report))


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


def save_verdict_changes(connection: Connection, snapshot_id: int, verdicts: list[Verdict]) -> None:
    if verdicts:
        rows = [
            {"snapshot_id": snapshot_id, "verdict": one.SerializeToString()} for one in verdicts
        ]
        connection.execute(insert(verdict_changes), rows)


def verdict_changes_of(connection: Connection, snapshot_id: int) -> list[Verdict]:
    query = select(verdict_changes.c.verdict).where(verdict_changes.c.snapshot_id == snapshot_id)
    return [
        Verdict.FromString(one) for one in connection.scalars(query.order_by(verdict_changes.c.id))
    ]
