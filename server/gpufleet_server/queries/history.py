"""What changed on a host, and how two hosts or two dates differ."""

from collections.abc import Iterable, Iterator
from itertools import zip_longest
from typing import TypeVar

from sqlalchemy import Connection

from gpufleet_compat.diff.changes import changes
from gpufleet_compat.diff.hosts import compare_hosts
from gpufleet_compat.diff.snapshots import JudgedSnapshot, changed_verdicts
from gpufleet_compat.judge.cache_key import without_environments
from gpufleet_proto import fleet_pb2 as pb
from gpufleet_proto.facts_pb2 import Environment, Transaction
from gpufleet_proto.images import add_environment, every_environment, place_of, users_of
from gpufleet_proto.verdicts_pb2 import Verdict
from gpufleet_server.fleet.cache import Fleet
from gpufleet_server.fleet.filters import Filter
from gpufleet_server.fleet.host import HostView, with_host_labels
from gpufleet_server.runtime.pacing import paced
from gpufleet_server.store import snapshots
from gpufleet_server.verdict_cache.cache import CachedJudgedSnapshot

DEFAULT_ENTRIES = 20
MAX_ENTRIES = 1000

_OfEnvironment = TypeVar("_OfEnvironment", Verdict, Transaction)


def entries(fleet: Fleet, request: pb.HistoryRequest) -> Iterator[pb.HistoryEntry]:
    wanted = Filter(request.selection).refusing("History", "owners", "statuses", "software")
    limit = min(request.limit or DEFAULT_ENTRIES, MAX_ENTRIES)
    for host in paced(fleet.select(wanted), "Read the history of {} hosts"):
        yield from entries_of(fleet, host, limit, since=request.since)


def entries_of(
    fleet: Fleet, host: HostView, limit: int, *, since: int = 0, path: str | None = None
) -> list[pb.HistoryEntry]:
    """Return a host's newest entries; with a `path`, those on the host or that environment."""
    history: list[pb.HistoryEntry] = []
    with fleet.database.read_snapshot() as connection:
        ids = snapshots.newest_ids(connection, host.row.id, MAX_ENTRIES + 1)
        reports = _reports(connection, ids, path)
        newer, after = next(reports)
        for _ in range(MAX_ENTRIES):
            if newer.taken_at < since or len(history) == limit:
                break
            entry = pb.HistoryEntry(host=host.row.label, time=int(newer.taken_at))
            if not (previous := next(reports, None)):
                entry.is_first_report = True
                history.append(entry)
                break
            before = previous[1]
            if before.snapshot != after.snapshot:
                entry.changes.extend(changes(before, after))
                verdicts = snapshots.verdict_changes_of(connection, newer.id)
                entry.verdicts.extend(with_host_labels(host.row, _about(path, verdicts)))
                entry.transactions.extend(_about(path, newer.report.transactions))
            if entry.changes or entry.verdicts:
                history.append(host.hidden(entry, _owners(before, after)))
            newer, after = previous
    return history


def _reports(
    connection: Connection, ids: list[int], path: str | None
) -> Iterator[tuple[snapshots.Stored, JudgedSnapshot]]:
    """Yield each report. With a `path`, other environments are dropped and read only once."""
    seen: dict[str, Environment] = {}
    for snapshot_id in ids:
        stored = snapshots.load(connection, snapshot_id, seen)
        if path is None:
            yield stored, CachedJudgedSnapshot(stored.report.snapshot)
            continue
        snapshot = without_environments(stored.report.snapshot)
        # An older server kept images inside the report, where they have no digest.
        for environment, digest in zip_longest(
            every_environment(stored.report.snapshot), stored.environment_digests
        ):
            if is_wanted := place_of(environment) == path:
                add_environment(snapshot, environment)
            stand_in = Environment(image={} if environment.HasField("image") else None)
            seen.setdefault(digest, environment if is_wanted else stand_in)
        yield stored, CachedJudgedSnapshot(snapshot)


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
        return CachedJudgedSnapshot(snapshots.load(connection, ids[0]).report.snapshot)
