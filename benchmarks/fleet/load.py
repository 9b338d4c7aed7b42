"""Many agents in one process, each on its own TLS connection, with the real agent's back-off."""

import gc
import heapq
import math
import queue
import random
import statistics
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import partial

from benchmarks.fleet.agent import Agent, digest_of
from gpufleet_common import connection
from gpufleet_proto.errors import ServerError
from gpufleet_proto.tokens import MAX_BACK_OFF_SECONDS, decode_token
from gpufleet_server.server import allow_many_connections
from tests.support.varied_fleet import VariedHost

# Each kind of call has its own threads, so that none waits here for another agent's slow call.
_THREADS = {"heartbeat": 64, "report": 1000, "count": 48}
# As 10,000 hosts do that each call within 30 s.
_CONNECTIONS_A_SECOND = 333

_Calls = queue.SimpleQueue[Callable[[], None] | None]


class Load:
    """Drives the agents and records their heartbeats' latencies.

    A latency runs from when the heartbeat was due, so it includes any wait for a free thread, and
    the report of a change that was made just then.
    """

    def __init__(
        self,
        token: str,
        joined: Iterable[tuple[VariedHost, str]],
        interval: float = 30,
        changing_a_minute: float = 0.01,
    ) -> None:
        """Take hosts that have joined, with their secrets. None calls before `connect`."""
        allow_many_connections()
        # Otherwise gRPC would put them all on one connection.
        if (own_connection := ("grpc.use_local_subchannel_pool", 1)) not in connection._OPTIONS:
            connection._OPTIONS.append(own_connection)
        self.interval, self.changing_a_minute = interval, changing_a_minute
        link = partial(connection.ServerConnection, decode_token(token))
        self.agents = [Agent(host, link(), secret) for host, secret in joined]
        self.latencies: list[float] = []
        self.errors: Counter[str] = Counter()
        self.running, self._closed = threading.Event(), False
        self.running.set()
        self._timers: list[tuple[float, int, int]] = []
        self._lock, self._unfinished = threading.RLock(), 0
        self._due = {kind: _Calls() for kind in _THREADS}
        self._queues = [self._due[kind] for kind, count in _THREADS.items() for _ in range(count)]
        tasks = [self._dispatch, *(partial(self._work, waiting) for waiting in self._queues)]
        self._threads = [threading.Thread(target=task, daemon=True) for task in tasks]
        for thread in self._threads:
            thread.start()

    def connect(self, limit: float = 300) -> float:
        """Make every agent call, and return the seconds until all had. Then spread their calls."""
        # A collection that walked the whole fleet here would count as the server's latency.
        gc.freeze()
        started = time.monotonic()
        for number, agent in enumerate(self.agents):
            agent.phase = started + number / _CONNECTIONS_A_SECOND
            self._schedule(number, agent.phase)
        while not all(agent.last_heartbeat for agent in self.agents):
            assert time.monotonic() < started + limit, self.errors.most_common(3)
            self.wait(0.2)
        seconds = time.monotonic() - started
        # Handshakes are slow, and the heartbeats that queued behind them are not the steady load.
        self.pause()
        self.resume()
        return seconds

    def wait(self, seconds: float) -> None:
        time.sleep(seconds)
        if not all(thread.is_alive() for thread in self._threads):
            raise RuntimeError("An agent has failed; see its traceback.")

    def p99(self) -> float:
        latencies = list(self.latencies)
        if len(latencies) < 2:
            return max(latencies, default=0)
        return statistics.quantiles(latencies, n=100, method="inclusive")[-1]

    def spread(self) -> None:
        for number, agent in enumerate(self.agents):
            agent.phase = time.monotonic() + random.uniform(0, self.interval)
            self._schedule(number, agent.phase)

    def wake(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            self._schedule(number, time.monotonic())

    def give_drivers(self, drivers: Mapping[int, str]) -> float:
        """Set the drivers of these hosts, by number, and make them report now. Return that time."""
        # Real agents have done this work on processors of their own.
        for number in drivers:
            for recipe in self.agents[number].host.recipes:
                digest_of(recipe)
        self.latencies.clear()
        self.errors.clear()
        started = time.monotonic()
        for number, driver in drivers.items():
            with (agent := self.agents[number]).lock:
                agent.host.driver, agent.has_changes = driver, True
        self.wake(drivers)
        return started

    def pause(self) -> None:
        """Stop scheduling calls, and wait until none is queued or under way."""
        with self._lock:
            self.running.clear()
        while self._unfinished:
            self.wait(0.1)
        # For the server's last batch of heartbeats.
        self.wait(1)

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
                        kind = "report" if self.agents[number].has_changes else "heartbeat"
                        self._submit(kind, partial(self._take_turn, number, due))
            time.sleep(0.002)

    def _submit(self, kind: str, call: Callable[[], None]) -> None:
        with self._lock:
            self._unfinished += 1
        self._due[kind].put(call)

    def _work(self, waiting: _Calls) -> None:
        while (call := waiting.get()) and not self._closed:
            call()
            with self._lock:
                self._unfinished -= 1

    def _take_turn(self, number: int, due: float) -> None:
        with (agent := self.agents[number]).lock:
            generation, next_due = agent.generation, self._serve(agent, due)
            if generation == agent.generation:
                self._schedule(number, next_due)

    def _serve(self, agent: Agent, due: float) -> float:
        """Make the agent's calls, and return when it is next due."""
        is_heartbeat = not agent.has_changes
        if is_heartbeat and random.random() < self.changing_a_minute * self.interval / 60:
            agent.host.change()
            agent.has_changes = True
        try:
            agent.send_heartbeat(self.interval)
            if is_heartbeat:
                self.latencies.append(time.monotonic() - due)
            if agent.is_count_due:
                self._submit("count", partial(self._count_usage, agent))
        except ServerError as error:
            self.errors[str(error)] += 1
            agent.failures += 1
            pause = min(2.0 ** min(agent.failures, 10), MAX_BACK_OFF_SECONDS)
            return time.monotonic() + random.uniform(pause / 2, pause)
        agent.failures = 0
        beats = math.floor((time.monotonic() - agent.phase) / self.interval) + 1
        return agent.phase + beats * self.interval

    def _count_usage(self, agent: Agent) -> None:
        with agent.lock:
            try:
                agent.count_usage(self.interval)
            except ServerError as error:
                self.errors[str(error)] += 1
