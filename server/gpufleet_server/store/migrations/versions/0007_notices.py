"""Outbox rows that belong to no alert: the weekly status, and notices of a rollout."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    with op.batch_alter_table("outbox") as outbox:
        outbox.alter_column("alert_id", existing_type=sa.Text(), nullable=True)
