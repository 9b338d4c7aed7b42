"""The agent's side of the protocol in agent.proto."""

import contextlib
import logging
import threading
from typing import Any

import grpc
from google.protobuf.message import Message

from gpufleet_agent.daemon.enrolment import Enrolment
from gpufleet_agent.daemon.report_queue import ReportQueue
from gpufleet_agent.daemon.state import State
from gpufleet_agent.daemon.timed_snapshot import TimedSnapshot as TimedSnapshot
from gpufleet_agent.daemon.whole_reports import CUT, whole_report
from gpufleet_agent.scanning.packed_environments import PackedEnvironment
from gpufleet_common.connection import (
    DeniedError,
    RefusedError,
    ServerConnection,
    TooOldError,
    UnavailableError,
    auth_metadata,
)
from gpufleet_proto import __version__, agent_pb2
from gpufleet_proto.agent_pb2 import (
    EnrolReply,
    HeartbeatRequest,
    Origin,
    PartialReportRequest,
    ReportReply,
    ReportRequest,
    Token,
)
from gpufleet_proto.agent_pb2_grpc import AgentServiceStub
from gpufleet_proto.errors import InputError, ServerError
from gpufleet_proto.images import every_environment
from gpufleet_proto.text import printable
from gpufleet_proto.tokens import MAX_MESSAGE_BYTES

CALL_SECONDS = 20
GOODBYE_SECONDS = 2
# How long after a failover the agent tries its preferred server again.
RETURN_SECONDS = 600
# New environments up to this size go at once. Of more, the server is first asked which it lacks.
MAX_UNASKED_BYTES = 32 << 10

log = logging.getLogger(__name__)


class Reporter:
    """The agent's RPC client. Its calls raise ServerError if the server is down or refuses."""

    def __init__(
        self, state: State, boot_id: str, hardware_id: str | None, join: Token | None
    ) -> None:
        self._state = state
        self._origin = Origin(boot_id=boot_id, hardware_id=hardware_id, agent_version=__version__)
        self._enrolment = Enrolment(state, join)
        self._connection = ServerConnection(self._enrolment.token)
        self._queue = ReportQueue(state.folder, boot_id)
        is_known = self._enrolment.has_joined
        self._acknowledged = state.memory.digest.removesuffix(CUT) if is_known else b""
        # The environments of the last report that this run delivered.
        self._delivered: set[bytes] = set()
        # A goodbye can come from the thread that handles sleep events.
        self._lock = threading.RLock()

    def pose_as(self, version: str) -> None:
        """Report another release's number, as a simulated host does."""
        self._origin.agent_version = version

    @property
    def address(self) -> str:
        return self._connection.address

    def enrol_if_new(self, host_name: str) -> None:
        with self._lock:
            if not self._enrolment.has_joined:
                self._enrol(host_name)

    def has_sent(self, timed: TimedSnapshot) -> bool:
        return timed.digest == self._acknowledged and not self._queue.changes

    def enqueue(self, timed: TimedSnapshot) -> None:
        """Queue the Snapshot on disk for the next `send`, if it has changed."""
        with self._lock:
            queued = self._queue.changes
            if timed.digest != (queued[-1].digest if queued else self._acknowledged):
                self._queue.add(timed)
                # The next change is explained by the package managers' runs since this one.
                self._state.memory.reported_at = timed.wall_time

    def send(self, timed: TimedSnapshot, beat: HeartbeatRequest) -> None:
        """Send every queued Snapshot, this one last, and then the heartbeat."""
        with self._lock:
            try:
                self._send(timed, beat)
            except RefusedError as refusal:
                if not self._enrolment.join:
                    raise
                if isinstance(refusal, DeniedError) and not self._enrolment.has_a_fresh_join_token:
                    with contextlib.suppress(OSError):
                        self._enrolment.spend_join_token()
                    raise DeniedError(
                        f"{refusal} The join token that this agent has had will not undo that."
                    ) from None
                # The server has forgotten this host, or an admin has given it a new token.
                self._enrol(timed.rest.host.name)
                self._send(timed, beat)

    def count_usage(
        self, request: agent_pb2.CountUsageRequest, seconds: float | None = None
    ) -> agent_pb2.CountUsageReply:
        request.origin.CopyFrom(self._origin)
        with self._lock:
            reply: agent_pb2.CountUsageReply = self._call("CountUsage", request, seconds)
        return reply

    def goodbye(self, reason: str) -> None:
        request = agent_pb2.GoodbyeRequest(origin=self._origin, reason=reason)
        with self._lock:
            self._call("Goodbye", request, GOODBYE_SECONDS)

    def close(self) -> None:
        self._connection.close()

    def _enrol(self, host_name: str) -> None:
        def ask_server() -> EnrolReply:
            assert self._enrolment.join
            request = agent_pb2.EnrolRequest(origin=self._origin, host_name=host_name)
            with self._connection.calling() as channel:
                metadata = auth_metadata(self._enrolment.join)
                reply: EnrolReply = AgentServiceStub(channel).Enrol(request, CALL_SECONDS, metadata)
            self._reset()
            return reply

        self._enrolment.enrol(ask_server)
        self._connection.prefer_first_address(after=0)

    def _adopt(self, identity: EnrolReply) -> None:
        log.warning("This machine is a clone of another, and is now a host of its own")
        self._reset()
        self._enrolment.become(identity)

    def _reset(self) -> None:
        """Drop the queued reports, which belong to the previous host identity."""
        self._queue.remove(*self._queue.changes)
        self._state.memory.digest = self._acknowledged = b""
        self._delivered = set()

    def _send(self, timed: TimedSnapshot, beat: HeartbeatRequest) -> None:
        beat.origin.CopyFrom(self._origin)
        reply = self._deliver_and_beat(timed, beat)
        if reply.identity.credential:
            self._adopt(reply.identity)
            reply = self._deliver_and_beat(timed, beat)
        if reply.report_wanted or (reply.takes_partial_reports and beat.digest != timed.digest):
            self._acknowledged = b""
            self._deliver(timed)
        first = self._enrolment.token.addresses[0]
        self._enrolment.follow(reply.addresses, self._connection.address)
        self._enrolment.save()
        has_moved = first != self._enrolment.token.addresses[0]
        self._connection.prefer_first_address(after=0 if has_moved else RETURN_SECONDS)

    def _deliver_and_beat(
        self, timed: TimedSnapshot, beat: HeartbeatRequest
    ) -> agent_pb2.HeartbeatReply:
        self._deliver(timed)
        was_cut = self._state.memory.digest == timed.digest + CUT
        beat.digest = timed.digest + CUT if was_cut else timed.digest
        reply: agent_pb2.HeartbeatReply = self._call("Heartbeat", beat)
        return reply

    def _deliver(self, timed: TimedSnapshot) -> None:
        failures = 0
        self.enqueue(timed)
        while not self.has_sent(timed):
            if (report := self._queue.first()) and not self._report(report, timed):
                failures += 1
            if failures > 3:
                raise ServerError(
                    "Another agent reports as this host. If this disk is a clone, "
                    "delete its state folder and join anew."
                )
            if not self._queue.changes:
                self.enqueue(timed)
                # Do not loop forever if queued files can be written but not read back.
                failures += not report

    def _report(self, request: PartialReportRequest, latest: TimedSnapshot) -> bool:
        """Send the queue's first report. Return False if the server's state forces a retry."""
        memory, queued, report = self._state.memory, self._queue.changes, request.report
        if report.digest == self._acknowledged:
            self._queue.remove(queued[0])
            return True
        report.origin.CopyFrom(self._origin)
        report.sequence = memory.sequence + 1
        try:
            reply = self._send_report(request, latest)
        except InputError as error:
            if len(queued) == 1:
                raise
            log.warning("An earlier change is left out. %s", printable(str(error)))
            self._queue.remove(queued[0])
            return True
        if reply.identity.credential:
            self._adopt(reply.identity)
            return False
        memory.sequence = reply.sequence
        if reply.digest.removesuffix(CUT) == report.digest:
            memory.digest, self._acknowledged = reply.digest, report.digest
            self._delivered = set(queued[0].environment_digests)
            # In this order, so that a kill between the two neither loses nor repeats it.
            self._state.save_memory()
            self._queue.remove(queued[0])
            return True
        if reply.digest != memory.digest:
            # This folder came back from a backup, and the server has newer reports.
            self._queue.remove(*(change for change in queued[:-1] if change.from_an_earlier_run))
        memory.digest, self._acknowledged = reply.digest, reply.digest.removesuffix(CUT)
        return False

    def _send_report(self, request: PartialReportRequest, latest: TimedSnapshot) -> ReportReply:
        """Send a report with the environments that the server lacks, or to an older one all."""

        def packed(digest: bytes) -> PackedEnvironment:
            return latest.environments.get(digest) or self._queue.environments.get(digest)

        if every_environment(request.report.snapshot):
            return self._call_with_report("Report", request.report)  # An earlier release's.
        digests = list(request.environment_digests)
        # Before the first report, another host of a shared home may have sent any of them.
        wanted = set(digests) - self._delivered if self._delivered else set()
        # The disk is read only for what the server asks for.
        wanted &= latest.environments.keys()
        if sum(len(packed(digest).compressed) for digest in wanted) > MAX_UNASKED_BYTES:
            wanted = set()
        while True:
            request.environments[:] = [packed(digest).compressed for digest in wanted]
            try:
                reply = self._call_with_report("ReportPartial", request)
            except TooOldError:
                whole = whole_report(request.report, list(map(packed, digests)))
                return self._call_with_report("Report", whole)
            if reply.identity.credential or not reply.missing_digests:
                return reply
            if not (missing := set(reply.missing_digests).intersection(digests) - wanted):
                raise ServerError(f"The server at {self.address} loses the environments it gets.")
            wanted |= missing

    def _call_with_report(
        self, method: str, request: ReportRequest | PartialReportRequest
    ) -> ReportReply:
        if request.ByteSize() > MAX_MESSAGE_BYTES:
            raise InputError(f"A report may be {MAX_MESSAGE_BYTES >> 20} MiB at most.")
        reply: ReportReply = self._call(method, request, compression=grpc.Compression.Gzip)
        return reply

    def _call(
        self, method: str, request: Message, seconds: float | None = None, **options: Any
    ) -> Any:
        """Make an RPC. All are safe to repeat, so a second server is tried at once."""

        def call() -> Any:
            report = request.report if isinstance(request, PartialReportRequest) else request
            if isinstance(report, ReportRequest) and self._queue.changes:
                report.age_seconds = self._queue.age_of_first()
            with self._connection.calling() as channel:
                send = getattr(AgentServiceStub(channel), method)
                metadata = auth_metadata(self._enrolment.token)
                return send(request, seconds or CALL_SECONDS, metadata, **options)

        try:
            return call()
        except UnavailableError:
            if len(self._enrolment.token.addresses) == 1:
                raise
        return call()
