"""The rows of the verdict cache."""

import zlib
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import BindParameter, Connection, Executable, Select, bindparam, delete, select

from gpufleet_proto.verdict_cache_pb2 import StoredHost
from gpufleet_server.store.engines import padded
from gpufleet_server.store.hosts import IN_FLEET
from gpufleet_server.store.tables import driver_intervals, host_verdicts, hosts, verdicts
from gpufleet_server.store.upserts import add_missing, insert_for

BATCH_SIZE = 512

_KEYS: BindParameter[Any] = bindparam("keys", expanding=True)
_VERDICTS = select(verdicts).where(verdicts.c.key.in_(_KEYS))
_INTERVALS = select(driver_intervals).where(driver_intervals.c.key.in_(_KEYS))
_WITH_INTERVALS = _INTERVALS.with_only_columns(driver_intervals.c.key)
_HOSTS = select(host_verdicts).where(host_verdicts.c.host_id.in_(_KEYS))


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


def keys_with_intervals(connection: Connection, keys: Sequence[bytes]) -> set[bytes]:
    return {row[0] for row in _rows(connection, _WITH_INTERVALS, keys)}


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
    add_missing(connection, verdicts, rows)
    save_intervals(connection, {key: r.intervals for key, r in given.items() if r.intervals})


def save_intervals(connection: Connection, given: Mapping[bytes, bytes]) -> None:
    rows = [{"key": key, "body": body} for key, body in given.items()]
    add_missing(connection, driver_intervals, rows)


def save_host(connection: Connection, host_id: str, result: HostResult) -> None:
    """Replace a host's row, unless that is for a later Snapshot."""
    body = zlib.compress(result.host.SerializeToString(), 1)
    row = {"host_id": host_id, "snapshot_id": result.snapshot_id, "rules": result.rules}
    connection.execute(_replace_host(connection.dialect.name), {**row, "body": body})


@cache
def _replace_host(dialect: str) -> Executable:
    new = insert_for(dialect, host_verdicts)
    return new.on_conflict_do_update(
        index_elements=["host_id"],
        set_={name: new.excluded[name] for name in ("snapshot_id", "rules", "body")},
        where=host_verdicts.c.snapshot_id <= new.excluded.snapshot_id,
    )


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
