"""A cache of every host and the verdicts on its latest Snapshot, kept in step with the database."""

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from operator import attrgetter

from gpufleet_proto.errors import InputError
from gpufleet_proto.fleet_pb2 import Alert
from gpufleet_server.fleet import loading
from gpufleet_server.fleet.filters import Filter
from gpufleet_server.fleet.host import HostView
from gpufleet_server.fleet.row_cache import CachedRow, HostRowCache
from gpufleet_server.fleet.suggestions import unknown_name
from gpufleet_server.runtime.pacing import paced
from gpufleet_server.security.pseudonyms import AnyMessage, Privacy, is_shown_name
from gpufleet_server.settings import Groups, name_matches
from gpufleet_server.store import snapshots
from gpufleet_server.store.database import Database
from gpufleet_server.store.hosts import HostRow
from gpufleet_server.verdict_cache.cache import VerdictCache

# A host is not silent until it misses this many heartbeats, however long their interval.
MISSED_HEARTBEATS = 3
# A reading this young is trusted, however often its agent usually calls.
_FRESH_SECONDS = 30

_READ = "Read {} hosts"

_Users = Callable[[], Iterable[str]]


class Fleet:
    def __init__(
        self, database: Database, groups: Groups, silent_after: float, privacy: Privacy
    ) -> None:
        self.database, self.groups, self.privacy = database, groups, privacy
        self.silent_after = silent_after
        self.row_cache, self.verdicts = HostRowCache(database), VerdictCache(database)
        self._by_entry: dict[CachedRow, HostView] = {}
        self._entries: Sequence[CachedRow] = []
        self._in_order: list[HostView] = []
        self._lock = threading.Lock()

    def hosts(self) -> Sequence[HostView]:
        """Refresh from the database, and return the hosts sorted by name."""
        self.row_cache.refresh()
        return self.catch_up()

    def catch_up(self) -> Sequence[HostView]:
        """Return the hosts in the row cache, reading any that changed (after a start, all)."""
        with self._lock:
            if (entries := self.row_cache.entries) is not self._entries:
                known = self._by_entry
                new = [entry for entry in entries if entry not in known]
                for loaded in paced(
                    loading.load(self.database, self.verdicts, new), _READ, len(new)
                ):
                    known[loaded.entry] = self._view(loaded)
                self._by_entry = {entry: known[entry] for entry in entries}
                self._in_order = sorted(self._by_entry.values(), key=attrgetter("sort_key"))
                self._entries = entries
            return self._in_order

    def judge_again(self, host: HostView) -> None:
        """Replace a host's outdated verdicts. Queries get the old ones meanwhile."""
        with self.database.autocommit() as connection:
            (snapshot,) = snapshots.load_each(connection, [host.row.snapshot_id]).values()
        view = self._view(loading.judge(self.database, self.verdicts, host.entry, snapshot))
        with self._lock:
            if host.entry in self._by_entry:
                self._by_entry[host.entry], self._entries = view, []

    def _view(self, loaded: loading.Loaded) -> HostView:
        groups = self.groups.of(loaded.entry.row.name, loaded.entry.row.label)
        return HostView(loaded, self.verdicts, groups, self.privacy)

    def select(
        self, wanted: Filter, more_users: _Users = frozenset, among: Sequence[HostView] = ()
    ) -> list[HostView]:
        """Return the hosts with the wanted name, group, presence, GPU and driver.

        Raises InputError for a name that matches nothing. `more_users` returns users who count as
        owners though they have no environment. `among` is what `hosts` has just returned.
        """
        selection = wanted.selection
        self.groups.require(selection.groups)
        hosts = among or self.hosts()
        wanted.require_gpus(hosts)
        users = cache(more_users)
        wanted.owners = {
            owner for name in selection.owners for owner in self._owners(hosts, name, users)
        }
        if selection.hosts:
            named = {host for pattern in selection.hosts for host in _named(hosts, pattern)}
            hosts = [host for host in hosts if host in named]
        if wanted.presences:
            hosts = [host for host in hosts if self.presence(host.row) in wanted.presences]
        return wanted.hosts(hosts)

    def owners_named(self, name: str, more_users: _Users) -> set[str]:
        """Return the owner with that name, or else those whose names differ only in case."""
        return self._owners(self.hosts(), name, more_users)

    def _owners(self, hosts: Sequence[HostView], name: str, more_users: _Users) -> set[str]:
        # The same refusal for every name, so that it confirms no guess.
        if self.privacy.hides and not is_shown_name(name.strip().lower()):
            raise InputError(
                "This server hides user names. Give the alias that `gpufleet envs` shows."
            )
        if any(name in host.owners for host in hosts):
            return {name}
        known = {owner for host in hosts for owner in host.owners}.union(more_users())
        matches = {owner for owner in known if _fold(owner) == _fold(name)}
        if not matches:
            raise unknown_name("owner", name, known, "envs")
        return {name} if name in matches else matches

    def named(self, pattern: str) -> list[HostView]:
        """Return the hosts that a name, id or pattern matches. Raises InputError if none does."""
        return _named(self.hosts(), pattern)

    def host_named(self, name: str) -> HostView:
        hosts = self.named(name)
        if len(hosts) > 1:
            raise InputError(f"'{name}' matches {len(hosts)} hosts. Name one.")
        return hosts[0]

    def users(self) -> frozenset[str]:
        """Return the user names to hide."""
        hosts = self.hosts() if self.privacy.hides else ()
        return frozenset(user for host in hosts for user in host.users)

    def hidden(self, message: AnyMessage) -> AnyMessage:
        """Hide every host's user names in a message that is not about a single host."""
        return self.privacy.hidden(message, self.users())

    def pseudonymised_alert(self, alert: Alert) -> Alert:
        host = self._current_host(alert.host_id) if self.privacy.hides else None
        return self.privacy.hidden(alert, host.users if host else ())

    def _current_host(self, host_id: str) -> HostView | None:
        if (entry := self.row_cache.entry(host_id)) and (host := self._by_entry.get(entry)):
            return host
        return next((view for view in self.hosts() if view.row.id == host_id), None)

    def revealed(self, text: str) -> str:
        """Turn the aliases in a name or path, copied from an answer, back into user names."""
        return self.privacy.revealed(text, self.users())

    def silence_threshold(self, row: HostRow) -> float:
        return float(max(self.silent_after, MISSED_HEARTBEATS * (row.heartbeat_interval or 0)))

    def presence(self, row: HostRow) -> str:
        if row.goodbye:
            return "off"
        age = time.time() - row.last_seen
        is_silent = age > self.silent_after and age > self.silence_threshold(row)
        return "silent" if is_silent else "online"

    def has_fresh_readings(self, row: HostRow) -> bool:
        """Return True if the host is online and was heard lately, a stricter test than silence."""
        allowed = MISSED_HEARTBEATS * (row.heartbeat_interval or self.silent_after)
        is_recent: bool = time.time() - row.last_seen <= max(allowed, _FRESH_SECONDS)
        return is_recent and self.presence(row) == "online"


def _named(hosts: Sequence[HostView], pattern: str) -> list[HostView]:
    named = [host for host in hosts if pattern in (host.label, host.row.id)]
    named = named or [host for host in hosts if name_matches(host.label, [pattern])]
    named = named or [host for host in hosts if name_matches(_fold(host.label), [_fold(pattern)])]
    if not named:
        raise unknown_name("host", pattern, (host.label for host in hosts), "hosts")
    return named


def _fold(name: str) -> str:
    """Normalise a typed name: forms send CRLF, and phones add a capital and a trailing space."""
    return name.replace("\r\n", "\n").strip().casefold()
