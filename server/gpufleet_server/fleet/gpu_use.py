"""What a host's latest readings say of each GPU's use."""

from typing import NamedTuple

from gpufleet_proto.agent_pb2 import HeartbeatRequest
from gpufleet_proto.facts_pb2 import GpuReading

# A desktop keeps a GPU a few per cent busy.
MAX_IDLE_RATIO = 0.1


class Use(NamedTuple):
    is_busy: bool
    memory_bytes: int
    is_asleep: bool


def uses_in(readings: bytes | None) -> dict[str, Use]:
    """By UUID, for the GPUs whose readings tell."""
    return {
        one.uuid: Use(
            one.compute_processes > 0 or one.utilisation_ratio > MAX_IDLE_RATIO,
            one.memory_used_bytes,
            one.asleep,
        )
        for one in HeartbeatRequest.FromString(readings or b"").readings
        if _tells_use(one)
    }


def _tells_use(reading: GpuReading) -> bool:
    # A card that gives no memory figure has no total either, so none of its memory counts as free.
    load_is_known = reading.HasField("utilisation_ratio") or reading.HasField("compute_processes")
    return reading.asleep or load_is_known
