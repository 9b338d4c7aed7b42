"""Polls the GPUs without waking those that are idle.

An NVML query wakes a laptop's card and restarts its sleep timer. Without persistence mode it makes
the driver start any idle card, which takes seconds. So only cards that are already up are queried.
The last inventory is reused until the PCI bus, the kernel module or the driver's files change.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from gpufleet_agent.hardware import pci
from gpufleet_agent.hardware.ecc import EccCounts
from gpufleet_agent.hardware.gpus import STATE_FIELDS, Hardware, read_gpus
from gpufleet_agent.hardware.nvml import NvmlAnswer, ask_nvml, host_memory
from gpufleet_agent.hardware.power_state import Power
from gpufleet_agent.system import files
from gpufleet_proto.facts_pb2 import Driver, Gpu, GpuReading, Probe

# How long an idle card is left to fall asleep. Laptops are reported to take up to two minutes.
QUIET_SECONDS = 150.0
# How often a stopped card is started, in case it has failed or its mode has changed.
STOPPED_SECONDS = 3600.0
# Waking up to answer shows as a little use.
_IDLE_BELOW = 0.05
# A card that is up answers in milliseconds.
_SLOW_START_SECONDS = 0.8
_NO_PERMISSION = 4


@dataclass
class _Query:
    """The last NVML query of one card."""

    reading: GpuReading | None
    at: float
    power: Power
    # It lacks persistence mode, and was so slow that the query must have started it.
    started_slowly: bool
    processes: list[int] | None

    @property
    def was_busy(self) -> bool:
        reading = self.reading or GpuReading()
        return reading.compute_processes > 0 or reading.utilisation_ratio >= _IDLE_BELOW


class GpuPoller:
    def __init__(self, root: str, clock: Callable[[], float] = time.monotonic) -> None:
        self._root, self._clock = root, clock
        self._last: Hardware | None = None
        self._bus_state: tuple[list[Gpu], Driver] | None = None
        self._queries: dict[str, _Query] = {}
        self._ecc = EccCounts()

    def read(self, remembered: Sequence[Gpu] = ()) -> Hardware:
        on_bus = self._cards()
        bus_state, before = (on_bus, pci.loaded_module(self._root)), self._bus_state
        self._bus_state = bus_state
        held = [card for card in on_bus if card.bound_to == "nvidia"]
        power = pci.power_states(self._root, held)
        if self._last and bus_state == before and not _is_stale(self._last):
            if hardware := self._read_what_is_due(self._last, power):
                return hardware
        self._last = read_gpus(self._root, remembered)
        self._queries.clear()
        self._record(self._last.gpus, self._last.answer, power)
        return self._last

    def process_ids(self) -> tuple[set[int], bool]:
        """Return the processes that were last seen on the cards, and whether every card said."""
        lists = [query.processes for query in self._queries.values()]
        return {pid for ids in lists for pid in ids or ()}, bool(lists) and None not in lists

    def _read_what_is_due(self, last: Hardware, power: dict[str, Power]) -> Hardware | None:
        """Return the inventory with new readings, or None if NVML must be asked in full."""
        if last.driver.nvml != Driver.ANSWERED:
            # A driver that does not answer starts no card.
            return last if set(power.values()) == {Power.ASLEEP} else None
        # Skip the cards that this container is not given.
        gpus = [gpu for gpu in last.gpus if gpu.listed_by_nvml or gpu.nvml_error]
        due = [gpu for gpu in gpus if self._is_due(gpu, power.get(gpu.pci_address, Power.UNKNOWN))]
        if len(due) == len(gpus):
            return None
        if due:
            answer = ask_nvml(only=[gpu.pci_address for gpu in due])
            if list(map(_state, answer.gpus)) != list(map(_state, due)):
                return None
            self._record(due, answer, power)
        readings = [
            self._reading(gpu, power.get(gpu.pci_address), is_fresh=gpu in due) for gpu in gpus
        ]
        return replace(last, readings=list(filter(None, readings)))

    def _cards(self) -> list[Gpu]:
        try:
            return pci.pci_cards(self._root)
        except OSError:
            return []

    def _is_due(self, gpu: Gpu, power: Power) -> bool:
        query = self._queries[gpu.pci_address]
        if power is Power.ASLEEP:
            query.power = power
            return False
        if gpu.nvml_error != _NO_PERMISSION and _is_unusable(gpu):
            return True  # So that a transient failure, or a repair, shows at once.
        waited = self._clock() - query.at
        if power is Power.STOPPED:
            # Once after each job, for the errors that may have ended it.
            was_running = query.power not in (Power.STOPPED, Power.ASLEEP)
            return was_running or waited >= STOPPED_SECONDS
        if power is Power.MAY_SLEEP or (power is Power.UNKNOWN and query.started_slowly):
            was_woken = query.power in (Power.STOPPED, Power.ASLEEP)
            return was_woken or query.was_busy or waited >= QUIET_SECONDS
        return True

    def _record(self, gpus: list[Gpu], answer: NvmlAnswer, power: dict[str, Power]) -> None:
        self._ecc.correct(answer)
        by_uuid = {reading.uuid: reading for reading in answer.readings}
        was_slow = answer.seconds >= _SLOW_START_SECONDS
        for gpu in gpus:
            self._queries[gpu.pci_address] = _Query(
                by_uuid.get(gpu.uuid),
                self._clock(),
                power.get(gpu.pci_address, Power.UNKNOWN),
                was_slow and gpu.uuid in answer.lifetime_ecc_errors,
                answer.processes.get(gpu.uuid),
            )

    def _reading(self, gpu: Gpu, power: Power | None, *, is_fresh: bool) -> GpuReading | None:
        last = self._queries[gpu.pci_address].reading
        if last is None or is_fresh or power not in (Power.ASLEEP, Power.STOPPED):
            return last
        reading = GpuReading(uuid=last.uuid, asleep=True)
        for counter in ("uncorrected_ecc_errors", "corrected_ecc_errors"):
            if last.HasField(counter):
                setattr(reading, counter, getattr(last, counter))
        if power is Power.STOPPED:
            reading.utilisation_ratio, reading.compute_processes = 0, 0
            reading.memory_used_bytes = host_memory()[1] if gpu.unified_memory else 0
        return reading


def _state(gpu: Gpu) -> list[object]:
    return [getattr(gpu, name) for name in STATE_FIELDS]


def _is_unusable(gpu: Gpu) -> bool:
    needs_recovery = gpu.recovery_action not in ("", "none")
    lacks_instance = gpu.mig_enabled and not gpu.mig_instances
    return bool(gpu.nvml_error or needs_recovery or lacks_instance)


def _is_stale(hardware: Hardware) -> bool:
    """Return True after a failure that may be transient, or if the driver has been replaced."""
    fingerprints = hardware.fingerprints
    # A card without an address cannot be queried by itself.
    return (
        hardware.driver.probe.state == Probe.UNREADABLE
        or not all(gpu.pci_address for gpu in hardware.gpus)
        or any(files.fingerprint_of(path) != old for path, old in fingerprints.items())
    )
