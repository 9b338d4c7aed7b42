"""Evaluates each open alert again after a start, since the rules may be newer."""

import time
from collections import deque

from gpufleet_server.alerts import listing, rules
from gpufleet_server.alerts.host_alerts import AlertContext
from gpufleet_server.alerts.judged_report import ReportJudge
from gpufleet_server.alerts.snapshot_change import SnapshotChange
from gpufleet_server.store import hosts
from gpufleet_server.store.database import Database
from gpufleet_server.verdict_cache.cache import VerdictCache

# So that thousands of alerts hold up neither the start nor a stop.
_SECONDS_AT_A_TIME = 1.0


class AlertRecheck:
    def __init__(
        self, database: Database, alert_context: AlertContext, verdicts: VerdictCache
    ) -> None:
        self._verdicts = verdicts
        self._database, self._alert_context = database, alert_context
        self._host_ids: deque[str] | None = None

    def resume(self) -> None:
        """Recheck hosts for one time slice. A host that fails moves to the back of the queue."""
        if self._host_ids is None:
            with self._database.reading() as connection:
                self._host_ids = deque(sorted(listing.alerted_hosts(connection)))
        stop_at = time.monotonic() + _SECONDS_AT_A_TIME
        while self._host_ids and time.monotonic() < stop_at:
            self._host_ids.rotate(-1)
            self._recheck(self._host_ids[-1])
            self._host_ids.pop()

    def _recheck(self, host_id: str) -> None:
        # A report that comes meanwhile evaluates only what it changes, so start again.
        while True:
            judge = ReportJudge(self._database, self._verdicts)
            with self._database.autocommit() as connection:
                host = hosts.by_id(connection, host_id)
            stored, judged = judge.latest(host, lambda _place: True)
            change = SnapshotChange(stored, judged, judged, stored.taken_at, [], is_news=False)
            with self._database.writing() as connection:
                alerts = self._alert_context.lock(connection, host_id)
                if alerts.host.snapshot_id == stored.id:
                    rules.evaluate(alerts, change)
                    return
