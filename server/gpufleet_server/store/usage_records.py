"""Each host's latest UsageRecords, which are kept so that no second is counted twice."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, delete, select

from gpufleet_common.usage_meter import FIELDS, KEPT_DAYS, MAX_SUMS
from gpufleet_proto.agent_pb2 import UsageRecord
from gpufleet_proto.errors import InputError
from gpufleet_server.store.engines import padded
from gpufleet_server.store.upserts import replace_rows
from gpufleet_server.store.usage_tables import usage_records

# More than an agent keeps. They are counted, not dated, so that no clock can make one forgotten.
REMEMBERED_DAYS = KEPT_DAYS + 5

_KEY = usage_records.c["host_id", "day", "run"]
_WANTED = [column.in_(bindparam(column.name, expanding=True)) for column in _KEY]
_DAYS = select(_KEY.host_id, _KEY.day).where(_WANTED[0]).distinct()
_RECORDS = select(*_KEY, usage_records.c.record).where(*_WANTED)
_FORGET = delete(usage_records).where(
    _KEY.host_id == bindparam("host"), _KEY.day < bindparam("oldest")
)

_Key = tuple[str, int, str]
# By GPU and user.
_Sums = dict[tuple[str, str], list[float]]


class Growth(NamedTuple):
    day: int
    uuid: str
    user: str
    more: list[float]


class Remembered:
    """What is stored of the records that these hosts have sent. The caller has locked the hosts."""

    def __init__(
        self, connection: Connection, sent: Sequence[tuple[str, Sequence[UsageRecord]]]
    ) -> None:
        self._connection = connection
        self._days = defaultdict[str, set[int]](set)
        host_ids = padded([host_id for host_id, _ in sent])
        for host_id, day in connection.execute(_DAYS, {"host_id": host_ids}):
            self._days[host_id].add(day)
        keys = {(h, r.day, r.run) for h, records in sent for r in records if r.day in self._days[h]}
        self._stored: dict[_Key, bytes] = {}
        self._changed: dict[_Key, bytes] = {}
        if keys:
            lists = (padded(list(set(values))) for values in zip(*keys, strict=True))
            rows = connection.execute(_RECORDS, dict(zip(_KEY.keys(), lists, strict=True)))
            self._stored = {(row.host_id, row.day, row.run): row.record for row in rows}

    def merge(self, host_id: str, records: Iterable[UsageRecord]) -> list[Growth]:
        """Return what the records have more than those known. If it raises, none is merged."""
        days, changed, growth = self._days[host_id], dict[_Key, bytes](), []
        # An older record may have been counted and forgotten.
        oldest = sorted(days)[-REMEMBERED_DAYS] if len(days) >= REMEMBERED_DAYS else 0
        for record in (record for record in records if record.day >= oldest):
            key = host_id, record.day, record.run
            known = changed.get(key) or self._changed.get(key) or self._stored.get(key, b"")
            sent = _sums_in(record)
            before = {name: [0.0] * len(FIELDS) for name in sent}
            before |= _sums_in(UsageRecord.FromString(known))
            after = {name: list(map(max, old, sent.get(name, old))) for name, old in before.items()}
            if after != before:
                changed[key] = _serialised(record, after)
            for name, old in before.items():
                if any(more := [new - one for new, one in zip(after[name], old, strict=True)]):
                    growth.append(Growth(record.day, *name, more))
        self._changed |= changed
        days.update(day for _, day, _ in changed)
        return growth

    def save(self) -> None:
        names = usage_records.c.keys()
        rows = [dict(zip(names, (*key, body), strict=True)) for key, body in self._changed.items()]
        replace_rows(self._connection, usage_records, rows)
        if too_many := [
            {"host": host_id, "oldest": sorted(days)[-REMEMBERED_DAYS]}
            for host_id, days in self._days.items()
            if len(days) > REMEMBERED_DAYS
        ]:
            self._connection.execute(_FORGET, too_many)


def _sums_in(record: UsageRecord) -> _Sums:
    return {(s.uuid, s.user): [getattr(s, name) for name in FIELDS] for s in record.sums}


def _serialised(record: UsageRecord, sums: _Sums) -> bytes:
    if len(sums) > MAX_SUMS:
        raise InputError(f"A record of usage may have {MAX_SUMS:,} sums.")
    merged = UsageRecord(run=record.run, day=record.day)
    for (uuid, user), values in sums.items():
        merged.sums.add(uuid=uuid, user=user, **dict(zip(FIELDS, values, strict=True)))
    return merged.SerializeToString()
