"""Stored verdicts, which the server fills in; environments' sizes, and alerts' revisions."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("environments", sa.Column("size", sa.Integer()))
    op.add_column(
        "alerts", sa.Column("revision", sa.BigInteger(), nullable=False, server_default="0")
    )
    op.create_table(
        "verdicts",
        sa.Column("key", sa.LargeBinary(), nullable=False),
        sa.Column("summaries", sa.Text(), nullable=False),
        sa.Column("body", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("key", name="pk_verdicts"),
    )
    op.create_table(
        "driver_intervals",
        sa.Column("key", sa.LargeBinary(), nullable=False),
        sa.Column("body", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("key", name="pk_driver_intervals"),
    )
    op.create_table(
        "host_verdicts",
        sa.Column("host_id", sa.Text(), nullable=False),
        sa.Column("snapshot_id", sa.BigInteger(), nullable=False),
        sa.Column("rules", sa.Text(), nullable=False),
        sa.Column("body", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("host_id", name="pk_host_verdicts"),
    )
