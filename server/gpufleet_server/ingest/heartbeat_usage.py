"""Counts GPU time from the heartbeats of agents that do not count it themselves."""

import random
import threading
import time
from dataclasses import dataclass, field

from gpufleet_common.usage_meter import BEATS_PER_COUNT, Meter, longest_gap
from gpufleet_proto.agent_pb2 import HeartbeatRequest, UsageRecord
from gpufleet_server.ingest import usage
from gpufleet_server.store.database import Database
from gpufleet_server.store.hosts import HostRow, heartbeat_seconds

# Reports wait while a batch is stored.
_BATCH_SIZE = 50


@dataclass
class _Counted:
    heard_at: float
    due_at: float
    interval: float
    meter: Meter = field(default_factory=Meter)
    unstored: dict[str, UsageRecord] = field(default_factory=dict)


class HeartbeatUsage:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._hosts: dict[str, _Counted] = {}
        self._lock = threading.Lock()
        self._storing = threading.Lock()

    def note(self, host: HostRow, beat: HeartbeatRequest) -> None:
        if beat.counts_usage or not beat.readings:
            return
        now, wall, interval = time.monotonic(), time.time(), heartbeat_seconds(host)
        with self._lock:
            if not (counted := self._hosts.get(host.id)):
                # At random, so that after a start the hosts are not all due at once.
                due_at = now + interval * random.uniform(1, BEATS_PER_COUNT)
                self._hosts[host.id] = _Counted(now, due_at, interval)
                return
            # Another server may have heard the host since this one did, and counted up to then.
            seconds = min(now - counted.heard_at, wall - host.last_seen)
            counted.heard_at, counted.interval = now, interval
            if not host.goodbye and seconds <= longest_gap(interval):
                counted.meter.add(beat.readings, wall, seconds)

    def store(self, *, everything: bool = False) -> None:
        """Store the sums that are due. Any that fail are kept, and may safely be stored again."""
        with self._storing:
            due = self._due(everything)
            for start in range(0, len(due), _BATCH_SIZE):
                batch = due[start : start + _BATCH_SIZE]
                counts = [usage.Count(host, list(one.unstored.values())) for host, one in batch]
                with self._database.writing() as connection:
                    usage.store(connection, counts)
                for _, counted in batch:
                    counted.unstored.clear()

    def _due(self, everything: bool) -> list[tuple[str, _Counted]]:
        now = time.monotonic()
        with self._lock:
            for host_id, counted in list(self._hosts.items()):
                if everything or now >= counted.due_at:
                    counted.due_at = now + counted.interval * BEATS_PER_COUNT
                    counted.unstored |= {r.run: r for r in counted.meter.changed_records()}
                    has_left = now - counted.heard_at > longest_gap(counted.interval)
                    if has_left and not counted.unstored:
                        del self._hosts[host_id]
            return [
                (host_id, counted) for host_id, counted in self._hosts.items() if counted.unstored
            ]
