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

# The first of a group waits for others, and only in a large fleet is that worth a noticeable time.
_SECONDS_PER_HOST = 50e-6
_MAX_SECONDS = 0.5


class UsageCalls:
    def __init__(self, database: Database, row_cache: HostRowCache) -> None:
        self._database, self._row_cache = database, row_cache
        self._waiting: list[tuple[usage.Count, Future[str | InputError]]] = []
        self._lock, self._storing = threading.Lock(), threading.Lock()

    def count(self, host_id: str, request: CountUsageRequest) -> CountUsageReply:
        records = request.records
        if len(records) > MAX_RECORDS or not all(map(usage_meter.is_valid, records)):
            raise InputError(
                f"Send at most {MAX_RECORDS} records of usage at once, each with a name, a day, "
                f"and up to {MAX_SUMS:,} sums that are possible in a day."
            )
        receipt, outcome = os.urandom(8).hex(), Future[str | InputError]()
        with self._lock:
            is_first = not self._waiting
            self._waiting.append((usage.Count(host_id, records, receipt), outcome))
        if is_first:
            time.sleep(min(len(self._row_cache.entries) * _SECONDS_PER_HOST, _MAX_SECONDS))
            with self._storing:
                self._store()
        if isinstance(earlier := outcome.result(), InputError):
            raise earlier
        all_wanted = request.receipt not in ("", earlier)
        return CountUsageReply(receipt=receipt, all_wanted=all_wanted, time=time.time())

    def _store(self) -> None:
        with self._lock:
            group, self._waiting = self._waiting, []
        try:
            with self._database.writing() as connection:
                results = usage.store(connection, [count for count, _ in group])
        except Exception as error:
            for _, outcome in group:
                outcome.set_exception(error)
        else:
            for (_, outcome), result in zip(group, results, strict=True):
                outcome.set_result(result)
