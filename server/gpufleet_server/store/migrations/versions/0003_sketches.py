"""A sketch beside each Snapshot. Those that were stored before have none, and need none."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("snapshots", sa.Column("sketch", sa.LargeBinary()))
