"""The rows of the fleet's hosts: a cache that follows the database, whoever writes to it."""

import threading
from collections import namedtuple
from collections.abc import Sequence

from sqlalchemy import Text, bindparam, cast, func, select

from gpufleet_server.fleet.gpu_use import uses_in
from gpufleet_server.store.database import Database
from gpufleet_server.store.engines import padded
from gpufleet_server.store.hosts import IN_FLEET, HostRow
from gpufleet_server.store.tables import hosts

_ROWS_AT_ONCE = 512
_STAMP = hosts.c.id + " " + cast(hosts.c.revision, Text)
# As one text, since fetching a row for each host costs far more.
_STAMPS = select(func.aggregate_strings(_STAMP, ",")).where(*IN_FLEET)
_ROWS = select(hosts).where(hosts.c.id.in_(bindparam("ids", expanding=True)))
# Its fields are several times quicker to read than those of SQLAlchemy's rows.
_Row = namedtuple("_Row", hosts.c.keys())  # type: ignore[misc]


class CachedRow:
    """A host with one Snapshot and one name. It stays the same object through its heartbeats."""

    __slots__ = ("row", "uses")

    def __init__(self, row: HostRow) -> None:
        self.follow(row)

    def follow(self, row: HostRow) -> None:
        self.row: HostRow = row
        # Now, a little at a time, and not for every host when someone looks for a free GPU.
        self.uses = uses_in(row.readings)


class HostRowCache:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._by_id: dict[str, CachedRow] = {}
        self._stamps: set[str] = set()
        self._lock = threading.Lock()
        self._is_listed = True
        # The same list for as long as it has the same entries.
        self.entries: Sequence[CachedRow] = []

    def refresh(self) -> None:
        with self._lock, self._database.autocommit() as connection:
            listed = connection.scalar(_STAMPS)
            stamps = set(listed.split(",") if listed else ())
            stale = [stamp.partition(" ")[0] for stamp in stamps - self._stamps]
            for start in range(0, len(stale), _ROWS_AT_ONCE):
                some = {"ids": padded(stale[start : start + _ROWS_AT_ONCE])}
                for row in connection.execute(_ROWS, some).all():
                    self._take(_Row._make(row))
            if len(self._by_id) > len(stamps):
                present = {stamp.partition(" ")[0] for stamp in stamps}
                self._by_id = {key: one for key, one in self._by_id.items() if key in present}
                self._is_listed = False
            if not self._is_listed:
                self.entries, self._is_listed = list(self._by_id.values()), True
            self._stamps = stamps

    def entry(self, host_id: str) -> CachedRow | None:
        return self._by_id.get(host_id)

    def _take(self, row: HostRow) -> None:
        known = self._by_id.get(row.id)
        if known and _facts_key(known.row) == _facts_key(row):
            known.follow(row)
        else:
            self._by_id[row.id], self._is_listed = CachedRow(row), False


def _facts_key(row: HostRow) -> tuple[object, ...]:
    """After a restore, SQLite gives out the same Snapshot ids again."""
    return row.snapshot_id, row.digest, row.label
