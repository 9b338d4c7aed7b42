"""The RPCs that the command line and the Python API call."""

import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import grpc

from gpufleet_proto import fleet_pb2 as pb
from gpufleet_proto.errors import InputError
from gpufleet_proto.verdicts_pb2 import Verdict
from gpufleet_server.alerts import acceptance, retirement
from gpufleet_server.alerts.host_alerts import AlertContext
from gpufleet_server.fleet.cache import Fleet
from gpufleet_server.notify import silences
from gpufleet_server.notify.channel import DeliveryError
from gpufleet_server.queries import alerts, column_import, find, history, listings, register
from gpufleet_server.queries.announcement import announce
from gpufleet_server.queries.plan_replies import plans
from gpufleet_server.rpc.auth import Authoriser, for_roles
from gpufleet_server.rpc.batches import in_batches
from gpufleet_server.rpc.running_calls import RunningCalls, watched
from gpufleet_server.runtime.pacing import paced
from gpufleet_server.status.report import status
from gpufleet_server.store import audit
from gpufleet_server.store.credentials import READERS, Caller
from gpufleet_server.store.database import Database
from gpufleet_server.usage.report import usage


def _for_roles(*roles: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return lambda method: watched(for_roles(*roles)(method))


@dataclass(frozen=True)
class FleetService:
    guard: Authoriser
    database: Database
    fleet: Fleet
    alert_context: AlertContext
    calls: RunningCalls = field(default_factory=RunningCalls)

    def Progress(
        self, request: pb.ProgressRequest, context: grpc.ServicerContext
    ) -> pb.ProgressReply:
        # That call's token was admitted. Asking about it takes none of the token's allowance.
        if work := self.calls.work_named_in(context):
            return pb.ProgressReply(text=work.text, steps=work.steps)
        with self.guard.admitting(context, "Progress", READERS, request):
            return pb.ProgressReply()

    def InBatches(
        self, request: pb.BatchRequest, context: grpc.ServicerContext
    ) -> Iterator[pb.Batch]:
        return in_batches(self, request, context)

    @_for_roles(*READERS)
    def ListHosts(self, request: pb.Selection, _caller: Caller) -> Iterator[pb.HostSummary]:
        yield from paced(listings.host_summaries(self.fleet, request), "Listed {} hosts")

    @_for_roles(*READERS)
    def ListVerdicts(self, request: pb.Selection, _caller: Caller) -> Iterator[Verdict]:
        yield from paced(listings.verdicts(self.fleet, request), "Listed {} verdicts")

    @_for_roles(*READERS)
    def ListAlerts(self, request: pb.ListAlertsRequest, _caller: Caller) -> Iterator[pb.Alert]:
        yield from paced(alerts.selected(self.fleet, request), "Listed {} alerts")

    @_for_roles(*READERS)
    def History(self, request: pb.HistoryRequest, _caller: Caller) -> Iterator[pb.HistoryEntry]:
        yield from history.entries(self.fleet, request)

    @_for_roles(*READERS)
    def Compare(self, request: pb.CompareRequest, _caller: Caller) -> pb.Comparison:
        return history.compare(self.fleet, request)

    @_for_roles(*READERS)
    def Plan(self, request: pb.PlanRequest, _caller: Caller) -> Iterator[pb.HostPlan]:
        yield from plans(self.fleet, request)

    @_for_roles(*READERS)
    def Find(self, request: pb.FindRequest, _caller: Caller) -> pb.FindReply:
        return find.find(self.fleet, request)

    @_for_roles(*READERS)
    def Usage(self, request: pb.UsageRequest, _caller: Caller) -> pb.UsageReply:
        return usage(self.fleet, request)

    @_for_roles(*READERS)
    def Status(self, request: pb.StatusRequest, _caller: Caller) -> pb.StatusReply:
        return status(self.fleet, request)

    @_for_roles(*READERS)
    def ListSilences(
        self, _request: pb.ListSilencesRequest, _caller: Caller
    ) -> Iterator[pb.Silence]:
        with self.database.reading() as connection:
            unexpired = silences.unexpired(connection)
        yield from map(self.fleet.hidden, unexpired)

    @_for_roles("admin")
    def AcceptAlert(self, request: pb.AcceptAlertRequest, caller: Caller) -> pb.Alert:
        request.environments[:] = map(self.fleet.revealed, list(request.environments))
        with self.database.writing() as connection:
            alert = acceptance.accept(connection, self.alert_context, request)
            what = ", ".join([f"alert {alert.id} on {alert.host}", *request.environments])
            audit.record(connection, caller.actor, "accept", what)
        return self.fleet.pseudonymised_alert(alert)

    @_for_roles("admin")
    def CreateSilence(self, request: pb.Silence, caller: Caller) -> pb.Silence:
        alerts.check_silence(self.fleet, request)
        for name in ("owner", "environment"):
            if getattr(request, name):
                setattr(request, name, self.fleet.revealed(getattr(request, name)))
        with self.database.writing() as connection:
            silence = silences.create(connection, request, self.fleet.groups)
            audit.record(connection, caller.actor, "silence", silences.described(silence))
        return self.fleet.hidden(silence)

    @_for_roles("admin")
    def AnnounceRollout(self, request: pb.AnnounceRequest, caller: Caller) -> pb.Announcement:
        return announce(self.fleet, self.alert_context.channels, request, caller.actor)

    @_for_roles("admin")
    def EndSilence(self, request: pb.EndSilenceRequest, caller: Caller) -> pb.Silence:
        with self.database.writing() as connection:
            silence = silences.end(connection, request.id)
            audit.record(connection, caller.actor, "end-silence", f"id {silence.id}")
        return self.fleet.hidden(silence)

    @_for_roles(*READERS)
    def Register(self, request: pb.RegisterRequest, _caller: Caller) -> Iterator[pb.RegisteredHost]:
        yield from register.entries(self.fleet, request)

    @_for_roles("admin")
    def ImportColumns(
        self, request: pb.ImportColumnsRequest, caller: Caller
    ) -> pb.ImportColumnsReply:
        return column_import.import_columns(self.fleet, request, caller.actor)

    @_for_roles("admin")
    def RetireHost(self, request: pb.RetireHostRequest, caller: Caller) -> pb.HostSummary:
        host = self.fleet.host_named(request.host)
        if request.host not in (host.row.label, host.row.id):
            raise InputError(f"To retire {host.row.label}, give its exact name.")
        with self.database.writing() as connection:
            retirement.retire(connection, self.alert_context, host.row.id)
            what = f"{host.row.label}, host {host.row.id}"
            audit.record(connection, caller.actor, "retire", what)
        return listings.host_summary(self.fleet, host)

    @_for_roles("admin")
    def ListActions(self, request: pb.ListActionsRequest, _caller: Caller) -> Iterator[pb.Action]:
        with self.database.reading() as connection:
            actions = audit.listed(connection, request.since, request.limit)
        users = self.fleet.users()
        for action in actions:
            action.detail = self.fleet.privacy.text(action.detail, users)
        yield from actions

    @_for_roles("admin")
    def TestChannels(
        self, request: pb.TestChannelsRequest, caller: Caller
    ) -> Iterator[pb.ChannelTest]:
        channels = {channel.name: channel for channel in self.alert_context.channels}
        if not channels or {*request.names} - channels.keys():
            known = ", ".join(channels) or "none; give the server --webhook or a [[channel]]"
            raise InputError(f"There is no such channel. The channels are: {known}.")
        names = list(dict.fromkeys(request.names or channels))
        with self.database.writing() as connection:
            audit.record(connection, caller.actor, "test-channels", ", ".join(names))
        test = pb.Alert(id=uuid.uuid4().hex, kind="test", state="firing", host="gpufleet")
        test.summary, test.started = "This channel works.", int(time.time())
        for name in names:
            try:
                channels[name].send("", [test])
                yield pb.ChannelTest(name=name)
            except DeliveryError as error:
                yield pb.ChannelTest(name=name, error=str(error))
