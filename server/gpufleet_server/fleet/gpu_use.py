"""Each GPU's current use, from a host's latest readings."""

from typing import NamedTuple

from gpufleet_common.usage_meter import MAX_IDLE_RATIO
from gpufleet_proto.agent_pb2 import HeartbeatRequest


class Use(NamedTuple):
    is_busy: bool
    memory_bytes: int
    is_asleep: bool


def gpu_usage(readings: bytes | None) -> dict[str, Use]:
    """Return each GPU's use by UUID, leaving out those whose load is unknown."""
    uses = {}
    for reading in HeartbeatRequest.FromString(readings or b"").readings:
        has_load = reading.HasField("utilisation_ratio") or reading.HasField("compute_processes")
        if has_load or reading.asleep:
            is_busy = reading.compute_processes > 0 or reading.utilisation_ratio > MAX_IDLE_RATIO
            # A card with no memory reading has no total either, so none of it counts as free.
            uses[reading.uuid] = Use(is_busy, reading.memory_used_bytes, reading.asleep)
    return uses
