"""Runs the simulated hosts: each enrols, and reports with a credential of its own."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from gpufleet_agent.daemon.reporter import Reporter, TimedSnapshot
from gpufleet_agent.daemon.state import State
from gpufleet_cli.demo import events, load, roles
from gpufleet_cli.demo.hosts import simulated_host
from gpufleet_proto.agent_pb2 import HeartbeatRequest, Token
from gpufleet_proto.errors import ServerError

# Each holds three open files, and the usual limit is 1024.
MAX_HOSTS = 250
_ROUND_SECONDS = 5

log = logging.getLogger(__name__)


class SimulatedAgent:
    def __init__(self, number: int, reporter: Reporter) -> None:
        self._number, self._reporter = number, reporter
        self._at_start = simulated_host(number)
        self._taken = TimedSnapshot(self._at_start)
        self._xids_told = 0
        self._has_stopped = False
        reporter.enrol_if_new(self._at_start.host.name)

    def report(self, seconds: float) -> None:
        """What it would say that long after the lab's start."""
        if self._has_stopped:
            return
        snapshot = events.upgraded(self._at_start, self._number, seconds)
        if snapshot != self._taken.snapshot:
            self._taken = TimedSnapshot(snapshot, events.transactions(self._number))
        xids = events.xid_events(snapshot, self._number, seconds)
        beat = HeartbeatRequest(
            readings=load.readings(snapshot),
            activity=load.activity(snapshot),
            xid_events=xids[self._xids_told :],
        )
        if events.has_lost_memory(self._number, seconds):
            beat.readings[0].uncorrected_ecc_errors = 1
        self._reporter.send(self._taken, beat)
        self._xids_told = len(xids)
        if self._number == roles.SWITCHED_OFF:
            self._reporter.goodbye("shutdown")
        self._has_stopped = self._number in (roles.SWITCHED_OFF, roles.UNPLUGGED)

    def close(self) -> None:
        with suppress(ServerError):
            self._reporter.goodbye("shutdown")
        self._reporter.close()


@contextmanager
def simulated_agents(count: int, join: Token, folder: Path) -> Iterator[list[SimulatedAgent]]:
    """Each has made its first report. The caller keeps the time."""
    # Each start of the lab is a boot, which clears the faults of the one before.
    boot_id = f"simulated-{time.time_ns()}"
    with ExitStack() as stack:
        agents = []
        for number in range(1, count + 1):
            state = stack.enter_context(closing(State(folder / str(number))))
            agent = SimulatedAgent(number, Reporter(state, boot_id, None, join))
            agents.append(stack.enter_context(closing(agent)))
            agent.report(0)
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
