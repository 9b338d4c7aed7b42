"""One host's series as text, by family. It is written here, and not by prometheus-client, because
text can be kept until the host changes."""

import heapq
from collections import defaultdict
from collections.abc import Mapping

from gpufleet_compat import throttling
from gpufleet_proto.facts_pb2 import GpuReading
from gpufleet_server.member import Member
from gpufleet_server.metrics.families import INVENTORY, PULSE

MAX_LABEL_CHARACTERS = 300
MAX_USERS_PER_GPU = 64

_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\0": None})
# By a reading's field: the family, any further label, and the factor to base units.
_READINGS = {
    "utilisation_ratio": ("gpu_utilisation_ratio", "", 1),
    "memory_used_bytes": ("gpu_memory_used_bytes", "", 1),
    "temperature_celsius": ("gpu_temperature_celsius", "", 1),
    "power_watts": ("gpu_power_watts", "", 1),
    "power_limit_watts": ("gpu_power_limit_watts", "", 1),
    "fan_ratio": ("gpu_fan_speed_ratio", "", 1),
    "graphics_clock_mhz": ("gpu_clock_hertz", ',clock="graphics"', 10**6),
    "memory_clock_mhz": ("gpu_clock_hertz", ',clock="memory"', 10**6),
    "pcie_generation": ("gpu_pcie_generation", "", 1),
    "pcie_width": ("gpu_pcie_width", "", 1),
    "pcie_max_generation": ("gpu_pcie_max_generation", "", 1),
    "pcie_max_width": ("gpu_pcie_max_width", "", 1),
    "corrected_ecc_errors": ("gpu_ecc_errors_total", ',type="corrected"', 1),
    "uncorrected_ecc_errors": ("gpu_ecc_errors_total", ',type="uncorrected"', 1),
    "asleep": ("gpu_asleep", "", 1),
}
_BY_FIELD = {GpuReading.DESCRIPTOR.fields_by_name[key]: value for key, value in _READINGS.items()}

# By family, and then by labels: Prometheus drops a whole scrape that has one series twice.
_Series = defaultdict[str, dict[str, float]]


def inventory(member: Member) -> list[bytes]:
    series: _Series = defaultdict(dict)
    host = hostname(member)
    series["host_info"][host + labels(os=member.os, driver_version=member.driver_version)] = 1
    series["host_status"][host + labels(status=member.status)] = 1
    series["host_last_change_timestamp_seconds"][host] = member.changed_at
    series["host_group_info"] = {host + labels(group=group): 1 for group in member.groups}
    series["host_simulated"] = {host: 1} if member.is_simulated else {}
    for card in member.cards:
        gpu = host + labels(uuid=card.uuid)
        series["gpu_info"][gpu + labels(name=card.name, compute_capability=card.capability)] = 1
        if card.memory_bytes:
            series["gpu_memory_total_bytes"][gpu] = card.memory_bytes
    for one in member.environments:
        which = labels(owner=one.owner, environment=one.environment_name, framework=one.framework)
        versions = labels(
            framework_version=one.version,
            cuda_version=one.cuda_version,
            cudnn_version=one.cudnn_version,
        )
        series["environment_info"][host + which + versions] = 1
        series["environment_status"][host + which + labels(status=one.status, cause=one.cause)] = 1
    return _text(series, INVENTORY)


def pulse(member: Member, presence: str) -> list[bytes]:
    series: _Series = defaultdict(dict)
    host = hostname(member)
    series["host_presence"][f'{host},presence="{presence}"'] = 1
    series["host_last_seen_timestamp_seconds"][host] = member.row.last_seen
    if presence == "online":
        uuids = {card.uuid for card in member.cards}
        for reading in (one for one in member.readings() if one.uuid in uuids):
            _add_reading(series, host + labels(uuid=reading.uuid), reading)
        for uuid, xid, count, last in member.xids:
            which = host + labels(uuid=uuid, xid=str(xid))
            series["gpu_xid_events_total"][which] = count
            series["gpu_xid_last_timestamp_seconds"][which] = last
    return _text(series, PULSE)


def _add_reading(series: _Series, gpu: str, reading: GpuReading) -> None:
    for field, value in reading.ListFields():
        if known := _BY_FIELD.get(field):
            series[known[0]][gpu + known[1]] = value * known[2]
    for reason in throttling.reasons(reading.throttle_reasons) if reading.throttle_reasons else ():
        series["gpu_throttled"][f'{gpu},reason="{reason}"'] = 1
    if by_user := reading.memory_bytes_by_user:
        for user in heapq.nlargest(MAX_USERS_PER_GPU, sorted(by_user), by_user.__getitem__):
            series["gpu_user_memory_bytes"][gpu + labels(username=user)] = by_user[user]


def hostname(member: Member) -> str:
    return labels(hostname=member.row.label)[1:]


def labels(**values: str) -> str:
    """Each after a comma."""
    return "".join(
        [
            f',{key}="{text[:MAX_LABEL_CHARACTERS].translate(_ESCAPES)}"'
            for key, text in values.items()
        ]
    )


def _text(series: _Series, families: Mapping[str, str]) -> list[bytes]:
    lines = dict.fromkeys(families, "")
    for family, values in series.items():
        for key, value in values.items():
            lines[family] += f"gpufleet_{family}{{{key}}} {value}\n"
    return [text.encode() for text in lines.values()]
