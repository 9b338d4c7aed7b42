"""Writes many hosts' heartbeats in one statement.

With one for each host, the thread would wait for the GIL after each, and hold its locks meanwhile.
"""

import json
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from gpufleet_server.store.engines import padded

_BATCH_SIZE = 512


class Beat(NamedTuple):
    id: str
    last_seen: float
    heartbeat_interval: float
    readings: bytes
    last_running: dict[str, int]


_COLUMNS = ", ".join(Beat._fields)
_SET = ", ".join(f"{name} = beats.{name}" for name in Beat._fields[1:])
_UPDATE = f"UPDATE hosts SET {_SET}, revision = revision + 1 FROM beats WHERE hosts.id = beats.id"
_ROW_ON_SQLITE = f"({', '.join('?' * len(Beat._fields))})"
_ROWS_ON_POSTGRESQL = (
    "SELECT * FROM unnest(%s::text[], %s::float8[], %s::float8[], %s::bytea[], %s::json[])"
)
_LOCK_ON_POSTGRESQL = 'SELECT 1 FROM hosts WHERE id = ANY(%s) ORDER BY id COLLATE "C" FOR UPDATE'


def save(connection: Connection, beats: Sequence[Beat]) -> None:
    rows = [(*beat[:-1], json.dumps(beat.last_running)) for beat in beats]
    run = connection.exec_driver_sql
    if connection.dialect.name != "sqlite":
        columns = tuple(map(list, zip(*rows, strict=True)))
        # In one order, so that two servers cannot deadlock.
        run(_LOCK_ON_POSTGRESQL, columns[:1])
        run(f"WITH beats ({_COLUMNS}) AS ({_ROWS_ON_POSTGRESQL}) {_UPDATE}", columns)
        return
    for start in range(0, len(rows), _BATCH_SIZE):
        batch = padded(rows[start : start + _BATCH_SIZE])
        listed = ", ".join([_ROW_ON_SQLITE] * len(batch))
        values = tuple(value for row in batch for value in row)
        run(f"WITH beats ({_COLUMNS}) AS (VALUES {listed}) {_UPDATE}", values)
