"""Copying every row between two databases of one revision, SQLite or PostgreSQL."""

from sqlalchemy import JSON, Connection, MetaData, Table, delete, func, insert, inspect, select

from gpufleet_common.work import step
from gpufleet_server.store.tables import hosts, metadata

_BATCH_SIZE = 500


def tables_in(connection: Connection) -> list[Table]:
    """Return gpufleet's tables, each after those that it refers to."""
    reflected = MetaData()
    reflected.reflect(connection, only=lambda name, _: name in metadata.tables)
    for table in reflected.tables.values():
        for column in table.c:
            if isinstance(column.type, JSON):
                column.type = JSON(none_as_null=True)
    return reflected.sorted_tables


def is_empty(connection: Connection) -> bool:
    tables = tables_in(connection)
    return not any(connection.execute(select(table).limit(1)).first() for table in tables)


def count_hosts(connection: Connection) -> int:
    """Return how many hosts `gpufleet hosts` would list."""
    count = select(func.count()).select_from(hosts).where(hosts.c.snapshot_id.is_not(None))
    # The first schema has no retired hosts.
    if any(column["name"] == "retired_at" for column in inspect(connection).get_columns("hosts")):
        count = count.where(hosts.c.retired_at.is_(None))
    return connection.scalar(count) or 0


def delete_rows(connection: Connection) -> None:
    for table in reversed(tables_in(connection)):
        connection.execute(delete(table))


def copy_rows(source: Connection, target: Connection) -> dict[str, int]:
    """Copy every row into empty tables, and return each table's row count."""
    copies = {table.name: table for table in tables_in(target)}
    counts = dict.fromkeys(copies, 0)
    tables = tables_in(source)
    total = sum(source.scalar(select(func.count()).select_from(table)) or 0 for table in tables)
    for table in tables:
        copy = copies[table.name]
        every_row = select(table).execution_options(yield_per=_BATCH_SIZE)
        for rows in source.execute(every_row).mappings().partitions():
            target.execute(insert(copy), [dict(row) for row in rows])
            counts[table.name] += len(rows)
            step("Copied {} rows", sum(counts.values()), total)
        serial = copy.autoincrement_column
        if target.dialect.name == "postgresql" and serial is not None and counts[table.name]:
            sequence = func.pg_get_serial_sequence(copy.name, serial.name)
            # Never lower a sequence: setval is not undone if this transaction fails.
            highest = func.greatest(func.max(serial), func.nextval(sequence))
            target.execute(select(func.setval(sequence, highest)))
    return counts
