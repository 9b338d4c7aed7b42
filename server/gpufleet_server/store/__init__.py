"""The database: SQLite by default, or PostgreSQL."""

# So that `tables.metadata` has every table, which backups and migrations rely on.
from gpufleet_server.store import usage_tables  # noqa: F401
