"""GPU-hours."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    serial = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
    op.create_table(
        "usage_hosts",
        sa.Column("host_id", sa.Text(), sa.ForeignKey("hosts.id"), primary_key=True),
        sa.Column("cards", sa.JSON(), nullable=False),
        sa.Column("snapshot_id", sa.BigInteger()),
        sa.Column("simulated", sa.Boolean(), nullable=False),
        sa.Column("counted_since", sa.Double(), nullable=False),
        sa.Column("counted_at", sa.Double(), nullable=False),
        sa.Column("receipt", sa.Text(), nullable=False),
    )
    op.create_table(
        "usage_records",
        sa.Column("host_id", sa.Text(), sa.ForeignKey("hosts.id"), primary_key=True),
        sa.Column("day", sa.Integer(), primary_key=True),
        sa.Column("run", sa.Text(), primary_key=True),
        sa.Column("record", sa.LargeBinary(), nullable=False),
    )
    op.create_table(
        "usage_series",
        sa.Column("id", serial, primary_key=True),
        sa.Column("host_id", sa.Text(), sa.ForeignKey("hosts.id"), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("user_name", sa.Text(), nullable=False),
        sa.UniqueConstraint("host_id", "model", "user_name"),
    )
    sums = ("busy_seconds", "held_seconds", "free_seconds", "joules", "unmetered_seconds")
    op.create_table(
        "usage_sums",
        sa.Column("days", sa.Integer(), primary_key=True),
        sa.Column("day", sa.Integer(), primary_key=True),
        sa.Column("series_id", serial, sa.ForeignKey("usage_series.id"), primary_key=True),
        *(sa.Column(name, sa.Double(), nullable=False) for name in sums),
        sqlite_with_rowid=False,
    )
