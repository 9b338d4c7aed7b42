"""Answers CountUsage. Calls that come together are stored in one transaction (a group commit)."""

import os
import threading
import time
from concurrent.futures import Future

from gpufleet_common import usage_meter
from gpufleet_common.usage_meter import MAX_RECORDS, MAX_SUMS
from gpufleet_proto.agent_pb2 import CountUsageReply, CountUsageRequest
from gpufleet_proto.errors import InputError
from gpufleet_server.fleet.row_cache import HostRowCache
from gpufleet_server.ingest import usage
from gpufleet_server.store.database import Database

MAX_GROUP = 32
# The first of a group waits for others, and only in a large fleet is that worth a noticeable time.
_SECONDS_PER_HOST = 50e-6
_MAX_SECONDS = 0.5
# A larger call is stored alone, so that its cost counts against its own agent's allowance.
_SMALL_RECORDS, _SMALL_SUMS = 3, 200

# The host's earlier receipt, or why the count was refused.
_Outcome = Future[str | InputError]
_Group = list[tuple[usage.Count, _Outcome]]


class UsageCalls:
    def __init__(self, database: Database, row_cache: HostRowCache) -> None:
        self._database, self._row_cache = database, row_cache
        self._waiting: _Group = []
        self._arrival, self._storing = threading.Condition(), threading.Lock()

    def count(self, host_id: str, request: CountUsageRequest) -> CountUsageReply:
        records = request.records
        if len(records) > MAX_RECORDS or not all(map(usage_meter.is_valid, records)):
            raise InputError(
                f"Send at most {MAX_RECORDS} records of usage at once, each with a name, a day, "
                f"and up to {MAX_SUMS:,} sums that are possible in a day."
            )
        count, outcome = usage.Count(host_id, records, os.urandom(8).hex()), _Outcome()
        if len(records) <= _SMALL_RECORDS and sum(len(r.sums) for r in records) <= _SMALL_SUMS:
            self._join_a_group(count, outcome)
        else:
            with self._storing:
                self._store([(count, outcome)])
        if isinstance(earlier := outcome.result(), InputError):
            raise earlier
        all_wanted = request.receipt not in ("", earlier)
        return CountUsageReply(receipt=count.receipt, all_wanted=all_wanted, time=time.time())

    def _join_a_group(self, count: usage.Count, outcome: _Outcome) -> None:
        seconds = min(len(self._row_cache.entries) * _SECONDS_PER_HOST, _MAX_SECONDS)
        with self._arrival:
            self._waiting.append((count, outcome))
            if len(self._waiting) >= MAX_GROUP:
                self._arrival.notify()
            if len(self._waiting) > 1:
                return
            self._arrival.wait(seconds)
        with self._storing:
            with self._arrival:
                group, self._waiting = self._waiting, []
            self._store(group)

    def _store(self, group: _Group) -> None:
        try:
            with self._database.writing() as connection:
                results = usage.store(connection, [count for count, _ in group])
        except Exception as error:
            for _, outcome in group:
                outcome.set_exception(error)
        else:
            for (_, outcome), result in zip(group, results, strict=True):
                outcome.set_result(result)
