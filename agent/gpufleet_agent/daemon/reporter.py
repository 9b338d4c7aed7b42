"""The agent's side of the protocol in agent.proto."""

import contextlib
import logging
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import grpc
from google.protobuf.message import Message

from gpufleet_agent.daemon.enrolment import Enrolment
from gpufleet_agent.daemon.report_queue import ReportQueue
from gpufleet_agent.daemon.state import State
from gpufleet_common.connection import (
    DeniedError,
    RefusedError,
    ServerConnection,
    UnavailableError,
    auth_metadata,
)
from gpufleet_proto import __version__, agent_pb2
from gpufleet_proto.agent_pb2 import EnrolReply, HeartbeatRequest, Origin, ReportRequest, Token
from gpufleet_proto.agent_pb2_grpc import AgentServiceStub
from gpufleet_proto.digest import snapshot_digest
from gpufleet_proto.errors import InputError, ServerError
from gpufleet_proto.facts_pb2 import Snapshot, Transaction
from gpufleet_proto.text import printable
from gpufleet_proto.tokens import MAX_MESSAGE_BYTES

CALL_SECONDS = 20
GOODBYE_SECONDS = 2
# How long an agent that has failed over stays, before it tries its own server again.
RETURN_SECONDS = 600

log = logging.getLogger(__name__)


@dataclass
class TimedSnapshot:
    snapshot: Snapshot
    transactions: Sequence[Transaction] = ()
    wall_time: int = field(default_factory=lambda: int(time.time()))
    steady_time: float = field(default_factory=time.monotonic)

    def __post_init__(self) -> None:
        self.digest = snapshot_digest(self.snapshot)

    def date_by_installers(self, since: float) -> None:
        """Date a change that no one watched by the last install after `since`, if there is one."""
        times = [transaction.time for transaction in self.transactions]
        times += [environment.last_changed for environment in self.snapshot.environments]
        unwatched = [moment for moment in times if since < moment <= self.wall_time]
        self.steady_time -= self.wall_time - max(unwatched, default=self.wall_time)


class Reporter:
    """Every method but `enqueue` raises ServerError if the server cannot be reached or refuses."""

    def __init__(
        self, state: State, boot_id: str, hardware_id: str | None, join: Token | None
    ) -> None:
        self._state = state
        self._origin = Origin(boot_id=boot_id, hardware_id=hardware_id, agent_version=__version__)
        self._enrolment = Enrolment(state, join)
        self._connection = ServerConnection(self._enrolment.token)
        self._queue = ReportQueue(state.folder / "queue", boot_id)
        self._acknowledged = state.memory.digest if self._enrolment.has_joined else b""
        # A goodbye can come from the thread that hears of sleep.
        self._lock = threading.RLock()

    @property
    def address(self) -> str:
        return self._connection.address

    def enrol_if_new(self, host_name: str) -> None:
        with self._lock:
            if not self._enrolment.has_joined:
                self._enrol(host_name)

    def has_sent(self, taken: TimedSnapshot) -> bool:
        return taken.digest == self._acknowledged and not self._queue.changes

    def enqueue(self, taken: TimedSnapshot) -> None:
        """Queues it on disk, if it is a change, for the next `send` to deliver."""
        with self._lock:
            waiting = self._queue.changes
            if taken.digest != (waiting[-1].digest if waiting else self._acknowledged):
                report = ReportRequest(
                    snapshot=taken.snapshot, digest=taken.digest, transactions=taken.transactions
                )
                self._queue.add(report, time.monotonic() - taken.steady_time)
                # The next change is explained by the package managers' runs since this one.
                self._state.memory.reported_at = taken.wall_time

    def send(self, taken: TimedSnapshot, beat: HeartbeatRequest) -> None:
        """Each Snapshot that the server lacks, this one last, and then the heartbeat."""
        with self._lock:
            try:
                self._send(taken, beat)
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
                self._enrol(taken.snapshot.host.name)
                self._send(taken, beat)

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
                enrol = AgentServiceStub(channel).Enrol
                reply: EnrolReply = enrol(
                    request, CALL_SECONDS, auth_metadata(self._enrolment.join)
                )
            self._start_afresh()
            return reply

        self._enrolment.enrol(ask_server)
        self._connection.prefer_first_address(after=0)

    def _adopt(self, identity: EnrolReply) -> None:
        log.warning("This machine is a clone of another, and is now a host of its own")
        self._start_afresh()
        self._enrolment.become(identity)

    def _start_afresh(self) -> None:
        """Drop the queued reports, which belong to the previous host identity."""
        self._queue.remove(*self._queue.changes)
        self._state.memory.digest = self._acknowledged = b""

    def _send(self, taken: TimedSnapshot, beat: HeartbeatRequest) -> None:
        beat.origin.CopyFrom(self._origin)
        beat.digest = taken.digest
        self._deliver(taken)
        reply = self._call("Heartbeat", beat)
        if reply.identity.credential:
            self._adopt(reply.identity)
            self._deliver(taken)
            reply = self._call("Heartbeat", beat)
        if reply.report_wanted:
            self._acknowledged = b""
            self._deliver(taken)
        first = self._enrolment.token.addresses[0]
        self._enrolment.follow(reply.addresses, self._connection.address)
        self._enrolment.save()
        has_moved = first != self._enrolment.token.addresses[0]
        self._connection.prefer_first_address(after=0 if has_moved else RETURN_SECONDS)

    def _deliver(self, taken: TimedSnapshot) -> None:
        setbacks = 0
        self.enqueue(taken)
        while not self.has_sent(taken):
            if (report := self._queue.first()) and not self._report(report):
                setbacks += 1
            if setbacks > 3:
                raise ServerError(
                    "Another agent reports as this host. If this disk is a clone, "
                    "delete its state folder and join anew."
                )
            if not self._queue.changes:
                self.enqueue(taken)
                # A disk that takes files and gives none back must not make this spin.
                setbacks += not report

    def _report(self, report: ReportRequest) -> bool:
        """Whether the queue's first change is now dealt with."""
        memory, waiting = self._state.memory, self._queue.changes
        if report.digest == self._acknowledged:
            self._queue.remove(waiting[0])
            return True
        report.origin.CopyFrom(self._origin)
        report.sequence = memory.sequence + 1
        try:
            if report.ByteSize() > MAX_MESSAGE_BYTES:
                raise InputError(f"A report may be {MAX_MESSAGE_BYTES >> 20} MiB at most.")
            reply = self._call("Report", report, compression=grpc.Compression.Gzip)
        except InputError as error:
            if len(waiting) == 1:
                raise
            log.warning("An earlier change is left out. %s", printable(str(error)))
            self._queue.remove(waiting[0])
            return True
        if reply.identity.credential:
            self._adopt(reply.identity)
            return False
        memory.sequence = reply.sequence
        if reply.digest == report.digest:
            memory.digest = self._acknowledged = report.digest
            # In this order, so that a kill between the two neither loses nor repeats it.
            self._state.save_memory()
            self._queue.remove(waiting[0])
            return True
        if reply.digest != memory.digest:
            # This folder came back from a backup, and the server has heard newer things since.
            self._queue.remove(*(one for one in waiting[:-1] if one.from_an_earlier_run))
        memory.digest = self._acknowledged = reply.digest
        return False

    def _call(
        self, method: str, request: Message, seconds: float | None = None, **options: Any
    ) -> Any:
        """These calls are safe to repeat, so another server is tried at once."""

        def call() -> Any:
            with self._connection.calling() as channel:
                send = getattr(AgentServiceStub(channel), method)
                return send(
                    request,
                    seconds or CALL_SECONDS,
                    auth_metadata(self._enrolment.token),
                    **options,
                )

        started = time.monotonic()
        try:
            return call()
        except UnavailableError:
            if len(self._enrolment.token.addresses) == 1:
                raise
        if isinstance(request, ReportRequest):
            request.age_seconds += time.monotonic() - started
        return call()
