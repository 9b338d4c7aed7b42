"""The rows of the verdict cache."""

import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import BindParameter, Connection, Select, Table, bindparam, delete, select
from sqlalchemy.dialects import postgresql, sqlite

from gpufleet_proto.verdict_cache_pb2 import StoredHost
from gpufleet_server.store.engines import padded
from gpufleet_server.store.hosts import IN_FLEET
from gpufleet_server.store.tables import driver_intervals, host_verdicts, hosts, verdicts

BATCH_SIZE = 512

_INSERT: dict[str, Any] = {"sqlite": sqlite.insert, "postgresql": postgresql.insert}
_KEYS: BindParameter[Any] = bindparam("keys", expanding=True)
_VERDICTS = select(verdicts).where(verdicts.c.key.in_(_KEYS))
_INTERVALS = select(driver_intervals).where(driver_intervals.c.key.in_(_KEYS))
_HOSTS = select(host_verdicts).where(host_verdicts.c.host_id.in_(_KEYS))
# Building a statement costs more than running it.
_ADD = {
    (dialect, table): insert(table).on_conflict_do_nothing()
    for dialect, insert in _INSERT.items()
    for table in (verdicts, driver_intervals)
}
_REPLACE_HOST = {
    dialect: (new := insert(host_verdicts)).on_conflict_do_update(
        index_elements=["host_id"],
        set_={name: new.excluded[name] for name in ("snapshot_id", "rules", "body")},
        where=host_verdicts.c.snapshot_id <= new.excluded.snapshot_id,
    )
    for dialect, insert in _INSERT.items()
}


class Result(NamedTuple):
    """What judging one stack gave. The bytes are compressed."""

    summaries: str
    # A SerialisedVerdicts.
    verdicts: bytes
    # A DriverIntervals, if it was made with them.
    intervals: bytes | None = None


class HostResult(NamedTuple):
    snapshot_id: int
    rules: str
    host: StoredHost


def results(connection: Connection, keys: Sequence[bytes]) -> dict[bytes, Result]:
    return {row[0]: Result(row[1], row[2]) for row in _rows(connection, _VERDICTS, keys)}


def intervals(connection: Connection, keys: Sequence[bytes]) -> dict[bytes, bytes]:
    return {row[0]: row[1] for row in _rows(connection, _INTERVALS, keys)}


def of_hosts(connection: Connection, host_ids: Sequence[str]) -> dict[str, HostResult]:
    return {
        host_id: HostResult(snapshot_id, rules, StoredHost.FromString(zlib.decompress(body)))
        for host_id, snapshot_id, rules, body in _rows(connection, _HOSTS, host_ids)
    }


def _rows(connection: Connection, query: Select[Any], keys: Sequence[object]) -> list[Any]:
    batches = (list(keys[start : start + BATCH_SIZE]) for start in range(0, len(keys), BATCH_SIZE))
    return [row for batch in batches for row in connection.execute(query, {"keys": padded(batch)})]


def save_results(connection: Connection, given: Mapping[bytes, Result]) -> None:
    rows = [{"key": key, "summaries": r.summaries, "body": r.verdicts} for key, r in given.items()]
    _add(connection, verdicts, rows)
    save_intervals(connection, {key: r.intervals for key, r in given.items() if r.intervals})


def save_intervals(connection: Connection, given: Mapping[bytes, bytes]) -> None:
    _add(connection, driver_intervals, [{"key": key, "body": body} for key, body in given.items()])


def _add(connection: Connection, table: Table, rows: list[dict[str, Any]]) -> None:
    if rows:
        # In one order, or hosts that share a home could deadlock on PostgreSQL.
        rows.sort(key=lambda row: row["key"])
        connection.execute(_ADD[connection.dialect.name, table], rows)


def save_host(connection: Connection, host_id: str, result: HostResult) -> None:
    """Replace a host's row, unless that is for a later Snapshot."""
    body = zlib.compress(result.host.SerializeToString(), 1)
    row = {"host_id": host_id, "snapshot_id": result.snapshot_id, "rules": result.rules}
    connection.execute(_REPLACE_HOST[connection.dialect.name], {**row, "body": body})


def unused_keys(connection: Connection) -> list[bytes]:
    """Return the keys that no host of the fleet has now. It needs one view of the database."""
    keys = set(connection.scalars(select(verdicts.c.key)))
    keys.update(connection.scalars(select(driver_intervals.c.key)))
    current = select(host_verdicts.c.body).join(hosts, hosts.c.id == host_verdicts.c.host_id)
    bodies = current.where(*IN_FLEET).execution_options(yield_per=BATCH_SIZE)
    for body in connection.scalars(bodies):
        host = StoredHost.FromString(zlib.decompress(body))
        keys.difference_update(stack.key for stack in (host.bare, *host.stacks))
    return sorted(keys)


def forget(connection: Connection, keys: Sequence[bytes]) -> None:
    for table in (verdicts, driver_intervals):
        connection.execute(delete(table).where(table.c.key.in_(keys)))
