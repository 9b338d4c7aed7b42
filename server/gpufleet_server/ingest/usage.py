"""Stores agents' records of GPU time, each second of it once, and which cards each host had."""

import os
import time
from collections.abc import Iterable, Sequence
from typing import Any

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from gpufleet_common import usage_meter
from gpufleet_common.usage_meter import DAY, FIELDS, MAX_RECORDS, MAX_SUMS
from gpufleet_compat.host_gpu import id_of, name_of
from gpufleet_proto.agent_pb2 import CountUsageReply, CountUsageRequest, UsageRecord
from gpufleet_proto.errors import InputError
from gpufleet_server.store import hosts as host_store
from gpufleet_server.store import snapshots, tables, usage_sums
from gpufleet_server.store.database import Database
from gpufleet_server.store.hosts import HostRow, sanitise
from gpufleet_server.store.usage_tables import usage_hosts, usage_records

# More than an agent keeps. They are counted, not dated, so that no clock can make one forgotten.
REMEMBERED_DAYS = usage_meter.KEPT_DAYS + 5
UNKNOWN_MODEL = "(unknown)"

_HOSTS_PER_SWEEP = 100
# Reports wait for each transaction.
_HOSTS_PER_TRANSACTION = 10
_IS_HOST = usage_hosts.c.host_id == bindparam("host")
_STATE = select(usage_hosts).where(_IS_HOST)
_CHANGE = update(usage_hosts).where(_IS_HOST)
_OF_HOST = usage_records.c.host_id == bindparam("host")
_DAYS = select(usage_records.c.day).where(_OF_HOST).distinct()
_IS_RECORD = (
    _OF_HOST,
    usage_records.c.day == bindparam("on"),
    usage_records.c.run == bindparam("of"),
)
_RECORD = select(usage_records.c.record).where(*_IS_RECORD)
_REPLACE = update(usage_records).where(*_IS_RECORD)
_WITH_NEW_SNAPSHOTS = (
    select(tables.hosts.c.id)
    .outerjoin(usage_hosts)
    .where(tables.hosts.c.snapshot_id.is_distinct_from(usage_hosts.c.snapshot_id))
    .limit(_HOSTS_PER_SWEEP)
)


def count(database: Database, host_id: str, request: CountUsageRequest) -> CountUsageReply:
    if len(request.records) > MAX_RECORDS or not all(map(usage_meter.is_valid, request.records)):
        raise InputError(
            f"Send at most {MAX_RECORDS} records of usage at once, each with a name, a day, and "
            f"up to {MAX_SUMS:,} sums that are possible in a day."
        )
    receipt = os.urandom(8).hex()
    with database.writing() as connection:
        earlier = store(connection, host_id, request.records, receipt=receipt)
    all_wanted = request.receipt not in ("", earlier)
    return CountUsageReply(receipt=receipt, all_wanted=all_wanted, time=time.time())


def store(
    connection: Connection, host_id: str, records: Sequence[UsageRecord], **columns: object
) -> str:
    """Add what the records have more than before. Return the host's earlier receipt."""
    host = host_store.locked(connection, host_id)
    state, now = _current_state(connection, host), time.time()
    models = {card: model for card, model, *_ in state.cards}
    # The demo lab alone has a past from before it joined.
    first = 0 if state.simulated else int(host.enrolled_at // DAY)
    today = max(int(now // DAY), first)
    added: dict[tuple[int, str, str], list[float]] = {}
    for record, before in _remember(connection, host_id, records):
        # The agent's clock was wrong, and no server had told it the time.
        day = record.day if first <= record.day <= today else today
        for (uuid, user), values in _by_key(record).items():
            more = [new - old for new, old in zip(values, before[uuid, user], strict=True)]
            if any(more):
                model = models.get(sanitise(uuid), UNKNOWN_MODEL)
                usage_sums.add_to(added, (day, model, sanitise(user)), more)
    if added:
        usage_sums.add(connection, host_id, added)
        if (earliest := min(added)[0]) < state.counted_since // DAY:
            columns["counted_since"] = earliest * DAY
    connection.execute(_CHANGE, {"host": host_id, "counted_at": now, **columns})
    return str(state.receipt)


def note_cards(database: Database) -> None:
    """Record the cards of hosts with a new Snapshot. One that sends no sums still has its cards."""
    with database.reading() as connection:
        # In one order, so that two servers cannot deadlock.
        host_ids = sorted(connection.scalars(_WITH_NEW_SNAPSHOTS))
    for start in range(0, len(host_ids), _HOSTS_PER_TRANSACTION):
        with database.writing() as connection:
            for host_id in host_ids[start : start + _HOSTS_PER_TRANSACTION]:
                _current_state(connection, host_store.locked(connection, host_id))


def _by_key(record: UsageRecord) -> dict[tuple[str, str], list[float]]:
    return {(s.uuid, s.user): [getattr(s, name) for name in FIELDS] for s in record.sums}


def _remember(
    connection: Connection, host_id: str, records: Iterable[UsageRecord]
) -> list[tuple[UsageRecord, dict[tuple[str, str], list[float]]]]:
    """Merge records into those stored. Return each that grew, with the sums that it had before."""
    days = set(connection.scalars(_DAYS, {"host": host_id}))
    # An older record may have been counted and forgotten.
    oldest = min(days) if len(days) >= REMEMBERED_DAYS else 0
    grown = []
    for record in (record for record in records if record.day >= oldest):
        key = {"host": host_id, "on": record.day, "of": record.run}
        stored = connection.scalar(_RECORD, key) if record.day in days else None
        sent = _by_key(record)
        before = {name: [0.0] * len(FIELDS) for name in sent}
        before |= _by_key(UsageRecord.FromString(stored or b""))
        after = {name: list(map(max, old, sent.get(name, old))) for name, old in before.items()}
        if after == before:
            continue
        merged = UsageRecord(run=record.run, day=record.day)
        for (uuid, user), values in after.items():
            merged.sums.add(uuid=uuid, user=user, **dict(zip(FIELDS, values, strict=True)))
        if len(merged.sums) > MAX_SUMS:
            raise InputError(f"A record of usage may have {MAX_SUMS:,} sums.")
        body = {"record": merged.SerializeToString()}
        if stored:
            connection.execute(_REPLACE, key | body)
        else:
            row = {"host_id": host_id, "day": record.day, "run": record.run}
            connection.execute(insert(usage_records), row | body)
        days.add(record.day)
        grown.append((merged, before))
    if len(days) > REMEMBERED_DAYS:
        is_old = usage_records.c.day < sorted(days)[-REMEMBERED_DAYS]
        connection.execute(delete(usage_records).where(_OF_HOST, is_old), {"host": host_id})
    return grown


def _current_state(connection: Connection, host: HostRow) -> Any:
    """Return the locked host's row of `usage_hosts`, brought up to its latest Snapshot."""
    key = {"host": host.id}
    state = connection.execute(_STATE, key).first()
    if state and state.snapshot_id == host.snapshot_id:
        return state
    columns: dict[str, object] = {"snapshot_id": host.snapshot_id, "cards": [], "simulated": False}
    if host.snapshot_id:
        stored = snapshots.load_packed(connection, host.snapshot_id)
        snapshot = stored.report.snapshot
        cards = {sanitise(gpu.uuid or id_of(gpu)): sanitise(name_of(gpu)) for gpu in snapshot.gpus}
        is_first = not (state and state.snapshot_id)
        stays = _stays(state.cards if state else [], cards, 0 if is_first else stored.taken_at)
        columns |= {"cards": stays, "simulated": snapshot.host.simulated}
    if state:
        connection.execute(_CHANGE, key | columns)
    else:
        start = {"host_id": host.id, "counted_since": time.time(), "counted_at": 0, "receipt": ""}
        connection.execute(insert(usage_hosts), start | columns)
    return connection.execute(_STATE, key).one()


def _stays(before: list[list[Any]], cards: dict[str, str], moment: float) -> list[list[Any]]:
    """End the stays of cards that have gone, and begin those of cards that have come."""
    arrived, stays = dict(cards), []
    for card, model, since, until in before:
        if until is None and card in arrived:
            stays.append([card, arrived.pop(card), since, None])
        else:
            stays.append([card, model, since, max(moment, since) if until is None else until])
    return stays + [[card, model, moment, None] for card, model in arrived.items()]
