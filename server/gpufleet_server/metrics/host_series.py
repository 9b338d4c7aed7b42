"""One host's series as text, by family.

The text is formatted here, not by prometheus-client, so that it can be kept until the host changes.
Series are keyed by their labels, because Prometheus drops a whole scrape that has one twice.
"""

import heapq
from collections import defaultdict
from collections.abc import Mapping, Sequence

from gpufleet_compat.catalogue import throttling
from gpufleet_compat.model.hardware import secure_boot
from gpufleet_proto.facts_pb2 import GpuReading
from gpufleet_proto.images import name_and_path_in
from gpufleet_proto.verdicts_pb2 import Finding
from gpufleet_server.fleet.host import HostView
from gpufleet_server.metrics.families import INVENTORY, READINGS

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
_INDEXES = {family: index for index, family in enumerate(READINGS)}
_BY_FIELD = {
    GpuReading.DESCRIPTOR.fields_by_name[name]: (
        _INDEXES[family],
        f"gpufleet_{family}{{",
        f"{more}}} ",
        factor,
    )
    for name, (family, more, factor) in _READINGS.items()
}


class HostSeries:
    """A host's formatted series, kept for as long as its HostView."""

    def __init__(self, host: HostView) -> None:
        self._host = host
        self._label = labels(hostname=host.label)[1:]
        self._gpus = {card.uuid: self._label + labels(uuid=card.uuid) for card in host.cards}
        self.inventory = self._inventory()
        self._judged_status = self._status(())
        self._readings: list[str] = []
        self._readings_as_of: tuple[int, str] | None = None

    def status(self, alerted: Sequence[Finding]) -> list[str]:
        """Return the status lines, given the findings of the host's open alerts on cards."""
        return self._status(alerted) if alerted else self._judged_status

    def _status(self, alerted: Sequence[Finding]) -> list[str]:
        host = self._host
        uuids = {card.gpu_id: card.uuid for card in host.cards}
        faults = {
            self._label + labels(uuid=uuids.get(fault.gpu_id, fault.gpu_id), cause=fault.cause): 1
            for fault in host.faults(alerted)
        }
        status = {self._label + labels(status=host.status_with(alerted)): 1}
        return [_lines("host_status", status), _lines("gpu_fault", faults)]

    def alerts(self, kinds: Mapping[str, bool]) -> list[str]:
        """Return the alerts' lines, given for each open kind whether it is silenced."""
        active = {self._label + labels(kind=kind): silenced for kind, silenced in kinds.items()}
        silenced = {key: 1 for key in active if active[key]}
        return [
            _lines("alert_active", dict.fromkeys(active, 1)),
            _lines("alert_silenced", silenced),
        ]

    def readings(self, presence: str) -> list[str]:
        if (now := (self._host.row.revision, presence)) != self._readings_as_of:
            self._readings, self._readings_as_of = self._new_readings(presence), now
        return self._readings

    def _inventory(self) -> list[str]:
        series: defaultdict[str, dict[str, float]] = defaultdict(dict)
        host, label = self._host, self._label
        series["host_info"][label + labels(os=host.os, driver_version=host.driver_version)] = 1
        series["host_last_change_timestamp_seconds"][label] = host.changed_at
        series["host_group_info"] = {label + labels(group=group): 1 for group in host.groups}
        series["host_simulated"] = {label: 1} if host.is_simulated else {}
        for card in host.cards:
            gpu = self._gpus[card.uuid]
            series["gpu_info"][gpu + labels(name=card.name, compute_capability=card.capability)] = 1
            if card.memory_bytes:
                series["gpu_memory_total_bytes"][gpu] = card.memory_bytes
        self._add_register(series)
        for shown in host.environments:
            place = label + labels(owner=shown.owner, environment=shown.name)
            if in_image := name_and_path_in(shown.path):
                series["image_info"][place + labels(image=in_image[0])] = 1
            for fault in shown.judged.stack.addon_faults:
                which = labels(
                    framework=host.shown_package(fault.framework),
                    distribution=host.shown_package(fault.distribution),
                    status=fault.status,
                    cause=fault.cause,
                )
                series["addon_fault"][place + which] = 1
            for summary in shown.judged.stack.worst:
                identity = place + labels(framework=host.shown_package(summary.framework))
                versions = labels(
                    framework_version=summary.version,
                    cuda_version=summary.cuda_version,
                    cudnn_version=summary.cudnn_version,
                )
                status = labels(status=summary.status, cause=summary.cause)
                series["environment_info"][identity + versions] = 1
                series["environment_status"][identity + status] = 1
        return [_lines(family, series[family]) for family in INVENTORY]

    def _add_register(self, series: defaultdict[str, dict[str, float]]) -> None:
        facts, label = self._host.summary(), self._label
        if facts.system.memory_bytes:
            series["host_memory_total_bytes"][label] = facts.system.memory_bytes
        if facts.system.HasField("machine"):
            machine = facts.system.machine
            names = ("maker", "model", "serial", "asset_tag", "bios_version")
            texts = {name: getattr(machine, name) for name in names}
            series["host_machine_info"][
                label + labels(**texts, secure_boot=secure_boot(machine))
            ] = 1
        for card, gpu in zip(self._host.cards, facts.gpus, strict=True):
            key, board = self._gpus[card.uuid], gpu.board
            if gpu.HasField("board"):
                which = labels(
                    serial=board.serial, part_number=board.part_number, vbios=board.vbios
                )
                series["gpu_board_info"][key + which] = 1
            if board.HasField("remapped_rows"):
                series["gpu_remapped_rows"][key] = board.remapped_rows
            if board.HasField("retired_pages"):
                series["gpu_retired_pages"][key] = board.retired_pages

    def _new_readings(self, presence: str) -> list[str]:
        host, texts = self._host, [""] * len(READINGS)
        _add(texts, "host_presence", {f'{self._label},presence="{presence}"': 1})
        _add(texts, "host_last_seen_timestamp_seconds", {self._label: host.row.last_seen})
        if presence != "online":
            return texts
        for gpu, reading in {self._gpus.get(r.uuid): r for r in host.readings()}.items():
            if gpu:
                _add_reading(texts, gpu, reading)
        if host.row.xids:
            xids = {self._gpus[uuid] + labels(xid=str(xid)): rest for uuid, xid, *rest in host.xids}
            _add(texts, "gpu_xid_events_total", {key: count for key, (count, _) in xids.items()})
            _add(texts, "gpu_xid_last_timestamp_seconds", {key: t for key, (_, t) in xids.items()})
        return texts


def _add_reading(texts: list[str], gpu: str, reading: GpuReading) -> None:
    # Most of a scrape's time is spent in this loop.
    for field, value in reading.ListFields():
        if known := _BY_FIELD.get(field):
            index, start, end, factor = known
            texts[index] += f"{start}{gpu}{end}{value * factor}\n"
    if reading.throttle_reasons:
        reasons = throttling.reasons(reading.throttle_reasons)
        _add(texts, "gpu_throttled", {f'{gpu},reason="{reason}"': 1 for reason in reasons})
    if jobs := reading.slurm_jobs[:MAX_USERS_PER_GPU]:
        named = {gpu + labels(username=job.user, slurm_job=str(job.id)): 1 for job in jobs}
        _add(texts, "gpu_slurm_job_info", named)
    if by_user := reading.memory_bytes_by_user:
        users = sorted(by_user)
        if len(users) > MAX_USERS_PER_GPU:
            users = heapq.nlargest(MAX_USERS_PER_GPU, users, by_user.__getitem__)
        used = {gpu + labels(username=user): by_user[user] for user in users}
        _add(texts, "gpu_user_memory_bytes", used)


def labels(**values: str) -> str:
    """Format labels, each with a leading comma."""
    text = ""
    for key, value in values.items():
        text += f',{key}="{value[:MAX_LABEL_CHARACTERS].translate(_ESCAPES)}"'
    return text


def _add(texts: list[str], family: str, by_labels: Mapping[str, float]) -> None:
    texts[_INDEXES[family]] += _lines(family, by_labels)


def _lines(family: str, by_labels: Mapping[str, float]) -> str:
    return "".join([f"gpufleet_{family}{{{key}}} {value}\n" for key, value in by_labels.items()])
