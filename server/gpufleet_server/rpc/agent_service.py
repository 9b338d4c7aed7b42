"""What agents call. The host is always the credential's own, never one named in a request."""

import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

import grpc
from google.protobuf.message import DecodeError

from gpufleet_proto import agent_pb2 as pb
from gpufleet_proto.errors import InputError
from gpufleet_server.alerts.host_alerts import AlertContext
from gpufleet_server.ingest import heartbeats, reports
from gpufleet_server.ingest.heartbeats import Heartbeats
from gpufleet_server.rpc.auth import Authoriser, for_roles, no_longer_valid
from gpufleet_server.rpc.rate_limits import REPORT_THREADS
from gpufleet_server.rpc.report_queue import BusyError, ReportQueue
from gpufleet_server.runtime.pacing import note_a_heartbeat
from gpufleet_server.security import host_identity
from gpufleet_server.store import audit, credentials, hosts
from gpufleet_server.store.credentials import Caller
from gpufleet_server.store.database import Database

_SERVICE = pb.DESCRIPTOR.services_by_name["AgentService"]
# For a caller that sets a later deadline, or none.
MAX_CALL_SECONDS = 30.0
_USUAL_HEARTBEAT_SECONDS = 30


@dataclass(frozen=True)
class AgentService:
    guard: Authoriser
    database: Database
    alert_context: AlertContext
    heartbeats: Heartbeats
    # Only those that the admin named: guessed ones could lead an agent away from one that works.
    addresses: Sequence[str]
    _reports: ReportQueue = field(default_factory=ReportQueue)

    def add_to(self, rpc: grpc.Server) -> None:
        handlers = {
            method.name: grpc.unary_unary_rpc_method_handler(
                getattr(self, method.name),
                getattr(pb, method.input_type.name).FromString,
                getattr(pb, method.output_type.name).SerializeToString,
            )
            for method in _SERVICE.methods
        }
        # Reports have threads of their own, so that heartbeats never queue behind a thousand.
        report = partial(self.Report)
        vars(report)["experimental_thread_pool"] = ThreadPoolExecutor(REPORT_THREADS, "report")
        # On the wire a request is a stream of one, and gRPC reads a stream only when asked to.
        handlers["Report"] = grpc.stream_unary_rpc_method_handler(
            report, response_serializer=pb.ReportReply.SerializeToString
        )
        generic = grpc.method_handlers_generic_handler(_SERVICE.full_name, handlers)
        rpc.add_generic_rpc_handlers([generic])
        rpc.add_registered_method_handlers(_SERVICE.full_name, handlers)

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

    def Report(self, requests: Iterator[bytes], context: grpc.ServicerContext) -> pb.ReportReply:
        deadline = time.monotonic() + min(context.time_remaining(), MAX_CALL_SECONDS)
        receive = partial(_receive, requests, context)
        with self.guard.admitting(context, "Report", ("agent",), None) as caller:
            try:
                with self._reports.turn(caller.id, deadline, receive) as received:
                    return self._take_report(received, caller)
            except BusyError:
                self._note_as_heard(caller)
                raise

    def _take_report(self, received: bytes, caller: Caller) -> pb.ReportReply:
        try:
            request = pb.ReportRequest.FromString(received)
        except DecodeError:
            raise InputError("That is not a report.") from None
        reports.check_limits(request)
        # A report that is stored already may have come with a disk image, its original's GPUs too.
        is_new = request.sequence > caller.host.sequence
        gpus = host_identity.listed_gpus(request.snapshot) if is_new else set()
        host, own = host_identity.resolve_host(self.database, caller, request.origin, gpus)
        reply = reports.ingest(self.database, self.alert_context, host.id, request)
        return pb.ReportReply(sequence=reply.sequence, digest=reply.digest, identity=own)

    def _note_as_heard(self, caller: Caller) -> None:
        """An agent sends no heartbeat while its report waits, and must not be called silent."""
        host = caller.host
        if time.time() - host.last_seen > (host.heartbeat_interval or _USUAL_HEARTBEAT_SECONDS):
            with self.database.writing() as connection:
                hosts.change(connection, host.id, last_seen=time.time())

    @for_roles("agent")
    def Heartbeat(self, request: pb.HeartbeatRequest, caller: Caller) -> pb.HeartbeatReply:
        note_a_heartbeat()
        heartbeats.check_limits(request)
        gpus = {reading.uuid for reading in request.readings}
        host, own = host_identity.resolve_host(self.database, caller, request.origin, gpus)
        is_wanted = self.heartbeats.take(host, request)
        return pb.HeartbeatReply(report_wanted=is_wanted, identity=own, addresses=self.addresses)

    @for_roles("agent")
    def Goodbye(self, request: pb.GoodbyeRequest, caller: Caller) -> pb.GoodbyeReply:
        if host := host_identity.resolve_host_for_goodbye(
            self.database, caller.host, request.origin
        ):
            self.heartbeats.goodbye(host.id, request.reason)
        return pb.GoodbyeReply()


def _receive(requests: Iterator[bytes], context: grpc.ServicerContext) -> bytes:
    """Read the report. A sender that stalls is cut off, since it holds a place in the queue."""
    if context.time_remaining() <= MAX_CALL_SECONDS:
        return next(requests, b"")
    cut_off = threading.Timer(MAX_CALL_SECONDS, context.cancel)
    cut_off.daemon = True
    cut_off.start()
    try:
        return next(requests, b"")
    finally:
        cut_off.cancel()
