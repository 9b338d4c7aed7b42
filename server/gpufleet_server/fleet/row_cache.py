"""A cache of the `hosts` table that stays current whichever server writes to it."""

import threading
from collections import namedtuple
from collections.abc import Sequence

from sqlalchemy import Text, bindparam, cast, func, select

from gpufleet_server.fleet.gpu_use import gpu_usage
from gpufleet_server.store.database import Database
from gpufleet_server.store.engines import padded
from gpufleet_server.store.hosts import IN_FLEET, HostRow
from gpufleet_server.store.tables import hosts

_BATCH_SIZE = 512
_STAMP = hosts.c.id + " " + cast(hosts.c.revision, Text)
# One string, because fetching a row for each host costs far more.
_STAMPS = select(func.aggregate_strings(_STAMP, ",")).where(*IN_FLEET)
_ROWS = select(hosts).where(hosts.c.id.in_(bindparam("ids", expanding=True)))
# Its fields are several times quicker to read than those of SQLAlchemy's rows.
_Row = namedtuple("_Row", hosts.c.keys())  # type: ignore[misc]


class CachedRow:
    """A host's row. Heartbeats update it in place; a new Snapshot or name replaces it."""

    __slots__ = ("row", "uses")

    def __init__(self, row: HostRow) -> None:
        self.row: HostRow = row._replace(last_running={})
        self.update(row)

    def update(self, row: HostRow) -> None:
        # The labels change only with the Snapshot. Sharing their paths saves memory.
        labels, known = self.row.environment_labels, self.row.last_running
        runs = {path: row.last_running[path] for path in labels if path in row.last_running}
        # Equal times stay one object, which callers can compare by identity.
        runs = known if runs == known else runs
        self.row = row._replace(environment_labels=labels, last_running=runs)
        # Parsed as each row changes, so that `find` need not parse every host's readings.
        self.uses = gpu_usage(row.readings)


class HostRowCache:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._by_id: dict[str, CachedRow] = {}
        self._stamps: set[str] = set()
        self._lock = threading.Lock()
        self._entries_current = True
        # Replaced only when its entries change, so callers can compare it by identity.
        self.entries: Sequence[CachedRow] = []

    def refresh(self) -> None:
        with self._lock, self._database.autocommit() as connection:
            listed = connection.scalar(_STAMPS)
            stamps = set(listed.split(",") if listed else ())
            stale = [stamp.partition(" ")[0] for stamp in stamps - self._stamps]
            for start in range(0, len(stale), _BATCH_SIZE):
                batch = {"ids": padded(stale[start : start + _BATCH_SIZE])}
                for row in connection.execute(_ROWS, batch).all():
                    self._store(_Row._make(row))
            if len(self._by_id) > len(stamps):
                present = {stamp.partition(" ")[0] for stamp in stamps}
                self._by_id = {key: self._by_id[key] for key in self._by_id if key in present}
                self._entries_current = False
            if not self._entries_current:
                self.entries, self._entries_current = list(self._by_id.values()), True
            self._stamps = stamps

    def entry(self, host_id: str) -> CachedRow | None:
        return self._by_id.get(host_id)

    def _store(self, row: HostRow) -> None:
        known = self._by_id.get(row.id)
        if known and _facts_key(known.row) == _facts_key(row):
            known.update(row)
        else:
            self._by_id[row.id], self._entries_current = CachedRow(row), False


def _facts_key(row: HostRow) -> tuple[object, ...]:
    """Identify a row's facts. The id is not enough: SQLite reuses ids after a restore."""
    return row.snapshot_id, row.digest, row.label
