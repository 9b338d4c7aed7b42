"""Reads the GPUs again and again, without keeping a laptop's from its sleep.

Any question to NVML wakes a card, and restarts its wait for sleep. So a sleeping card is not
asked, and an idle one that could sleep is left alone for longer than that wait. Meanwhile the last
inventory stands, unless what can be seen without asking has changed.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from gpufleet_agent import files
from gpufleet_agent.hardware.gpus import Hardware, read_gpus
from gpufleet_agent.hardware.nvml import ask_nvml
from gpufleet_agent.hardware.power import Power
from gpufleet_agent.system import cards
from gpufleet_proto.facts_pb2 import Driver, Gpu, GpuReading, Probe

# Laptops are reported to take from a few seconds to two minutes.
QUIET_SECONDS = 150.0
# Waking up to answer shows as a little use.
_IDLE_BELOW = 0.05


class GpuWatch:
    def __init__(self, root: str, clock: Callable[[], float] = time.monotonic) -> None:
        self._root, self._clock = root, clock
        self._last: Hardware | None = None
        self._outside: tuple[list[Gpu], Driver] | None = None
        # By PCI address: the latest reading, and when it was taken.
        self._readings: dict[str, tuple[GpuReading, float]] = {}

    def read(self, remembered: Sequence[Gpu] = ()) -> Hardware:
        on_bus = self._cards()
        outside, before = (on_bus, cards.loaded_module(self._root)), self._outside
        self._outside = outside
        states = cards.power_states(self._root, [one for one in on_bus if one.bound_to == "nvidia"])
        due = [address for address, power in states.items() if self._is_due(address, power)]
        last = self._last
        if last is None or outside != before or len(due) == len(states) or _is_in_doubt(last):
            self._last = last = read_gpus(self._root, remembered)
            self._keep(last.gpus, last.readings)
            return last
        if due:
            answer = ask_nvml(only=due)
            if answer.driver.nvml != Driver.ANSWERED or len(answer.readings) < len(due):
                self._outside = None  # Something is wrong, so ask in full next time.
            for address in due:
                self._readings.pop(address, None)
            self._keep(answer.gpus, answer.readings)
        for gpu in last.gpus:
            if gpu.uuid and states.get(gpu.pci_address) is Power.ASLEEP:
                self._readings[gpu.pci_address] = GpuReading(uuid=gpu.uuid, asleep=True), 0
        known = [gpu.pci_address for gpu in last.gpus if gpu.listed_by_nvml]
        return replace(last, readings=[self._readings[a][0] for a in known if a in self._readings])

    def _cards(self) -> list[Gpu]:
        try:
            return cards.pci_cards(self._root)
        except OSError:
            return []

    def _is_due(self, address: str, power: Power) -> bool:
        if power is not Power.MAY_SLEEP:
            return power is Power.ALWAYS_ON
        reading, taken_at = self._readings.get(address, (None, 0))
        # If it was asleep, something else has woken it.
        if reading is None or reading.asleep:
            return True
        is_busy = reading.compute_processes > 0 or reading.utilisation_ratio >= _IDLE_BELOW
        return is_busy or self._clock() - taken_at >= QUIET_SECONDS

    def _keep(self, gpus: list[Gpu], readings: list[GpuReading]) -> None:
        by_uuid, now = {reading.uuid: reading for reading in readings}, self._clock()
        for gpu in gpus:
            self._readings[gpu.pci_address] = by_uuid.get(gpu.uuid, GpuReading()), now


def _is_in_doubt(hardware: Hardware) -> bool:
    """An answer that may have been a passing failure, or of a driver that has been replaced."""
    probes = [hardware.driver.probe, *(gpu.probe for gpu in hardware.gpus)]
    return any(probe.state == Probe.UNREADABLE for probe in probes) or any(
        files.sign_of(path) != sign for path, sign in hardware.signs.items()
    )
