"""The agent's main loop: poll for changes, report them, and send heartbeats."""

import contextlib
import logging
import random
import socket
import threading
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gpufleet_agent.daemon.observer import Observer
from gpufleet_agent.daemon.reporter import GOODBYE_SECONDS, Reporter
from gpufleet_agent.daemon.state import State
from gpufleet_agent.daemon.timed_snapshot import TimedSnapshot
from gpufleet_agent.daemon.usage import UsageCounter
from gpufleet_agent.hardware.host import boot_id, hardware_id
from gpufleet_agent.hardware.xids import MAX_EVENTS, KernelLog
from gpufleet_agent.scanning.scope import Scope
from gpufleet_agent.system import files, sleep
from gpufleet_common.connection import RefusedError
from gpufleet_proto.agent_pb2 import HeartbeatRequest, Token
from gpufleet_proto.errors import InputError, ServerError
from gpufleet_proto.facts_pb2 import Snapshot, XidEvent
from gpufleet_proto.tokens import MAX_BACK_OFF_SECONDS

POLL_SECONDS = 3.0
# Used while a change settles or the server is unreachable.
BUSY_POLL_SECONDS = 1.5
PROGRESS_SECONDS = 30
# A change from this long before the agent stopped may still have been waiting for its installer.
_MAX_SETTLING_SECONDS = 3600

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class AgentSettings:
    state_dir: Path
    scope: Scope
    join: Token | None = None
    heartbeat: float = 30
    search_interval: float = 300


class Agent:
    """The daemon. Constructing it enrols the host, if needed, and scans the machine."""

    def __init__(self, settings: AgentSettings) -> None:
        self._settings = settings
        root = settings.scope.host_root
        self._state = State(settings.state_dir)
        memory, boot = self._state.memory, boot_id(root)
        if memory.boot_id != boot:
            memory.boot_id, memory.kernel_record = boot, 0
        self._reporter = Reporter(self._state, boot, hardware_id(root), settings.join)
        self._reporter.enrol_if_new(files.printable_path(socket.gethostname()))
        self._usage = UsageCounter(self._state, settings.heartbeat)
        self._kernel_log = KernelLog(root)
        self._events: list[XidEvent] = []
        self._beat: HeartbeatRequest | None = None
        self._asleep = False
        self._failures = 0
        self._next_beat = self._next_try = self._sent_at = 0.0
        log.info("Reading this machine, which can take minutes if it is busy or has many homes")
        self._progress_logged_at: float | None = time.monotonic()
        self._observer = Observer(settings.scope, memory, self._keep_alive)
        self._progress_logged_at = None
        if memory.reported_at:
            since = max(memory.reported_at, memory.watched_until - _MAX_SETTLING_SECONDS)
            self._observer.latest.date_by_installers(since)

    @property
    def latest(self) -> TimedSnapshot:
        return self._observer.latest

    @property
    def snapshot(self) -> Snapshot:
        return self._observer.latest.snapshot

    @property
    def server_address(self) -> str:
        return self._reporter.address

    def report_once(self) -> None:
        self._collect_xids()
        self._send(self._observer.heartbeat())

    def run(self, stop: threading.Event) -> None:
        sleep.listen_for_sleep(self._on_sleep, self._on_wake)
        next_search = time.monotonic() + self._settings.search_interval
        self._reporter.enqueue(self._observer.latest)
        while not stop.is_set():
            self._collect_xids()
            if time.monotonic() >= self._next_beat:
                self._next_beat = time.monotonic() + self._settings.heartbeat
                self._beat, self._sent_at = self._observer.heartbeat(), 0
                self._usage.sample(self._beat.readings)
            if time.monotonic() >= next_search:
                self._observer.rediscover()
                self._save_memory()
                next_search = time.monotonic() + self._settings.search_interval
            self._observer.poll_for_changes()
            self._reporter.enqueue(self._observer.latest)
            is_due = not self._sent_at or self._events
            if is_due or not self._reporter.has_sent(self._observer.latest):
                self._try_to_send()
            is_busy = self._observer.is_settling or self._failures
            pause = BUSY_POLL_SECONDS if is_busy else POLL_SECONDS
            stop.wait(min(pause, max(self._next_beat - time.monotonic(), 0.05)))

    def close(self, reason: str) -> None:
        self._usage.save()
        if self._sent_at and not self._failures:
            self._usage.send(partial(self._reporter.count_usage, seconds=GOODBYE_SECONDS))
        self._send_goodbye(reason)
        self._save_memory()
        self._reporter.close()
        self._state.close()

    def _save_memory(self) -> None:
        self._state.memory.watched_until = int(time.time())
        self._state.save_memory()

    def _collect_xids(self) -> None:
        reported = self._state.memory.kernel_record
        self._events += [
            event for event in self._kernel_log.new_events() if event.record > reported
        ]
        del self._events[MAX_EVENTS:]

    def _keep_alive(self) -> None:
        """Log progress and send overdue heartbeats, so a long scan is not taken for silence."""
        logged_at = self._progress_logged_at
        if logged_at is not None and time.monotonic() - logged_at >= PROGRESS_SECONDS:
            log.info("Still reading this machine")
            self._progress_logged_at = time.monotonic()
        if self._sent_at and time.monotonic() - self._sent_at > 2 * self._settings.heartbeat:
            self._try_to_send()

    def _try_to_send(self) -> None:
        if self._asleep or not self._beat or time.monotonic() < self._next_try:
            return
        try:
            self._send(self._beat)
        except RefusedError:
            raise
        except (ServerError, InputError) as error:
            if not self._failures:
                log.warning("%s The agent will keep trying.", error)
            self._failures += 1
            pause = min(2.0 ** min(self._failures, 10), MAX_BACK_OFF_SECONDS)
            self._next_try = time.monotonic() + random.uniform(pause / 2, pause)
            return
        if self._failures:
            log.info("Reached the server again")
        self._failures = 0
        self._usage.send(self._reporter.count_usage)

    def _send(self, beat: HeartbeatRequest) -> None:
        beat.interval_seconds, beat.counts_usage = self._settings.heartbeat, True
        del beat.xid_events[:]
        beat.xid_events.extend(self._events)
        self._reporter.send(self._observer.latest, beat)
        self._sent_at = time.monotonic()
        if self._events:
            self._state.memory.kernel_record = max(event.record for event in self._events)
            self._events = []
            self._state.save_memory()

    def _on_sleep(self) -> None:
        self._asleep = True
        self._send_goodbye("sleep")

    def _on_wake(self) -> None:
        self._usage.interrupt()
        self._asleep, self._next_beat, self._next_try = False, 0, 0

    def _send_goodbye(self, reason: str) -> None:
        with contextlib.suppress(ServerError):
            self._reporter.goodbye(reason)
