"""Undo commands by environment, a receiver's Retry-After, and the card of each open GPU fault."""

import re

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("alerts", sa.Column("rollback", sa.JSON()))
    op.add_column("outbox", sa.Column("paused_until", sa.Double()))
    columns = sa.column("id", sa.Text), sa.column("kind", sa.Text), sa.column("ended_at", sa.Double)
    alerts = sa.table("alerts", *columns, sa.column("pending", sa.JSON()))
    open_faults = sa.select(alerts.c.id, alerts.c.pending).where(
        alerts.c.kind == "gpu-fault", alerts.c.ended_at.is_(None)
    )
    connection = op.get_bind()
    for alert_id, pending in connection.execute(open_faults).all():
        keys = [[_gpu_id(name), "event"] for name, *_ in pending]
        connection.execute(alerts.update().where(alerts.c.id == alert_id).values(pending=keys))


def _gpu_id(name: str) -> str:
    """From "RTX 3060 (0000:01:00.0)" or "The GPU at 0000:01:00"."""
    found = re.search(r"\(([^()]*)\)$", name)
    return found[1] if found else name.removeprefix("The GPU at ")
