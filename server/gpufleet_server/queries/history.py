"""What changed on a host, and how two hosts or two dates differ."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import TypeVar

from sqlalchemy import Connection
from sqlalchemy.exc import NoResultFound

from gpufleet_compat.diff.changes import changes
from gpufleet_compat.diff.hosts import compare_hosts
from gpufleet_compat.diff.snapshots import JudgedSnapshot, changed_verdicts
from gpufleet_compat.judge.cache_key import without_environments
from gpufleet_proto import fleet_pb2 as pb
from gpufleet_proto.facts_pb2 import Transaction
from gpufleet_proto.images import add_environment, every_environment, place_of, users_of
from gpufleet_proto.verdicts_pb2 import Verdict
from gpufleet_server.fleet.cache import Fleet
from gpufleet_server.fleet.filters import Filter
from gpufleet_server.fleet.host import HostView, with_host_labels
from gpufleet_server.runtime.pacing import paced
from gpufleet_server.store import snapshots
from gpufleet_server.store.environments import PackedEnvironments

DEFAULT_ENTRIES = 20
MAX_ENTRIES = 1000

_OfEnvironment = TypeVar("_OfEnvironment", Verdict, Transaction)


def entries(fleet: Fleet, request: pb.HistoryRequest) -> Iterator[pb.HistoryEntry]:
    wanted = Filter(request.selection).refusing("History", "owners", "statuses", "software")
    limit = min(request.limit or DEFAULT_ENTRIES, MAX_ENTRIES)
    for host in paced(fleet.select(wanted), "Read the history of {} hosts"):
        if host.changed_at >= request.since:
            yield from entries_of(fleet, host, limit, since=request.since)


def entries_of(
    fleet: Fleet, host: HostView, limit: int, *, since: int = 0, path: str | None = None
) -> list[pb.HistoryEntry]:
    """Return a host's newest entries; with a `path`, those on the host or that environment."""
    history: list[pb.HistoryEntry] = []
    reader = _Reader(fleet, path)
    with fleet.database.read_snapshot() as connection:
        newest, *earlier = snapshots.newest_ids(connection, host.id, MAX_ENTRIES + 1)
        newer = snapshots.load_packed(connection, newest)
    for older_id in paced([*earlier, None][:MAX_ENTRIES]):
        if newer.taken_at < since or len(history) == limit:
            break
        entry = pb.HistoryEntry(host=host.label, time=int(newer.taken_at))
        if older_id is None:
            entry.is_first_report = True
            return [*history, entry]
        try:
            with fleet.database.read_snapshot() as connection:
                older = snapshots.load_packed(connection, older_id)
                before, after = reader.sides(connection, older, newer)
                verdicts = snapshots.verdict_changes_of(connection, newer.id)
        except NoResultFound:
            # It has just been pruned.
            break
        if before.snapshot != after.snapshot:
            entry.changes.extend(changes(before, after))
            entry.verdicts.extend(with_host_labels(host.row, _about(path, verdicts)))
            entry.transactions.extend(_about(path, newer.report.transactions))
        if entry.changes or entry.verdicts:
            history.append(host.hidden(entry, _owners(before, after)))
        newer = older
    return history


class _Reader:
    """Reads the environments in which two reports can differ, or only the one at `path`."""

    def __init__(self, fleet: Fleet, path: str | None) -> None:
        self._fleet, self._path, self._facts = fleet, path, PackedEnvironments()
        self._place_of = cache(lambda digest: place_of(self._facts[digest]))

    def sides(
        self, connection: Connection, older: snapshots.Stored, newer: snapshots.Stored
    ) -> tuple[JudgedSnapshot, JudgedSnapshot]:
        digests = {*older.environment_digests} | {*newer.environment_digests}
        # Names are hidden by the owners of all environments.
        if older.report.snapshot == newer.report.snapshot and not self._fleet.privacy.hides:
            digests -= {*older.environment_digests} & {*newer.environment_digests}
        self._facts.read(connection, digests)
        if self._path is not None:
            digests = {digest for digest in digests if self._place_of(digest) == self._path}
        return self._judged(older, digests), self._judged(newer, digests)

    def _judged(self, stored: snapshots.Stored, digests: set[str]) -> JudgedSnapshot:
        snapshot = without_environments(stored.report.snapshot)
        for digest in filter(digests.__contains__, stored.environment_digests):
            add_environment(snapshot, self._facts[digest])
        # An older server kept images inside the report, where they have no digest.
        for environment in every_environment(stored.report.snapshot):
            if self._path in (None, place_of(environment)):
                add_environment(snapshot, environment)
        return self._fleet.verdicts.judged(snapshot)


def _about(path: str | None, items: Iterable[_OfEnvironment]) -> list[_OfEnvironment]:
    return [item for item in items if path is None or item.environment in ("", path)]


def compare(fleet: Fleet, request: pb.CompareRequest) -> pb.Comparison:
    first, second = fleet.host_named(request.one.host), fleet.host_named(request.other.host)
    before, after = _as_of(fleet, first, request.one), _as_of(fleet, second, request.other)
    if first.row.id == second.row.id:
        differences, verdicts = changes(before, after), changed_verdicts(before, after)
    else:
        differences, verdicts = compare_hosts(before, after)
    comparison = pb.Comparison(changes=differences, verdicts=with_host_labels(second.row, verdicts))
    return second.hidden(comparison, _owners(before, after))


def _owners(*sides: JudgedSnapshot) -> set[str]:
    environments = (one for side in sides for one in side.environments.values())
    return {user for one in environments for user in (one.owner, *users_of(one))}


def _as_of(fleet: Fleet, host: HostView, side: pb.CompareRequest.Side) -> JudgedSnapshot:
    with fleet.database.read_snapshot() as connection:
        ids = [host.row.snapshot_id]
        if side.HasField("time"):
            # Times are shown cut to the second, and a time that was shown should find its report.
            ids = snapshots.newest_ids(connection, host.row.id, 1, until=side.time + 0.999)
            ids = ids or [snapshots.first_id(connection, host.row.id)]
        return fleet.verdicts.judged(snapshots.load(connection, ids[0]).report.snapshot)
