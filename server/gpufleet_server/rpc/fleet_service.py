"""What the command line calls."""

import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass

from grpc import ServicerContext

from gpufleet_compat.judge import in_use_first
from gpufleet_proto import fleet_pb2 as pb
from gpufleet_proto.errors import InputError
from gpufleet_proto.verdicts_pb2 import Verdict
from gpufleet_server import history, views
from gpufleet_server.alerts import queries, silences
from gpufleet_server.alerts.ledger import Ledgers
from gpufleet_server.fleet import Fleet, is_selected
from gpufleet_server.notify.channel import DeliveryError
from gpufleet_server.rpc.guard import READERS, allowing
from gpufleet_server.store.database import Database


@dataclass(frozen=True)
class FleetService:
    database: Database
    fleet: Fleet
    ledgers: Ledgers

    def ListHosts(
        self, request: pb.Selection, context: ServicerContext
    ) -> Iterator[pb.HostSummary]:
        with allowing(self.database, context, *READERS):
            for member in views.hosts(self.fleet, request):
                yield views.host_summary(self.fleet, member)

    def ListVerdicts(self, request: pb.Selection, context: ServicerContext) -> Iterator[Verdict]:
        with allowing(self.database, context, *READERS):
            members = self.fleet.select(request)
            yield from in_use_first(
                v for one in members for v in one.verdicts() if is_selected(v, request)
            )

    def ListAlerts(
        self, request: pb.ListAlertsRequest, context: ServicerContext
    ) -> Iterator[pb.Alert]:
        with allowing(self.database, context, *READERS):
            yield from views.alerts(self.fleet, request)

    def History(
        self, request: pb.HistoryRequest, context: ServicerContext
    ) -> Iterator[pb.HistoryEntry]:
        with allowing(self.database, context, *READERS):
            yield from history.entries(self.fleet, request)

    def Compare(self, request: pb.CompareRequest, context: ServicerContext) -> pb.Comparison:
        with allowing(self.database, context, *READERS):
            return history.compare(self.fleet, request)

    def Plan(self, request: pb.PlanRequest, context: ServicerContext) -> Iterator[pb.HostPlan]:
        with allowing(self.database, context, *READERS):
            yield from views.plans(self.fleet, request)

    def ListSilences(
        self, request: pb.ListSilencesRequest, context: ServicerContext
    ) -> Iterator[pb.Silence]:
        with allowing(self.database, context, *READERS), self.database.reading() as connection:
            in_force = silences.active(connection)
        yield from in_force

    def AcceptAlert(self, request: pb.AcceptAlertRequest, context: ServicerContext) -> pb.Alert:
        with allowing(self.database, context, "admin"), self.database.writing() as connection:
            return queries.accept(connection, self.ledgers, request)

    def CreateSilence(self, request: pb.Silence, context: ServicerContext) -> pb.Silence:
        with allowing(self.database, context, "admin"), self.database.writing() as connection:
            return silences.create(connection, request, self.fleet.groups)

    def EndSilence(self, request: pb.EndSilenceRequest, context: ServicerContext) -> pb.Silence:
        with allowing(self.database, context, "admin"), self.database.writing() as connection:
            return silences.end(connection, request.id)

    def TestChannels(
        self, request: pb.TestChannelsRequest, context: ServicerContext
    ) -> Iterator[pb.ChannelTest]:
        with allowing(self.database, context, "admin"):
            channels = {channel.name: channel for channel in self.ledgers.channels}
            if not channels or {*request.names} - channels.keys():
                known = ", ".join(channels) or "none; give the server --webhook or a [[channel]]"
                raise InputError(f"There is no such channel. The channels are: {known}.")
            test = pb.Alert(id=uuid.uuid4().hex, kind="test", state="firing", host="gpufleet")
            test.summary, test.started = "This channel works.", int(time.time())
            for name in request.names or channels:
                try:
                    channels[name].send("", [test])
                    yield pb.ChannelTest(name=name)
                except DeliveryError as error:
                    yield pb.ChannelTest(name=name, error=str(error))
