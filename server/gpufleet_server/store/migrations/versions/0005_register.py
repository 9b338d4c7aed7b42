"""The register: the admin's own columns, and cards' placements, replayed from stored Snapshots."""

import zlib
from typing import Any

import sqlalchemy as sa
from alembic import op
from google.protobuf.message import DecodeError

from gpufleet_proto.agent_pb2 import ReportRequest
from gpufleet_server.store.placements import cards_held

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "own_columns",
        sa.Column("subject", sa.Text(), nullable=False),
        sa.Column("cells", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("subject", name="pk_own_columns"),
    )
    placements = op.create_table(
        "placements",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("host_id", sa.Text(), nullable=False),
        sa.Column("started_at", sa.Double(), nullable=False),
        sa.Column("ended_at", sa.Double()),
        sa.Column("card", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_placements"),
        sa.ForeignKeyConstraint(["host_id"], ["hosts.id"], name="fk_placements_host_id"),
    )
    op.create_index("ix_placements_host_id", "placements", ["host_id"])
    connection = op.get_bind()
    for host_id in connection.scalars(sa.text("SELECT id FROM hosts")).all():
        if rows := _replayed(connection, host_id):
            connection.execute(sa.insert(placements), rows)


def _replayed(connection: sa.Connection, host_id: str) -> list[dict[str, Any]]:
    query = sa.text("SELECT taken_at, report FROM snapshots WHERE host_id = :host ORDER BY id")
    rows: list[dict[str, Any]] = []
    current: dict[str, dict[str, Any]] = {}
    for time, report in connection.execute(query, {"host": host_id}):
        try:
            snapshot = ReportRequest.FromString(zlib.decompress(report)).snapshot
        except (zlib.error, DecodeError):
            continue  # One damaged row must not keep the server from starting.
        held = cards_held({uuid: row["card"] for uuid, row in current.items()}, snapshot)
        for uuid in current.keys() - held.keys():
            current.pop(uuid)["ended_at"] = time
        for uuid, card in held.items():
            if uuid not in current:
                current[uuid] = {"host_id": host_id, "started_at": time, "ended_at": None}
                rows.append(current[uuid])
            current[uuid]["card"] = card
    return [row | {"card": row["card"].SerializeToString()} for row in rows]
