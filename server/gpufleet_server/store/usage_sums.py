"""Daily sums of GPU time. Each is also added to its week and to its seven weeks."""

from collections.abc import Iterator, Mapping, Sequence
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

_FIRST_MONDAY = 4
_IDS_PER_QUERY = 20_000
_SERIES = select(usage_series).where(usage_series.c.host_id == bindparam("host"))
_DAYS = select(usage_sums.c.day).where(usage_sums.c.days == 1).limit(1)


def start_of(day: int, span: int) -> int:
    return day - (day - _FIRST_MONDAY) % span


def blocks(first: int, last: int, spans: Sequence[int] = SPANS) -> Iterator[Block]:
    """Yield the fewest blocks that make up these days."""
    while first <= last:
        span = next(s for s in spans if start_of(first, s) == first and first + s - 1 <= last)
        yield span, first
        first += span


def add(
    connection: Connection, host_id: str, sums: Mapping[tuple[int, str, str], Sequence[float]]
) -> None:
    """Add sums, given by day, model and user. The caller has locked the host."""
    ids = _series_ids(connection, host_id)
    unseen = sorted({(model, user) for _, model, user in sums} - ids.keys())
    room = max(MAX_SERIES_PER_HOST - len(ids), 0)
    unnamed = {(model, user): (model, user and UNKNOWN_USER) for model, user in unseen[room:]}
    if new := {*unseen[:room], *unnamed.values()} - ids.keys():
        series = [{"host_id": host_id, "model": model, "user_name": user} for model, user in new]
        connection.execute(insert(usage_series), series)
        ids = _series_ids(connection, host_id)
    rows: dict[tuple[int, int, int], list[float]] = {}
    for (day, model, user), values in sums.items():
        series_id = ids[unnamed.get((model, user), (model, user))]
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


def _series_ids(connection: Connection, host_id: str) -> dict[tuple[str, str], int]:
    rows = connection.execute(_SERIES, {"host": host_id})
    return {(row.model, row.user_name): row.id for row in rows}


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
