"""What agents call. The host is always the credential's own, never one named in a request."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from types import SimpleNamespace

import grpc

from gpufleet_proto import agent_pb2 as pb
from gpufleet_proto.agent_pb2_grpc import add_AgentServiceServicer_to_server
from gpufleet_server import heartbeats, identity, ingest
from gpufleet_server.alerts.ledger import Ledgers
from gpufleet_server.heartbeats import Heartbeats
from gpufleet_server.pacing import Turns, note_a_heartbeat
from gpufleet_server.rpc.guard import Guard, for_roles, no_longer_valid
from gpufleet_server.rpc.limits import REPORT_THREADS
from gpufleet_server.store import audit, credentials, hosts
from gpufleet_server.store.credentials import Caller
from gpufleet_server.store.database import Database


@dataclass(frozen=True)
class AgentService:
    guard: Guard
    database: Database
    ledgers: Ledgers
    heartbeats: Heartbeats
    # Only those that the admin named: guessed ones could lead an agent away from one that works.
    addresses: Sequence[str]
    _turns: Turns = field(default_factory=Turns)

    def add_to(self, rpc: grpc.Server) -> None:
        """Reports have threads of their own, so that heartbeats never queue behind a thousand."""
        report = partial(self.Report)
        vars(report)["experimental_thread_pool"] = ThreadPoolExecutor(REPORT_THREADS, "report")
        others = {name: getattr(self, name) for name in ("Enrol", "Heartbeat", "Goodbye")}
        add_AgentServiceServicer_to_server(SimpleNamespace(Report=report, **others), rpc)

    @for_roles("join")
    def Enrol(self, request: pb.EnrolRequest, caller: Caller) -> pb.EnrolReply:
        with self.database.writing() as connection:
            if not credentials.use(connection, caller.id):
                raise no_longer_valid(caller, "used up")
            host_id = hosts.enrol(connection, request.host_name, request.origin)
            joined = f"{hosts.storable(request.host_name)}, host {host_id}"
            audit.record(connection, caller.actor, "join", joined)
            secret = credentials.issue(connection, "agent", host_id)
        return pb.EnrolReply(host_id=host_id, credential=secret)

    @for_roles("agent")
    def Report(self, request: pb.ReportRequest, caller: Caller) -> pb.ReportReply:
        ingest.check_limits(request)
        # A report that is stored already may have come with a disk image, its original's GPUs too.
        is_new = request.sequence > caller.host.sequence
        gpus = identity.listed_gpus(request.snapshot) if is_new else set()
        host, own = identity.speaker(self.database, caller, request.origin, gpus)
        with self._turns.taking():
            reply = ingest.ingest(self.database, self.ledgers, host.id, request)
        return pb.ReportReply(sequence=reply.sequence, digest=reply.digest, identity=own)

    @for_roles("agent")
    def Heartbeat(self, request: pb.HeartbeatRequest, caller: Caller) -> pb.HeartbeatReply:
        note_a_heartbeat()
        heartbeats.check_limits(request)
        gpus = {reading.uuid for reading in request.readings}
        host, own = identity.speaker(self.database, caller, request.origin, gpus)
        is_wanted = self.heartbeats.take(host, request)
        return pb.HeartbeatReply(report_wanted=is_wanted, identity=own, addresses=self.addresses)

    @for_roles("agent")
    def Goodbye(self, request: pb.GoodbyeRequest, caller: Caller) -> pb.GoodbyeReply:
        if host := identity.leaver(self.database, caller.host, request.origin):
            self.heartbeats.goodbye(host.id, request.reason)
        return pb.GoodbyeReply()
