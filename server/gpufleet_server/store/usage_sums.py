"""Daily sums of GPU time. Each is also added to its week and to its seven weeks."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from sqlalchemy import Connection, bindparam, delete, func, insert, select, union_all

from gpufleet_common.usage_meter import DAY, FIELDS, UNKNOWN_USER
from gpufleet_server.store.database import Database
from gpufleet_server.store.engines import padded
from gpufleet_server.store.upserts import insert_for
from gpufleet_server.store.usage_tables import usage_series, usage_sums

WEEK = 7
SPANS = (7 * WEEK, WEEK, 1)
# Whatever --keep-history says, so that a year can be compared with the one before.
MIN_KEPT_DAYS = 2 * 366
# A host's users after this many are not named.
MAX_SERIES_PER_HOST = 5000

# How many days, and the first of them.
Block = tuple[int, int]
# By day, model and user.
Sums = dict[tuple[int, str, str], list[float]]

_FIRST_MONDAY = 4
_IDS_PER_QUERY = 20_000
_SERIES = select(usage_series).where(usage_series.c.host_id.in_(bindparam("ids", expanding=True)))
_ADD_SERIES = insert(usage_series)
_DAYS = select(usage_sums.c.day).where(usage_sums.c.days == 1).limit(1)


def start_of(day: int, span: int) -> int:
    return day - (day - _FIRST_MONDAY) % span


def blocks(first: int, last: int, spans: Sequence[int] = SPANS) -> Iterator[Block]:
    """Yield the fewest blocks that make up these days."""
    while first <= last:
        span = next(s for s in spans if start_of(first, s) == first and first + s - 1 <= last)
        yield span, first
        first += span


def add(connection: Connection, by_host: Mapping[str, Sums]) -> None:
    """Add these hosts' sums. The caller has locked the hosts."""
    if not by_host:
        return
    ids, new, unnamed = _series_ids(connection, by_host), list[dict[str, str]](), {}
    for host_id, sums in by_host.items():
        unseen = sorted({(model, user) for _, model, user in sums} - ids[host_id].keys())
        room = max(MAX_SERIES_PER_HOST - len(ids[host_id]), 0)
        unnamed[host_id] = {key: (key[0], key[1] and UNKNOWN_USER) for key in unseen[room:]}
        wanted = {*unseen[:room], *unnamed[host_id].values()} - ids[host_id].keys()
        new += ({"host_id": host_id, "model": model, "user_name": user} for model, user in wanted)
    if new:
        connection.execute(_ADD_SERIES, new)
        ids = _series_ids(connection, by_host)
    rows: dict[tuple[int, int, int], list[float]] = {}
    for host_id, sums in by_host.items():
        for (day, model, user), values in sums.items():
            series_id = ids[host_id][unnamed[host_id].get((model, user), (model, user))]
            for span in SPANS:
                add_to(rows, (span, start_of(day, span), series_id), values)
    names = usage_sums.c.keys()
    parameters = [dict(zip(names, (*key, *row), strict=True)) for key, row in rows.items()]
    connection.execute(_upsert(connection.dialect.name), parameters)


def add_to(totals: dict[Any, list[float]], key: object, values: Sequence[float]) -> None:
    before = totals.get(key)
    totals[key] = [a + b for a, b in zip(before, values, strict=True)] if before else list(values)


def stored_days(connection: Connection) -> tuple[int, int] | None:
    """Return the first and the last day that have sums."""
    first = connection.scalar(_DAYS.order_by(usage_sums.c.day))
    last = connection.scalar(_DAYS.order_by(usage_sums.c.day.desc()))
    return None if first is None or last is None else (first, last)


def by_series(
    connection: Connection, wanted: Sequence[Block], ids: Sequence[int] | None
) -> Iterator[Any]:
    """Yield (host, model, user, *sums) over these blocks, for these series or for all."""
    for parts in _parts(wanted, ids, usage_sums.c.series_id):
        rows = union_all(*parts).subquery()
        totals = select(rows.c.series_id, *_summed(rows)).group_by(rows.c.series_id).subquery()
        names = usage_series.c.host_id, usage_series.c.model, usage_series.c.user_name
        query = select(*names, *(totals.c[name] for name in FIELDS))
        yield from connection.execute(query.where(usage_series.c.id == totals.c.series_id)).all()


def by_block(
    connection: Connection, wanted: Sequence[Block], ids: Sequence[int] | None
) -> Iterator[Any]:
    """Yield (first day, *sums) for these blocks. A block may come in several rows."""
    day = usage_sums.c.day
    for parts in _parts(wanted, ids, day):
        for part in parts:
            query = part.with_only_columns(day, *_summed(usage_sums)).group_by(day)
            yield from connection.execute(query).all()


def prune(database: Database, now: float, keep_seconds: float) -> None:
    """Delete the oldest seven weeks, if all of them are past keeping."""
    with database.reading() as connection:
        days = stored_days(connection)
    if not days:
        return
    end = start_of(days[0], SPANS[0]) + SPANS[0]
    if end <= now // DAY - max(keep_seconds / DAY, MIN_KEPT_DAYS):
        with database.writing() as connection:
            is_old = usage_sums.c.days.in_(SPANS), usage_sums.c.day < end
            connection.execute(delete(usage_sums).where(*is_old))


def _series_ids(
    connection: Connection, host_ids: Iterable[str]
) -> dict[str, dict[tuple[str, str], int]]:
    ids: dict[str, dict[tuple[str, str], int]] = {host_id: {} for host_id in host_ids}
    for series_id, host_id, model, user in connection.execute(_SERIES, {"ids": padded(list(ids))}):
        ids[host_id][model, user] = series_id
    return ids


@cache
def _upsert(dialect: str) -> Any:
    statement = insert_for(dialect, usage_sums)
    added = {name: usage_sums.c[name] + statement.excluded[name] for name in FIELDS}
    return statement.on_conflict_do_update(index_elements=usage_sums.primary_key, set_=added)


def _summed(rows: Any) -> list[Any]:
    return [func.sum(rows.c[name]).label(name) for name in FIELDS]


def _parts(wanted: Sequence[Block], ids: Sequence[int] | None, key: Any) -> Iterator[list[Any]]:
    """Yield, for each batch of series, one query for each length of block."""
    sums = usage_sums.c
    parts = [
        select(key, *(sums[name] for name in FIELDS)).where(
            sums.days == span, sums.day.in_(padded([day for days, day in wanted if days == span]))
        )
        for span in {span for span, _ in wanted}
    ]
    if parts and ids is None:
        yield parts
    elif parts and ids:
        for start in range(0, len(ids), _IDS_PER_QUERY):
            # Written into the SQL, because there can be more than either database lets us bind.
            batch: Any = bindparam(None, ids[start : start + _IDS_PER_QUERY], literal_execute=True)
            yield [part.where(sums.series_id.in_(batch)) for part in parts]
