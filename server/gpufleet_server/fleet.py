"""Every host, with today's verdicts on its latest Snapshot: a cache that follows the database."""

import threading
import time
from collections.abc import Iterable, Sequence
from operator import attrgetter

from sqlalchemy import Connection, Text, bindparam, cast, func, select

from gpufleet_proto.errors import InputError
from gpufleet_proto.fleet_pb2 import Alert, Selection
from gpufleet_server.member import Member
from gpufleet_server.privacy import AnyMessage, Privacy, is_shown_name
from gpufleet_server.selection import Filter
from gpufleet_server.settings import Groups, name_matches
from gpufleet_server.store import snapshots
from gpufleet_server.store.database import Database
from gpufleet_server.store.hosts import IN_FLEET, HostRow
from gpufleet_server.store.tables import hosts

# A few missed heartbeats are not silence, however far apart they are set.
MISSED_HEARTBEATS = 3
_ROWS_AT_ONCE = 500
# "id revision" for each host. As one text, since fetching a row for each costs ten times as much.
_STAMPS = select(
    func.aggregate_strings(hosts.c.id + " " + cast(hosts.c.revision, Text), ",")
).where(*IN_FLEET)
_ROWS = select(hosts).where(hosts.c.id.in_(bindparam("ids", expanding=True)))


class Fleet:
    def __init__(
        self, database: Database, groups: Groups, silent_after: float, privacy: Privacy
    ) -> None:
        self.database, self.groups, self.privacy = database, groups, privacy
        self.silent_after = silent_after
        self._by_id: dict[str, Member] = {}
        self._stamps: set[str] = set()
        self._in_order: list[Member] | None = None
        self._lock = threading.Lock()

    def members(self) -> Sequence[Member]:
        """In the order of their names, and as the database has them now, whoever wrote to it."""
        with self._lock, self.database.reading() as connection:
            listed = connection.scalar(_STAMPS)
            stamps = set(listed.split(",") if listed else ())
            stale = [stamp.partition(" ")[0] for stamp in stamps - self._stamps]
            for start in range(0, len(stale), _ROWS_AT_ONCE):
                some = {"ids": stale[start : start + _ROWS_AT_ONCE]}
                for row in connection.execute(_ROWS, some).all():
                    self._take(connection, row)
            if len(self._by_id) > len(stamps):
                present = {stamp.partition(" ")[0] for stamp in stamps}
                self._by_id = {key: one for key, one in self._by_id.items() if key in present}
                self._in_order = None
            self._stamps = stamps
            if self._in_order is None:
                self._in_order = sorted(self._by_id.values(), key=attrgetter("label"))
            return self._in_order

    def _take(self, connection: Connection, row: HostRow) -> None:
        known = self._by_id.get(row.id)
        if known and _facts_key(known.row) == _facts_key(row):
            known.row = row
        else:
            stored = snapshots.load(connection, row.snapshot_id)
            groups = self.groups.of(row.name, row.label)
            self._by_id[row.id] = Member(row, stored, groups, self.database, self.privacy)
            self._in_order = None

    def cached_row(self, host_id: str) -> HostRow | None:
        """As of the last call of `members`."""
        member = self._by_id.get(host_id)
        return member.row if member else None

    def select(self, wanted: Filter) -> list[Member]:
        """By what hosts have: name, group, GPU and driver. A name that matches nothing is a
        mistake, not an empty answer."""
        selection = wanted.selection
        self.groups.require(selection.groups)
        members = self.members()
        if selection.hosts:
            named = {one for pattern in selection.hosts for one in _named(members, pattern)}
            members = [member for member in members if member in named]
        if wanted.presences:
            members = [one for one in members if self.presence(one.row) in wanted.presences]
        return wanted.hosts(members)

    def one(self, name: str) -> Member:
        found = _named(self.members(), name)
        if len(found) > 1:
            raise InputError(f"'{name}' matches {len(found)} hosts. Name one.")
        return found[0]

    def users(self) -> frozenset[str]:
        """Those whose names are to be hidden."""
        members = self.members() if self.privacy.hides else ()
        return frozenset(user for member in members for user in member.users)

    def hidden(self, message: AnyMessage) -> AnyMessage:
        """For a message that is of no one host."""
        return self.privacy.hidden(message, self.users())

    def require_aliases(self, selection: Selection) -> None:
        """A real name matches nothing, which would read as "you have no environment"."""
        if self.privacy.hides and not all(map(is_shown_name, selection.owners)):
            raise InputError(
                "This server hides user names. Give the alias that `gpufleet envs` shows."
            )

    def hidden_alert(self, alert: Alert) -> Alert:
        member = self._by_id.get(alert.host_id)
        return self.privacy.hidden(alert, member.users if member else ())

    def revealed(self, text: str) -> str:
        """What an admin means by a name or a path that they copied from an answer."""
        return self.privacy.revealed(text, self.users())

    def patience_with(self, host: HostRow) -> float:
        return float(max(self.silent_after, MISSED_HEARTBEATS * (host.heartbeat_interval or 0)))

    def presence(self, host: HostRow) -> str:
        if host.goodbye:
            return "off"
        return "silent" if time.time() - host.last_seen > self.patience_with(host) else "online"


def _facts_key(row: HostRow) -> tuple[object, ...]:
    """After a restore, SQLite gives out the same Snapshot ids again."""
    return row.snapshot_id, row.digest, row.label


def _named(members: Iterable[Member], pattern: str) -> list[Member]:
    found = [one for one in members if pattern in (one.row.label, one.row.id)]
    found = found or [one for one in members if name_matches(one.row.label, [pattern])]
    if not found:
        raise InputError(f"No host is called '{pattern}'. `gpufleet hosts` lists them.")
    return found
