"""Moving from SQLite to PostgreSQL, while the server runs.

The rows are copied under SQLite's write lock. Before the lock is released, the file is made to
reject writes and records the new URL, so no report is acknowledged into the old file. A server that
has it open, or opens it later, switches to that URL.
"""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from gpufleet_proto.errors import InputError
from gpufleet_server.data_dir import DataDir
from gpufleet_server.maintenance.database_errors import wrap_database_errors
from gpufleet_server.maintenance.row_copy import (
    copy_rows,
    count_hosts,
    delete_rows,
    is_empty,
    tables_in,
)
from gpufleet_server.store import audit
from gpufleet_server.store.database import MOVED, Database
from gpufleet_server.store.engines import PASSWORD_PLACES, has_password, parse_url


@dataclass(frozen=True)
class Moved:
    source: str
    target: str
    rows: dict[str, int]
    hosts: int
    needs_password: bool


def move(data_dir: Path, target_url: str) -> Moved:
    url = parse_url(target_url, "The new database")
    if url.drivername == "sqlite":
        raise InputError("The new database must be postgresql://USER@HOST/NAME.")
    if has_password(url):
        raise InputError(
            "Leave the password out of the URL: other users can see a command line, and the URL is "
            f"stored. {PASSWORD_PLACES}"
        )
    folder = DataDir.existing(data_dir)
    with closing(folder.existing_database(None)) as source:
        if not source.is_sqlite:
            raise InputError(
                f"This server's data is in {source.name} already. To take it elsewhere, use "
                "`gpufleet backup` and `gpufleet restore --database URL`."
            )
        with (
            closing(Database(target_url)) as target,
            wrap_database_errors(f"Cannot move the data to {target.name}"),
        ):
            needs_password = _used_password(target)
            rows, hosts = _transfer(source, target, target_url)
    return Moved(source.name, target.name, rows, hosts, needs_password)


def _used_password(database: Database) -> bool:
    with database.reading() as connection:
        psycopg_connection: Any = connection.connection.driver_connection
        return bool(psycopg_connection.pgconn.used_password)


def _transfer(source: Database, target: Database, url: str) -> tuple[dict[str, int], int]:
    """Return each table's row count, and the number of hosts in the fleet."""
    is_copied = False
    try:
        with source.writing() as old:
            with target.writing(alone=True) as new:
                if not is_empty(new):
                    raise InputError(f"The database {target.name} is in use. Name an empty one.")
                counts = copy_rows(old, new), count_hosts(new)
                audit.record(new, audit.local_actor(), "move-database", f"to {target.name}")
            is_copied = True
            _mark_moved(old, url)
    except DBAPIError:
        if is_copied:
            # The old file stays in use (its disk may be full), and a retry needs an empty target.
            with target.writing(alone=True) as new:
                delete_rows(new)
        raise
    return counts


def _mark_moved(old: Connection, url: str) -> None:
    run = old.exec_driver_sql
    for table in tables_in(old):
        for change in ("INSERT", "UPDATE", "DELETE"):
            run(
                f"CREATE TRIGGER moved_{table.name}_{change} BEFORE {change} ON {table.name} "
                "BEGIN SELECT RAISE(ABORT, 'the database has been moved'); END"
            )
    run("CREATE TABLE moved_to (url TEXT NOT NULL)")
    run("INSERT INTO moved_to VALUES (?)", (url,))
    run("UPDATE alembic_version SET version_num = ?", (MOVED,))
