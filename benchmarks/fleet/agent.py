"""One simulated agent. It makes the real agent's calls, from bytes, to leave the server the CPU."""

import hashlib
import threading
import time
import zlib
from functools import cache
from typing import Any

from google.protobuf.message import Message

from gpufleet_common import connection
from gpufleet_common.usage_meter import DAY
from gpufleet_proto import __version__
from gpufleet_proto import agent_pb2 as pb
from gpufleet_proto.facts_pb2 import GpuReading
from tests.support.varied_fleet import VariedHost
from tests.support.varied_fleet.environments import Recipe

_HEARTBEATS_FOR_EACH_COUNT = 10


@cache
def digest_of(recipe: Recipe) -> bytes:
    return hashlib.blake2b(recipe.serialised(), digest_size=16).digest()


class Agent:
    """With a `secret`, it has joined already and the server has its first report."""

    def __init__(self, host: VariedHost, link: connection.ServerConnection, secret: str) -> None:
        self.host, self.link, self.secret = host, link, secret
        self._origin = pb.Origin(
            boot_id=f"boot-{host.name}", hardware_id=f"board-{host.name}", agent_version=__version__
        )
        self.has_changes, self.acknowledged = not secret, int(bool(secret))
        self._reported = set(host.recipes)
        self._beats, self._receipt = host.number, ""
        self.last_heartbeat, self.failures, self.generation = 0.0, 0, 0
        # The time of one heartbeat. As in the agent, a report or a retry does not shift the rest.
        self.phase = time.monotonic()
        self.lock = threading.Lock()

    def enrol(self, join: pb.Token) -> None:
        request = pb.EnrolRequest(origin=self._origin, host_name=self.host.name)
        self.secret = self._call("Enrol", request, pb.EnrolReply, join.secret).credential

    def report(self) -> None:
        """Carry the environments that are new, and then any others that the server asks for."""
        sequence, recipes = self.acknowledged + 1, {digest_of(r): r for r in self.host.recipes}
        report = pb.ReportRequest(
            origin=self._origin,
            sequence=sequence,
            snapshot=self.host.without_environments(),
            digest=self._digest(sequence),
        )
        request = pb.PartialReportRequest(report=report, environment_digests=recipes)
        wanted = [recipe for recipe in recipes.values() if recipe not in self._reported]
        while True:
            request.environments.extend(zlib.compress(recipe.serialised()) for recipe in wanted)
            reply = self._call("ReportPartial", request, pb.ReportReply)
            if not (wanted := [recipes[digest] for digest in reply.missing_digests]):
                break
        self.has_changes, self.acknowledged = False, sequence
        self._reported = set(recipes.values())

    def send_heartbeat(self, interval: float) -> None:
        if self.has_changes:
            self.report()
        beat = pb.HeartbeatRequest(
            origin=self._origin,
            digest=self._digest(self.acknowledged),
            readings=map(self._reading, self.host.uuids),
            interval_seconds=interval,
            counts_usage=True,
        )
        reply = self._call("Heartbeat", beat, pb.HeartbeatReply)
        assert not reply.report_wanted, "a report was lost"
        self.last_heartbeat = time.monotonic()
        self._beats += 1

    @property
    def is_count_due(self) -> bool:
        return not self._beats % _HEARTBEATS_FOR_EACH_COUNT

    def count_usage(self, interval: float) -> None:
        seconds = (self._beats - self.host.number) * interval / 2
        busy = {"user": self.host.users[0], "busy_seconds": seconds, "joules": 250 * seconds}
        free = {"free_seconds": seconds, "joules": 20 * seconds}
        sums = [{"uuid": gpu, **each} for gpu in self.host.uuids for each in (busy, free)]
        record = pb.UsageRecord(run="run", day=int(time.time() // DAY), sums=sums)
        request = pb.CountUsageRequest(origin=self._origin, records=[record], receipt=self._receipt)
        self._receipt = self._call("CountUsage", request, pb.CountUsageReply).receipt

    def _digest(self, sequence: int) -> bytes:
        return hashlib.blake2b(f"{self.host.name} {sequence}".encode(), digest_size=16).digest()

    def _call(self, method: str, request: Message, reply: type[Message], secret: str = "") -> Any:
        metadata = connection.auth_metadata(pb.Token(secret=secret or self.secret))
        with self.link.calling() as channel:
            send = channel.unary_unary(f"/gpufleet.v1.AgentService/{method}")
            return reply.FromString(send(request.SerializeToString(), 20, metadata))

    def _reading(self, gpu: str) -> GpuReading:
        card, pick = self.host.card, self.host.rng.randint
        is_busy = bool(pick(0, 1))
        used = pick(2000, 9000) << 20 if is_busy else 5 << 20
        return GpuReading(
            uuid=gpu,
            utilisation_ratio=pick(60, 100) / 100 * is_busy,
            memory_used_bytes=used,
            memory_bytes_by_user={self.host.users[0]: used} if is_busy else {},
            compute_processes=int(is_busy),
            temperature_celsius=pick(30, 40) + 40 * is_busy,
            power_watts=card.watts[is_busy] - pick(0, 9000) / 1000,
            power_limit_watts=card.watts[1],
            fan_ratio=pick(30, 80) / 100,
            graphics_clock_mhz=card.graphics_mhz[is_busy],
            memory_clock_mhz=card.memory_mhz[is_busy],
            throttle_reasons=0,
            pcie_generation=card.pcie_generation if is_busy else 1,
            pcie_max_generation=card.pcie_generation,
            pcie_width=16,
            pcie_max_width=16,
            corrected_ecc_errors=0 if card.has_ecc else None,
            uncorrected_ecc_errors=0 if card.has_ecc else None,
        )
