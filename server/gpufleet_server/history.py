"""What changed on a host, and how two hosts or two dates differ."""

from collections.abc import Iterator

from gpufleet_compat.changes import Judged, changed_verdicts, changes
from gpufleet_compat.comparison import compare_hosts
from gpufleet_proto import fleet_pb2 as pb
from gpufleet_server.fleet import Fleet
from gpufleet_server.member import Member, labelled
from gpufleet_server.selection import Filter
from gpufleet_server.step import judged
from gpufleet_server.store import snapshots

DEFAULT_ENTRIES = 20
MAX_ENTRIES = 1000


def entries(fleet: Fleet, request: pb.HistoryRequest) -> Iterator[pb.HistoryEntry]:
    limit = min(request.limit or DEFAULT_ENTRIES, MAX_ENTRIES)
    for member in fleet.select(Filter(request.selection)):
        yield from _entries_of(fleet, member, request.since, limit)


def _entries_of(fleet: Fleet, member: Member, since: int, limit: int) -> list[pb.HistoryEntry]:
    found: list[pb.HistoryEntry] = []
    with fleet.database.frozen() as connection:
        ids = snapshots.newest_ids(connection, member.row.id, MAX_ENTRIES + 1)
        newer = snapshots.load(connection, ids[0])
        after = judged(newer)
        for older_id in [*ids[1:], None][:MAX_ENTRIES]:
            if newer.taken_at < since or len(found) == limit:
                break
            entry = pb.HistoryEntry(host=member.row.label, time=int(newer.taken_at))
            if older_id is None:
                entry.is_first_report = True
                found.append(entry)
                break
            older = snapshots.load(connection, older_id)
            before = judged(older)
            entry.changes.extend(changes(before, after))
            entry.verdicts.extend(
                labelled(member.row, snapshots.verdict_changes_of(connection, newer.id))
            )
            entry.transactions.extend(newer.report.transactions)
            if entry.changes or entry.verdicts:
                found.append(member.hidden(entry, _owners(before, after)))
            newer, after = older, before
    return found


def compare(fleet: Fleet, request: pb.CompareRequest) -> pb.Comparison:
    one, other = fleet.one(request.one.host), fleet.one(request.other.host)
    before, after = _as_of(fleet, one, request.one), _as_of(fleet, other, request.other)
    if one.row.id == other.row.id:
        found, verdicts = changes(before, after), changed_verdicts(before, after)
    else:
        found, verdicts = compare_hosts(before, after)
    comparison = pb.Comparison(changes=found, verdicts=labelled(other.row, verdicts))
    return other.hidden(comparison, _owners(before, after))


def _owners(*sides: Judged) -> set[str]:
    return {one.owner for side in sides for one in side.snapshot.environments}


def _as_of(fleet: Fleet, member: Member, side: pb.CompareRequest.Side) -> Judged:
    with fleet.database.frozen() as connection:
        ids = [member.row.snapshot_id]
        if side.HasField("time"):
            # Times are shown cut to the second, and a time that was shown should find its report.
            ids = snapshots.newest_ids(connection, member.row.id, 1, until=side.time + 0.999)
            ids = ids or [snapshots.first_id(connection, member.row.id)]
        return judged(snapshots.load(connection, ids[0]))
