"""Runs the simulated hosts: each enrols, and reports with a credential of its own."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from gpufleet_agent.daemon.reporter import Reporter
from gpufleet_agent.daemon.state import State
from gpufleet_agent.daemon.timed_snapshot import TimedSnapshot
from gpufleet_cli.demo import events, load, roles
from gpufleet_cli.demo.past_usage import past_usage
from gpufleet_cli.demo.register import registered_host, with_parts_changed
from gpufleet_proto.agent_pb2 import CountUsageRequest, HeartbeatRequest, Token
from gpufleet_proto.errors import ServerError

# Each host holds three open files, and the usual limit is 1024.
MAX_HOSTS = 250
_ROUND_SECONDS = 5

log = logging.getLogger(__name__)


class SimulatedAgent:
    def __init__(self, number: int, reporter: Reporter) -> None:
        self._number, self._reporter = number, reporter
        self._initial = registered_host(number)
        self._current = TimedSnapshot(self._initial)
        self._xids_sent = 0
        self._has_stopped = False
        if number == roles.SWITCHED_OFF:
            # It missed the last upgrade.
            reporter.pose_as("0.2.0")
        reporter.enrol_if_new(self._initial.host.name)

    def report(self, seconds: float) -> None:
        """Send what the host would report `seconds` after the lab's start."""
        if self._has_stopped:
            return
        snapshot = events.upgraded(self._initial, self._number, seconds)
        snapshot = with_parts_changed(snapshot, self._number, seconds)
        if snapshot != self._current.snapshot:
            # No package manager swaps a card.
            before, after = ([g.uuid for g in s.gpus] for s in (self._current.snapshot, snapshot))
            runs = [] if before != after else events.transactions(self._number)
            self._current = TimedSnapshot(snapshot, runs)
        xids = events.xid_events(snapshot, self._number, seconds)
        heartbeat = HeartbeatRequest(
            readings=load.readings(snapshot),
            activity=load.activity(snapshot),
            xid_events=xids[self._xids_sent :],
        )
        if events.has_lost_memory(self._number, seconds):
            heartbeat.readings[0].uncorrected_ecc_errors = 1
        self._reporter.send(self._current, heartbeat)
        self._xids_sent = len(xids)
        if self._number == roles.SWITCHED_OFF:
            self._reporter.goodbye("shutdown")
        self._has_stopped = self._number in (roles.SWITCHED_OFF, roles.UNPLUGGED)

    def report_past_usage(self) -> None:
        records = past_usage(self._initial, self._number, time.time())
        self._reporter.count_usage(CountUsageRequest(records=records))

    def close(self) -> None:
        with suppress(ServerError):
            self._reporter.goodbye("shutdown")
        self._reporter.close()


@contextmanager
def simulated_agents(count: int, join: Token, folder: Path) -> Iterator[list[SimulatedAgent]]:
    """Yield agents that have sent their first report. The caller triggers later ones."""
    # Each start of the lab is a boot, which clears the faults of the one before.
    boot_id = f"simulated-{time.time_ns()}"
    with ExitStack() as stack:
        agents = []
        for number in range(1, count + 1):
            state = stack.enter_context(closing(State(folder / str(number))))
            is_new = not state.identity.host_id
            agent = SimulatedAgent(number, Reporter(state, boot_id, None, join))
            agents.append(stack.enter_context(closing(agent)))
            agent.report(0)
            if is_new:
                agent.report_past_usage()
        yield agents


@contextmanager
def running_lab(count: int, join: Token, folder: Path) -> Iterator[None]:
    with simulated_agents(count, join, folder) as agents:
        stop = threading.Event()
        thread = threading.Thread(target=_keep_reporting, args=(agents, stop), daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()


def _keep_reporting(agents: list[SimulatedAgent], stop: threading.Event) -> None:
    started = time.monotonic()
    while not stop.wait(_ROUND_SECONDS):
        try:
            for agent in agents:
                agent.report(time.monotonic() - started)
        except ServerError as error:
            log.warning("The simulated lab: %s", error)
