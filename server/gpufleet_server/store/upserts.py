"""Inserts that expect a row to be there already. Each database has its own statement for it."""

from functools import cache
from typing import Any

from sqlalchemy import Connection, Table
from sqlalchemy.dialects import postgresql, sqlite


def insert_for(dialect: str, table: Table) -> sqlite.Insert | postgresql.Insert:
    return sqlite.insert(table) if dialect == "sqlite" else postgresql.insert(table)


def add_missing(connection: Connection, table: Table, rows: list[dict[str, Any]]) -> None:
    """Insert those whose key is not there. Hosts that share a home bring the same ones at once."""
    if rows:
        # In one order, or two such hosts could deadlock on PostgreSQL.
        (key,) = table.primary_key.columns.keys()
        rows.sort(key=lambda row: row[key])
        connection.execute(_add(connection.dialect.name, table), rows)


def replace_rows(connection: Connection, table: Table, rows: list[dict[str, Any]]) -> None:
    """Insert the rows, each in place of any with its key. No two may have the same key."""
    if rows:
        connection.execute(_replace(connection.dialect.name, table), rows)


# Building a statement costs more than running it.
@cache
def _replace(dialect: str, table: Table) -> sqlite.Insert | postgresql.Insert:
    new = insert_for(dialect, table)
    others = {
        column.name: new.excluded[column.name] for column in table.c if not column.primary_key
    }
    return new.on_conflict_do_update(index_elements=table.primary_key, set_=others)


@cache
def _add(dialect: str, table: Table) -> sqlite.Insert | postgresql.Insert:
    return insert_for(dialect, table).on_conflict_do_nothing()
