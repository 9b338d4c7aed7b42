"""The RPCs that agents call. The host comes from the credential, never from the request."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import grpc

from gpufleet_proto import agent_pb2 as pb
from gpufleet_proto.errors import InputError
from gpufleet_server.ingest import heartbeats
from gpufleet_server.ingest.heartbeats import Heartbeats
from gpufleet_server.ingest.intake import Intake
from gpufleet_server.ingest.received import Received, parse_partial, parse_whole
from gpufleet_server.ingest.usage_calls import MAX_GROUP, UsageCalls
from gpufleet_server.rpc.auth import Authoriser, for_roles, no_longer_valid
from gpufleet_server.rpc.credential_cache import UNREAD_REPORT
from gpufleet_server.rpc.rate_limits import REPORT_THREADS
from gpufleet_server.rpc.report_queue import ReportQueue
from gpufleet_server.runtime.pacing import record_heartbeat
from gpufleet_server.security import host_identity
from gpufleet_server.store import audit, credentials, hosts
from gpufleet_server.store.credentials import Caller
from gpufleet_server.store.database import Database

_SERVICE = pb.DESCRIPTOR.services_by_name["AgentService"]
_REPORTS = ("Report", "ReportPartial")


@dataclass(frozen=True)
class AgentService:
    guard: Authoriser
    database: Database
    queue: ReportQueue
    intake: Intake
    heartbeats: Heartbeats
    usage: UsageCalls
    # Only those that the admin named: guessed ones could lead an agent away from one that works.
    addresses: Sequence[str]

    def add_to(self, rpc: grpc.Server) -> None:
        # Calls that write have threads of their own, so that heartbeats never queue behind them.
        threads = dict.fromkeys(_REPORTS, ThreadPoolExecutor(REPORT_THREADS, "report"))
        threads["CountUsage"] = ThreadPoolExecutor(MAX_GROUP, "usage")
        handlers: dict[str, grpc.RpcMethodHandler[Any, Any]] = {}
        for method in _SERVICE.methods:
            name, answer = method.name, partial(getattr(self, method.name))
            if name in threads:
                vars(answer)["experimental_thread_pool"] = threads[name]
            parse = getattr(pb, method.input_type.name).FromString
            serialise = getattr(pb, method.output_type.name).SerializeToString
            if name in _REPORTS:
                # Declared as a stream of one, because gRPC reads a stream only when asked to.
                handlers[name] = grpc.stream_unary_rpc_method_handler(answer, None, serialise)
            else:
                handlers[name] = grpc.unary_unary_rpc_method_handler(answer, parse, serialise)
        generic = grpc.method_handlers_generic_handler(_SERVICE.full_name, handlers)
        rpc.add_generic_rpc_handlers([generic])
        rpc.add_registered_method_handlers(_SERVICE.full_name, handlers)

    @for_roles("join")
    def Enrol(self, request: pb.EnrolRequest, caller: Caller) -> pb.EnrolReply:
        with self.database.writing() as connection:
            if not credentials.use(connection, caller.id):
                raise no_longer_valid(caller, "used up")
            host_id = hosts.enrol(connection, request.host_name, request.origin)
            joined = f"{hosts.sanitise(request.host_name)}, host {host_id}"
            audit.record(connection, caller.actor, "join", joined)
            secret = credentials.issue(connection, "agent", host_id)
        return pb.EnrolReply(host_id=host_id, credential=secret)

    def Report(self, requests: Iterator[bytes], context: grpc.ServicerContext) -> pb.ReportReply:
        return self._report(parse_whole, requests, context)

    def ReportPartial(
        self, requests: Iterator[bytes], context: grpc.ServicerContext
    ) -> pb.ReportReply:
        return self._report(parse_partial, requests, context)

    def _report(
        self,
        parse: Callable[[bytes], Received],
        requests: Iterator[bytes],
        context: grpc.ServicerContext,
    ) -> pb.ReportReply:
        with (
            self.guard.admitting(context, "Report", ("agent",), UNREAD_REPORT) as waiting,
            self.queue.turn(waiting, requests, context) as turn,
            self.guard.confirmed(context, ("agent",)) as caller,
        ):
            received = parse(turn.body)
            report = received.report
            # A repeat may have come with a disk image, and then lists the source machine's GPUs.
            is_new = report.sequence > caller.host.sequence
            gpus = host_identity.listed_gpus(report.snapshot) if is_new else set()
            host, identity = host_identity.resolve_host(self.database, caller, report.origin, gpus)
            reply = self.intake.take(host, received, turn.take_large_slot)
            reply.MergeFrom(pb.ReportReply(identity=identity))
        return reply

    def Heartbeat(
        self, request: pb.HeartbeatRequest, context: grpc.ServicerContext
    ) -> pb.HeartbeatReply:
        with self.guard.admitting(context, "Heartbeat", ("agent",), request) as caller:
            record_heartbeat()
            heartbeats.check_limits(request)
            gpus = {reading.uuid for reading in request.readings}
            host, identity = host_identity.resolve_host(self.database, caller, request.origin, gpus)
            is_wanted = self.heartbeats.take(host, request)
        return pb.HeartbeatReply(
            report_wanted=is_wanted,
            identity=identity,
            addresses=self.addresses,
            takes_partial_reports=True,
        )

    @for_roles("agent")
    def CountUsage(self, request: pb.CountUsageRequest, caller: Caller) -> pb.CountUsageReply:
        # A clone's records came with its disk, and are its original's.
        if not host_identity.is_same_boot(caller.host, request.origin):
            raise InputError("Send a heartbeat first, so that the server knows this machine.")
        return self.usage.count(caller.host.id, request)

    @for_roles("agent")
    def Ping(self, _request: pb.PingRequest, caller: Caller) -> pb.PingReply:
        host = caller.host
        return pb.PingReply(
            time=time.time(),
            host=host.label,
            last_seen=int(host.last_seen) if host.snapshot_id else None,
            heartbeat_seconds=hosts.heartbeat_seconds(host),
            said_goodbye=bool(host.goodbye),
        )

    @for_roles("agent")
    def Goodbye(self, request: pb.GoodbyeRequest, caller: Caller) -> pb.GoodbyeReply:
        if host := host_identity.resolve_host_for_goodbye(
            self.database, caller.host, request.origin
        ):
            self.heartbeats.goodbye(host.id, request.reason)
        return pb.GoodbyeReply()
