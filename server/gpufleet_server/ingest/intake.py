"""Takes in a report: judges it, stores it and raises its alerts.

In a burst the workers do all of that, as further servers on the same database would. The server's
own process has one core at most, and needs it for heartbeats.
"""

import pickle
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import NoReturn

from sqlalchemy import URL
from sqlalchemy.exc import DBAPIError

from gpufleet_proto.agent_pb2 import ReportReply
from gpufleet_proto.errors import InputError
from gpufleet_server.alerts import agent_silent, rules
from gpufleet_server.alerts.host_alerts import AlertContext, HostAlerts
from gpufleet_server.alerts.judged_report import ReportJudge
from gpufleet_server.ingest.received import Received
from gpufleet_server.ingest.reports import MissingEnvironmentsError, PreparedReport, seems_large
from gpufleet_server.store.database import Database, revisions
from gpufleet_server.store.hosts import HostRow
from gpufleet_server.verdict_cache.cache import VerdictCache
from gpufleet_server.verdict_cache.rules_version import rules_version

# With more reports at once than this, a burst has begun.
_AT_ONCE = 2


@dataclass(frozen=True)
class _Server:
    database: Database
    alert_context: AlertContext
    verdicts: VerdictCache

    def take(self, host: HostRow, received: Received, if_large: Callable[[], None]) -> ReportReply:
        report, missing = received.report, []
        judge = ReportJudge(self.database, self.verdicts)
        prepare = partial(PreparedReport, judge, received, if_large)
        while True:
            # Judge, with no connection or lock held. A repeat is not judged.
            try:
                prepared = prepare(host) if report.sequence > host.sequence else None
            except MissingEnvironmentsError as error:
                missing = list(map(bytes.fromhex, error.digests))
                break
            with self.database.writing() as connection:
                alerts = self.alert_context.lock(connection, host.id)
                host = alerts.host
                if host.retired_at:
                    break  # Its agent's next call is refused.
                if report.sequence <= host.sequence:
                    agent_silent.record_contact(alerts)
                    break
                if not prepared or not prepared.starts_from(host):
                    continue  # Another server or a restore has changed the host meanwhile.
                # The Snapshot, its alerts and their messages commit together.
                host = prepared.store(connection, host)
                rules.evaluate(HostAlerts(connection, host, self.alert_context), prepared.change)
                break
        return ReportReply(sequence=host.sequence, digest=host.digest, missing_digests=missing)


class Intake:
    def __init__(
        self, database: Database, alert_context: AlertContext, verdicts: VerdictCache
    ) -> None:
        self._server = _Server(database, alert_context, verdicts)
        self._alert_context, self._release = pickle.dumps(alert_context), _release()
        self._in_this_process = threading.Semaphore(_AT_ONCE)

    def take(self, host: HostRow, received: Received, if_large: Callable[[], None]) -> ReportReply:
        """Return the reply, once all is committed. `if_large` is called before much is judged."""
        database, pool = self._server.database, self._server.verdicts.pool
        with pool.place_in_this_process(self._in_this_process) as has_place:
            if has_place:
                return self._server.take(host, received, if_large)
        # A worker that only judges needs half the memory of one that opens the database.
        is_for_a_worker = not seems_large(received) and not database.problem()
        job = self._release, database.engine.url, self._alert_context, host, received
        if is_for_a_worker and (reply := pool.in_worker(_take_in_worker, job)):
            database.note_a_workers_write()
            return reply
        return self._server.take(host, received, if_large)


class _LargeReportError(Exception):
    pass


def _take_in_worker(job: tuple[str, URL, bytes, HostRow, Received]) -> ReportReply | None:
    """Return None to leave the report to the server.

    That shares a large one among all the workers, and it alone accounts for the database's health.
    """
    release, url, alert_context, host, received = job
    # Between an upgrade of the files and the server's restart, a new worker has the new code.
    if release != _release():
        return None
    try:
        server = _server_in_worker(url, alert_context)
        with server.database.cutting_off_long_waits():
            return server.take(host, received, _refuse_large)
    except (_LargeReportError, DBAPIError, InputError):
        return None


def _release() -> str:
    return f"{rules_version()} {revisions()[-1]}"


def _refuse_large() -> NoReturn:
    raise _LargeReportError


@lru_cache(maxsize=1)
def _server_in_worker(url: URL, alert_context: bytes) -> _Server:
    database = Database(url, migrate=False)
    return _Server(database, pickle.loads(alert_context), VerdictCache(database))
