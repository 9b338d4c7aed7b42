"""The server's alerts and outbox with no threads: the test steps them, and moves their clock."""

import time
from itertools import count

from gpufleet_proto.agent_pb2 import Origin, ReportRequest
from gpufleet_proto.fleet_pb2 import AcceptAlertRequest
from gpufleet_server.alerts import agent_silent, listing
from gpufleet_server.alerts.host_alerts import AlertContext
from gpufleet_server.fleet.cache import Fleet
from gpufleet_server.ingest.reports import ingest
from gpufleet_server.notify.registry import configured_channels
from gpufleet_server.notify.sender import Sender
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
        self.watch = agent_silent.Watch(self.fleet, self.alert_context)
        self._ids, self._sequence = {}, count(1)

    def move_clock(self, seconds):
        self._ahead += seconds

    def report(self, *snapshots, transactions=()):
        for snapshot in snapshots:
            name = snapshot.host.name
            if name not in self._ids:
                with self.database.writing() as connection:
                    self._ids[name] = hosts.enrol(connection, name, Origin())
            sequence = next(self._sequence)
            request = ReportRequest(sequence=sequence, snapshot=snapshot, transactions=transactions)
            ingest(self.database, self.alert_context, self._ids[name], request)

    def send(self, rounds=4, seconds=3):
        """Run every sender a few times, so many seconds apart."""
        for _ in range(rounds):
            self.move_clock(seconds)
            for sender in self.senders:
                sender.send_what_is_due()

    def alerts(self):
        """Open and ended, oldest first."""
        with self.database.reading() as connection:
            return listing.listed(connection, 0)[::-1]

    def states(self):
        return [(alert.kind, alert.resolution or alert.state) for alert in self.alerts()]

    def accept(self, alert, *environments):
        request = AcceptAlertRequest(id=alert.id, environments=environments)
        with self.database.writing() as connection:
            listing.accept(connection, self.alert_context, request)

    def close(self):
        self.database.close()
