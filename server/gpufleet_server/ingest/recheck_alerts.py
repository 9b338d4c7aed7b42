"""After a start, each open alert is looked at again, since the rules may be newer."""

import time
from collections import deque

from gpufleet_server.alerts import listing
from gpufleet_server.alerts.host_alerts import AlertContext
from gpufleet_server.ingest.reports import review_again
from gpufleet_server.store.database import Database

# So that thousands of alerts hold up neither the start nor a stop.
_SECONDS_AT_A_TIME = 1.0


class AlertRecheck:
    def __init__(self, database: Database, alert_context: AlertContext) -> None:
        self._database, self._alert_context = database, alert_context
        self._host_ids: deque[str] | None = None

    def carry_on(self) -> None:
        """After a failure, the host that it was at waits at the back."""
        if self._host_ids is None:
            with self._database.reading() as connection:
                self._host_ids = deque(sorted({key for key, _ in listing.open_kinds(connection)}))
        stop_at = time.monotonic() + _SECONDS_AT_A_TIME
        while self._host_ids and time.monotonic() < stop_at:
            self._host_ids.rotate(-1)
            review_again(self._database, self._alert_context, self._host_ids[-1])
            self._host_ids.pop()
