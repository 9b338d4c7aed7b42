"""The tables of GPU-hours. A day is a number of days since 1970, in UTC."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Integer,
    LargeBinary,
    Table,
    Text,
    UniqueConstraint,
)

from gpufleet_server.store.tables import Serial, metadata

usage_hosts = Table(
    "usage_hosts",
    metadata,
    Column("host_id", ForeignKey("hosts.id"), primary_key=True),
    # [UUID or PCI address, model, from, until or null] for each stay of a card.
    Column("cards", JSON, nullable=False),
    Column("snapshot_id", BigInteger),
    Column("simulated", Boolean, nullable=False),
    # When counting began, and when sums last came.
    Column("counted_since", Double, nullable=False),
    Column("counted_at", Double, nullable=False),
    Column("receipt", Text, nullable=False),
)

# Each host's latest UsageRecords, only so that none is counted twice.
usage_records = Table(
    "usage_records",
    metadata,
    Column("host_id", ForeignKey("hosts.id"), primary_key=True),
    Column("day", Integer, primary_key=True),
    Column("run", Text, primary_key=True),
    Column("record", LargeBinary, nullable=False),
)

usage_series = Table(
    "usage_series",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("host_id", ForeignKey("hosts.id"), nullable=False),
    Column("model", Text, nullable=False),
    # Empty for free time.
    Column("user_name", Text, nullable=False),
    UniqueConstraint("host_id", "model", "user_name"),
)

# The sums over `days` days from `day`. Those over several days only make long periods quick.
usage_sums = Table(
    "usage_sums",
    metadata,
    Column("days", Integer, primary_key=True),
    Column("day", Integer, primary_key=True),
    Column("series_id", ForeignKey("usage_series.id"), primary_key=True),
    Column("busy_seconds", Double, nullable=False),
    Column("held_seconds", Double, nullable=False),
    Column("free_seconds", Double, nullable=False),
    Column("joules", Double, nullable=False),
    Column("unmetered_seconds", Double, nullable=False),
    sqlite_with_rowid=False,
)
