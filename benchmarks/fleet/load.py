"""Many agents in one process, each on its own TLS connection, with the real agent's back-off."""

import hashlib
import heapq
import math
import queue
import random
import statistics
import threading
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import partial

import grpc
from google.protobuf.wrappers_pb2 import BytesValue

from benchmarks.fleet.facts import Workstation
from gpufleet_common import connection
from gpufleet_proto import agent_pb2 as pb
from gpufleet_proto.errors import ServerError
from gpufleet_proto.tokens import MAX_BACK_OFF_SECONDS, decode_token
from gpufleet_server.server import allow_many_connections

# Each has its own threads, so that neither waits here for the other.
HEARTBEATS_AT_ONCE, REPORTS_AT_ONCE = 64, 48
_SERVICE = "/gpufleet.v1.AgentService/"
# The key of ReportRequest.snapshot: field 3, with a length.
_SNAPSHOT_KEY = bytes([3 << 3 | 2])


class Agent:
    def __init__(self, number: int, join: pb.Token) -> None:
        self.station, self.link = Workstation(number), connection.ServerConnection(join)
        self._token = join
        self._origin = pb.Origin(boot_id=f"boot-{number}", hardware_id=f"board-{number}")
        self.has_changes, self.acknowledged, self._digest = True, 0, b""
        self.last_heartbeat, self.failures, self.generation = 0.0, 0, 0
        # The time of one heartbeat. As in the agent, a report or a retry does not shift the rest.
        self.phase = time.monotonic()
        self.lock = threading.Lock()

    def send_heartbeat(self, interval: float) -> None:
        if self._token.role == "join":
            request = pb.EnrolRequest(origin=self._origin, host_name=self.station.name)
            reply = self._call("Enrol", request.SerializeToString())
            self._token = pb.Token(secret=pb.EnrolReply.FromString(reply).credential)
        if self.has_changes:
            self._report()
        beat = pb.HeartbeatRequest(
            origin=self._origin,
            digest=self._digest,
            readings=self.station.readings(),
            interval_seconds=interval,
        )
        reply = self._call("Heartbeat", beat.SerializeToString())
        assert not pb.HeartbeatReply.FromString(reply).report_wanted, "a report was lost"
        self.last_heartbeat = time.monotonic()

    def _report(self) -> None:
        snapshot = self.station.snapshot()
        digest = hashlib.sha256(snapshot).digest()[:16]
        rest = pb.ReportRequest(origin=self._origin, sequence=self.acknowledged + 1, digest=digest)
        field = _SNAPSHOT_KEY + BytesValue(value=snapshot).SerializeToString()[1:]
        self._call("Report", rest.SerializeToString() + field, grpc.Compression.Gzip)
        self.has_changes, self.acknowledged, self._digest = False, rest.sequence, digest

    def _call(
        self, method: str, request: bytes, compression: grpc.Compression | None = None
    ) -> bytes:
        with self.link.calling() as channel:
            send = channel.unary_unary(_SERVICE + method)
            return send(request, 20, connection.auth_metadata(self._token), compression=compression)


class Load:
    """Drives the agents and records their heartbeats' latencies.

    A latency runs from when the heartbeat was due, so it includes any wait for a free thread, and
    the report of a change that was made just then.
    """

    def __init__(self, join: str, interval: float = 30, changing_a_minute: float = 0.01) -> None:
        allow_many_connections()
        # Otherwise gRPC would put them all on one connection.
        if (own_connection := ("grpc.use_local_subchannel_pool", 1)) not in connection._OPTIONS:
            connection._OPTIONS.append(own_connection)
        self._join, self.interval = decode_token(join), interval
        self.changing_a_minute = changing_a_minute
        self.agents: list[Agent] = []
        self.latencies: list[float] = []
        self.errors: Counter[str] = Counter()
        self.running, self._closed = threading.Event(), False
        self.running.set()
        self._timers: list[tuple[float, int, int]] = []
        self._lock, self._unfinished = threading.Lock(), 0
        # By whether the agent has changes to report.
        self._due = {news: queue.SimpleQueue[tuple[float, int] | None]() for news in (False, True)}
        self._queues = [self._due[False]] * HEARTBEATS_AT_ONCE + [self._due[True]] * REPORTS_AT_ONCE
        tasks = [self._dispatch, *(partial(self._work, waiting) for waiting in self._queues)]
        self._threads = [threading.Thread(target=task, daemon=True) for task in tasks]
        for thread in self._threads:
            thread.start()

    def grow_to(self, count: int) -> None:
        """Add agents, wait until each has reported, and spread the heartbeats over the interval."""
        # Nothing is measured meanwhile, so fewer heartbeats leave more time for joining.
        usual, self.interval = self.interval, 5 * self.interval
        while len(self.agents) < count:
            first = len(self.agents)
            self.agents += [Agent(n, self._join) for n in range(first, min(first + 6, count))]
            self.wake(range(first, len(self.agents)))
            while not all(agent.last_heartbeat for agent in self.agents[first:]):
                self.wait(0.01)
        self.interval = usual
        self.spread()

    def shrink_to(self, count: int) -> None:
        """Drop all but the first `count` agents. The load must be paused."""
        with self._lock:
            self._timers.clear()
        for agent in self.agents[count:]:
            agent.link.close()
        del self.agents[count:]

    def wait(self, seconds: float) -> None:
        time.sleep(seconds)
        if not all(thread.is_alive() for thread in self._threads):
            raise RuntimeError("An agent has failed; see its traceback.")

    def p99(self) -> float:
        return statistics.quantiles(list(self.latencies), n=100, method="inclusive")[-1]

    def spread(self) -> None:
        for number, agent in enumerate(self.agents):
            agent.phase = time.monotonic() + random.uniform(0, self.interval)
            self._schedule(number, agent.phase)

    def wake(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            self._schedule(number, time.monotonic())

    def give_drivers(self, drivers: Mapping[int, str]) -> None:
        """Set the drivers of these hosts, by number, and make them report at once."""
        for number, driver in drivers.items():
            with (agent := self.agents[number]).lock:
                agent.station.driver, agent.has_changes = driver, True
        self.wake(drivers)

    def pause(self) -> None:
        """Stop scheduling calls, and wait until none is queued or under way."""
        with self._lock:
            self.running.clear()
        while self._unfinished:
            self.wait(0.1)
        # For the server's last batch of heartbeats.
        self.wait(3)

    def resume(self) -> None:
        self.spread()
        self.running.set()

    def close(self) -> None:
        self._closed = True
        self.running.set()
        for waiting in self._queues:
            waiting.put(None)
        for thread in self._threads:
            thread.join()
        for agent in self.agents:
            agent.link.close()

    def _schedule(self, number: int, due: float) -> None:
        """Set when the agent is next due, replacing any earlier time."""
        with self._lock:
            self.agents[number].generation += 1
            heapq.heappush(self._timers, (due, number, self.agents[number].generation))

    def _dispatch(self) -> None:
        while self.running.wait() and not self._closed:
            with self._lock:
                now = time.monotonic() if self.running.is_set() else -math.inf
                while self._timers and self._timers[0][0] <= now:
                    due, number, generation = heapq.heappop(self._timers)
                    if generation == self.agents[number].generation:
                        self._due[self.agents[number].has_changes].put((due, number))
                        self._unfinished += 1
            time.sleep(0.002)

    def _work(self, waiting: queue.SimpleQueue[tuple[float, int] | None]) -> None:
        while (task := waiting.get()) and not self._closed:
            due, number = task
            with (agent := self.agents[number]).lock:
                generation, next_due = agent.generation, self._serve(agent, due)
                if generation == agent.generation:
                    self._schedule(number, next_due)
            with self._lock:
                self._unfinished -= 1

    def _serve(self, agent: Agent, due: float) -> float:
        """Make the agent's calls, and return when it is next due."""
        is_heartbeat = not agent.has_changes
        if is_heartbeat and random.random() < self.changing_a_minute * self.interval / 60:
            agent.station.change()
            agent.has_changes = True
        try:
            agent.send_heartbeat(self.interval)
        except ServerError as error:
            self.errors[str(error)] += 1
            agent.failures += 1
            pause = min(2.0 ** min(agent.failures, 10), MAX_BACK_OFF_SECONDS)
            return time.monotonic() + random.uniform(pause / 2, pause)
        agent.failures = 0
        if is_heartbeat:
            self.latencies.append(time.monotonic() - due)
        beats = math.floor((time.monotonic() - agent.phase) / self.interval) + 1
        return agent.phase + beats * self.interval
