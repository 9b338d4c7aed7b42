"""Parses database URLs, and creates engines whose every wait has a time limit."""

import os
import re
import socket
import sqlite3
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import URL, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError

from gpufleet_proto.errors import InputError

T = TypeVar("T")

LOCK_SECONDS = 10
# That of RHEL 9. It has no RETURNING and no DROP COLUMN.
OLDEST_SQLITE = (3, 34)
# libpq takes these in a URL's query too.
_PASSWORD_KEYS = ("password", "sslpassword")
_AT_IN_PASSWORD = re.compile(r"://[^:/]*:[^@]*(?:@[^=]*|[?&](?:ssl)?password=[^@]*)@")
PASSWORD_PLACES = (
    "Put it in ~/.pgpass or PGPASSWORD, or in a file of that form that the URL names: "
    "?passfile=FILE."
)
_EXAMPLES = "sqlite:///PATH or postgresql://USER@HOST/NAME"
# The URL's own values win.
_POSTGRESQL_LIMITS = {
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "keepalives_interval": "3",
    "keepalives_count": "3",
    "tcp_user_timeout": "20000",
}


def parse_url(text: str, flag: str = "--database") -> URL:
    try:
        url = make_url(text.strip())
    except (ArgumentError, ValueError):
        raise InputError(f"{flag} is not a URL. Write {_EXAMPLES}.") from None
    if url.get_backend_name() in ("postgresql", "postgres"):
        # The rest of the password would be taken for the host, which messages show.
        if _AT_IN_PASSWORD.search(text):
            raise InputError(f"{flag} has an @ in its password. Write it as %40.")
        return url.set(drivername="postgresql+psycopg")
    if url.drivername != "sqlite" or url.database in (None, "", ":memory:"):
        raise InputError(f"{flag} must be {_EXAMPLES}.")
    return url


def sqlite_url(file: Path) -> URL:
    return URL.create("sqlite", database=str(file))


def redacted_url(url: URL) -> str:
    """Return the URL with no password, whether that was in the login or the query."""
    return str(url.set(drivername=url.get_backend_name(), query={}))


def has_password(url: URL) -> bool:
    return bool(url.password) or any(key in url.query for key in _PASSWORD_KEYS)


def require_supported_sqlite() -> None:
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        raise InputError(
            f"This Python has SQLite {sqlite3.sqlite_version}, and gpufleet needs "
            f"{'.'.join(map(str, OLDEST_SQLITE))} or later. Install gpufleet with a Python that "
            "brings its own, such as uv's or conda's."
        )


def new_engine(url: URL) -> Engine:
    # Values would otherwise reach the log in a traceback.
    shared: dict[str, Any] = {"pool_size": 10, "max_overflow": 20, "hide_parameters": True}
    # Each connection has caches of its own, so the same few do most of the work.
    shared["pool_use_lifo"] = True
    if url.drivername != "sqlite":
        limits = {key: value for key, value in _POSTGRESQL_LIMITS.items() if key not in url.query}
        engine = create_engine(url, connect_args=limits, pool_pre_ping=True, **shared)
    else:
        require_supported_sqlite()
        arguments = {"timeout": LOCK_SECONDS, "isolation_level": None}
        engine = create_engine(url, connect_args=arguments, **shared)
        event.listen(engine, "connect", _configure_sqlite)
    # Insert many rows in one statement, since after each one a thread waits for the GIL again.
    engine.dialect.use_insertmanyvalues_wo_returning = True
    return engine


def padded(values: list[T]) -> list[T]:
    """Pad a list for `IN` to a power of two, by repeating its last value.

    Each length is another statement, which every connection prepares and keeps.
    """
    length = 1 << (len(values) - 1).bit_length()
    return values + values[-1:] * (length - len(values))


def _configure_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    for pragma in ("synchronous=FULL", "foreign_keys=ON", f"journal_size_limit={64 << 20}"):
        connection.execute(f"PRAGMA {pragma}")


class Sockets:
    """Cuts off PostgreSQL connections that have waited too long for an answer.

    libpq has no such limit, and TCP's miss a proxy or a frozen server that still accepts bytes.
    """

    def __init__(self, *engines: Engine) -> None:
        self._waiting_since: dict[Any, float] = {}
        for engine in engines:
            if engine.dialect.name != "sqlite":
                event.listen(engine, "connect", self._time_waits, insert=True)

    def cut_off(self, before: float) -> None:
        """Shut down the connections that began waiting before this monotonic time."""
        for connection, since in self._waiting_since.copy().items():
            if since < before:
                with (
                    suppress(OSError, connection.OperationalError),
                    socket.socket(fileno=os.dup(connection.fileno())) as duplicate,
                ):
                    duplicate.shutdown(socket.SHUT_RDWR)

    def _time_waits(self, connection: Any, _record: object) -> None:
        """Time psycopg's `wait`, which every exchange uses, even a commit or the pool's ping."""
        wait = connection.wait

        def timed(*arguments: object, **keywords: object) -> object:
            self._waiting_since[connection] = time.monotonic()
            try:
                return wait(*arguments, **keywords)
            finally:
                self._waiting_since.pop(connection, None)

        connection.wait = timed
