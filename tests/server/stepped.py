"""The server's alerts and outbox with no threads: the test steps them, and moves their clock."""

import time
from contextlib import nullcontext
from functools import partial
from itertools import count
from types import SimpleNamespace

from gpufleet_proto.agent_pb2 import Origin, ReportRequest
from gpufleet_proto.fleet_pb2 import AcceptAlertRequest
from gpufleet_server.alerts import acceptance, agent_silent, stored
from gpufleet_server.alerts.host_alerts import AlertContext
from gpufleet_server.fleet.cache import Fleet
from gpufleet_server.ingest.intake import Intake
from gpufleet_server.notify.registry import configured_channels
from gpufleet_server.notify.sender import Sender
from gpufleet_server.rpc.agent_service import AgentService
from gpufleet_server.rpc.report_queue import ReportQueue
from gpufleet_server.security.pseudonyms import Privacy
from gpufleet_server.settings import Groups, ServerSettings
from gpufleet_server.store import hosts
from gpufleet_server.store.database import Database

WINDOW = 300


class SteppedServer:
    def __init__(self, folder, monkeypatch, tables, url=None):
        self._ahead, real_time = 0, time.time
        monkeypatch.setattr(time, "time", lambda: real_time() + self._ahead)
        self.database = Database(url or f"sqlite:///{folder}/gpufleet.db")
        groups, privacy = Groups({}), Privacy()
        channels = configured_channels(ServerSettings(folder, "", "", tables=tables), groups)
        self.alert_context = AlertContext(channels, groups, privacy)
        self.senders = [Sender(self.database, channel, WINDOW) for channel in channels]
        self.fleet = Fleet(self.database, groups, 120, privacy)
        self.watch = agent_silent.SilentAgentMonitor(self.fleet, self.alert_context)
        self._intake = Intake(self.database, self.alert_context, self.fleet.verdicts)
        self._ids, self._sequence = {}, count(1)

    def move_clock(self, seconds):
        self._ahead += seconds

    def report(self, *snapshots, transactions=()):
        for snapshot in snapshots:
            self.call_for(snapshot, transactions)()

    def call_for(self, snapshot, transactions=()):
        """Return a call of the real Report handler, with no socket and no credential."""
        name = snapshot.host.name
        if name not in self._ids:
            with self.database.writing() as connection:
                self._ids[name] = hosts.enrol(connection, name, Origin())
        host_id, sequence = self._ids[name], next(self._sequence)
        request = ReportRequest(sequence=sequence, snapshot=snapshot, transactions=transactions)
        with self.database.reading() as connection:
            caller = SimpleNamespace(id=0, uses=None, host=hosts.by_id(connection, host_id))
        guard = SimpleNamespace(admitting=lambda *_: nullcontext(caller))
        guard.confirmed = guard.admitting
        queue = ReportQueue(None)
        service = AgentService(guard, self.database, queue, self._intake, None, None, [])
        context = SimpleNamespace(time_remaining=lambda: 20)
        return partial(service.Report, iter([request.SerializeToString()]), context)

    def send(self, rounds=4, seconds=3):
        """Run every sender a few times, so many seconds apart."""
        for _ in range(rounds):
            self.move_clock(seconds)
            for sender in self.senders:
                sender.send_what_is_due()

    def alerts(self):
        """Return the open and ended alerts, oldest first."""
        return list(stored.listed(self.database, 0))[::-1]

    def states(self):
        return [(alert.kind, alert.resolution or alert.state) for alert in self.alerts()]

    def accept(self, alert, *environments):
        request = AcceptAlertRequest(id=alert.id, environments=environments)
        with self.database.writing() as connection:
            acceptance.accept(connection, self.alert_context, request)

    def close(self):
        self.database.close()
