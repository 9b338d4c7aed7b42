"""Reading hosts' stored verdicts, and judging those that have none by today's rules."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from sqlalchemy.exc import DBAPIError

from gpufleet_proto.verdict_cache_pb2 import StoredHost
from gpufleet_server.fleet.row_cache import CachedRow
from gpufleet_server.store import snapshots, stack_facts, verdicts
from gpufleet_server.store.database import Database
from gpufleet_server.verdict_cache.cache import VerdictCache, batches
from gpufleet_server.verdict_cache.rules_version import rules_version

# In a small lab, a query waits for this many environments to be judged. The rest, and all of a
# larger fleet, are judged in the background.
JUDGED_AT_ONCE = 500
_SMALL_LAB = 50
_BATCH_SIZE = 128


class Loaded(NamedTuple):
    entry: CachedRow
    # Without its environments.
    snapshot: snapshots.Stored
    verdicts: StoredHost
    # Other rules gave them, or they only say that it has yet to be judged.
    is_outdated: bool = False


def load(database: Database, cache: VerdictCache, entries: Sequence[CachedRow]) -> Iterator[Loaded]:
    allowance = JUDGED_AT_ONCE if len(entries) <= _SMALL_LAB else 0
    for batch in batches(entries, _BATCH_SIZE):
        with database.autocommit() as connection:
            stored = snapshots.load_each(connection, [entry.row.snapshot_id for entry in batch])
            results = verdicts.of_hosts(connection, [entry.row.id for entry in batch])
        for entry in batch:
            snapshot, result = stored[entry.row.snapshot_id], results.get(entry.row.id)
            is_for_it = result and result.snapshot_id == snapshot.id
            if result and is_for_it and result.rules == rules_version():
                yield Loaded(entry, snapshot, result.host)
            elif (allowance := allowance - len(snapshot.environment_digests)) >= 0:
                yield judge(database, cache, entry, snapshot)
            elif result and is_for_it:
                yield Loaded(entry, snapshot, result.host, is_outdated=True)
            else:
                yield Loaded(entry, snapshot, cache.not_yet_judged(snapshot), is_outdated=True)


def judge(
    database: Database, cache: VerdictCache, entry: CachedRow, snapshot: snapshots.Stored
) -> Loaded:
    inside = stack_facts.images_inside(snapshot.report.snapshot)
    digests = [*snapshot.environment_digests, *inside]
    judgement = cache.judge(snapshot.report.snapshot, digests, inside)
    # An answer does not depend on room on the disk.
    with suppress(DBAPIError), database.writing() as connection:
        cache.save(connection, entry.row.id, snapshot.id, judgement)
    return Loaded(entry, snapshot, judgement.host)
