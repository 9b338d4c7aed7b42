"""Clones, retired hosts, XID counts, the limits of tokens, and the record of actions."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.add_column(
        "hosts", sa.Column("revision", sa.BigInteger(), nullable=False, server_default="0")
    )
    op.add_column("hosts", sa.Column("retired_at", sa.Double()))
    op.add_column("hosts", sa.Column("cloned_from", sa.Text()))
    op.add_column("hosts", sa.Column("xids", sa.JSON()))
    op.add_column("hosts", sa.Column("kernel_record", sa.BigInteger()))
    op.create_index("ix_hosts_hardware_id", "hosts", ["hardware_id"])
    op.create_index("ix_hosts_cloned_from", "hosts", ["cloned_from"])
    op.add_column("credentials", sa.Column("name", sa.Text()))
    op.add_column("credentials", sa.Column("expires_at", sa.Double()))
    op.add_column("credentials", sa.Column("revoked_at", sa.Double()))
    op.add_column("credentials", sa.Column("uses", sa.Integer()))
    op.add_column("credentials", sa.Column("max_uses", sa.Integer()))
    op.create_table(
        "actions",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("time", sa.Double(), nullable=False),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("detail", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_actions")),
    )
