"""What is new in a heartbeat, given the readings and events that its host last sent."""

from collections.abc import Iterable, Sequence

from gpufleet_proto.agent_pb2 import HeartbeatRequest
from gpufleet_proto.facts_pb2 import Gpu, GpuReading, XidEvent
from gpufleet_server.store.hosts import HostRow


def last_counted_record(host: HostRow, beat: HeartbeatRequest) -> int:
    """Return the last kernel log record that was counted in the heartbeat's boot."""
    return (host.kernel_record or 0) if host.boot_id == beat.origin.boot_id else 0


def new_events(host: HostRow, beat: HeartbeatRequest) -> list[XidEvent]:
    """Return the XID events, except those sent again after a lost reply."""
    counted = last_counted_record(host, beat)
    return [event for event in beat.xid_events if event.record > counted or not event.record]


def new_ecc_errors(host: HostRow, beat: HeartbeatRequest) -> list[GpuReading]:
    """Return the readings whose count of uncorrected errors has grown."""
    counts = _ecc_counts(host, beat)
    return [r for r in beat.readings if r.uncorrected_ecc_errors > counts.get(r.uuid, 0)]


def readings_to_store(host: HostRow, beat: HeartbeatRequest) -> bytes:
    """Serialise the readings, keeping the last ECC count if absent, or old errors look new."""
    stored, counts = HeartbeatRequest(readings=beat.readings), _ecc_counts(host, beat)
    for reading in stored.readings:
        if reading.uuid in counts and not reading.HasField("uncorrected_ecc_errors"):
            reading.uncorrected_ecc_errors = counts[reading.uuid]
    return stored.SerializeToString()


def last_readings(host: HostRow) -> Sequence[GpuReading]:
    return HeartbeatRequest.FromString(host.readings or b"").readings


def users_of(gpus: Iterable[Gpu], readings: Iterable[GpuReading]) -> list[str]:
    uuids = {gpu.uuid for gpu in gpus}
    return sorted({user for r in readings if r.uuid in uuids for user in r.memory_bytes_by_user})


def _ecc_counts(host: HostRow, beat: HeartbeatRequest) -> dict[str, int]:
    """Return the last ECC error counts by UUID. The driver resets them at each boot."""
    earlier = last_readings(host) if host.boot_id == beat.origin.boot_id else []
    return {r.uuid: r.uncorrected_ecc_errors for r in earlier if r.uncorrected_ecc_errors}
