"""Merges the GPUs from NVML, the PCI bus and NVML's earlier answers into one list."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from gpufleet_agent.hardware import pci
from gpufleet_agent.hardware.nvml import NvmlAnswer, ask_nvml
from gpufleet_agent.system import files
from gpufleet_proto.facts_pb2 import Driver, Gpu, GpuReading, Probe

# Fields that only a running driver reports, and that may differ when it next runs.
STATE_FIELDS = (
    "listed_by_nvml",
    "lost",
    "nvml_error",
    "recovery_action",
    "row_remap_failed",
    "compute_mode",
    "mig_enabled",
    "mig_instances",
)


@dataclass
class Hardware:
    probe: Probe
    gpus: list[Gpu]
    driver: Driver
    readings: list[GpuReading]
    # Files that a driver upgrade replaces.
    fingerprints: dict[str, str]
    answer: NvmlAnswer


def read_gpus(root: str, remembered: Sequence[Gpu] = (), within: float = math.inf) -> Hardware:
    try:
        cards, probe = pci.pci_cards(root), files.absent()
    except OSError as error:
        cards, probe = [], files.unreadable(error)
    answer = ask_nvml(cards_on_bus=len(cards), within=within)
    driver = answer.driver
    driver.MergeFrom(pci.loaded_module(root))
    with files.recording() as fingerprints:
        driver.MergeFrom(pci.driver_libraries(answer.library_file))
    for card in cards:
        if name := pci.name_of(root, card):
            card.name = name
    gpus = _merge(answer, cards, remembered)
    if gpus or driver.nvml == Driver.ANSWERED:
        probe = files.read() if gpus else files.absent()
    return Hardware(probe, gpus, driver, answer.readings, fingerprints, answer)


def _merge(answer: NvmlAnswer, cards: list[Gpu], remembered: Sequence[Gpu]) -> list[Gpu]:
    listed = [gpu for gpu in answer.gpus if gpu.listed_by_nvml]
    unreachable = [gpu for gpu in answer.gpus if not gpu.listed_by_nvml]
    addresses = {gpu.pci_address for gpu in listed}
    on_bus = {card.pci_address: card for card in cards}
    for gpu in listed:
        if card := on_bus.get(gpu.pci_address):
            gpu.bound_to, gpu.pci_device_id = card.bound_to, card.pci_device_id
        if gpu.nvml_error:
            _recall_identity(gpu, remembered)
    others = [_recalled(card, remembered) for card in cards if card.pci_address not in addresses]
    if listed and not all([*addresses, *on_bus]):
        others = []  # Without addresses, bus cards cannot be matched to NVML's.
    # In WSL and in containers the bus shows nothing, so a failing driver would hide the cards.
    if not cards and (answer.driver.nvml != Driver.ANSWERED or unreachable):
        uuids = {gpu.uuid for gpu in listed}
        never_on_bus = [gpu for gpu in remembered if not gpu.HasField("bound_to")]
        others = [_unlisted(gpu) for gpu in never_on_bus if gpu.uuid not in uuids]
    held = [gpu for gpu in others if not gpu.HasField("bound_to") or gpu.bound_to == "nvidia"]
    for gpu, failure in zip(held, unreachable, strict=False):
        gpu.MergeFrom(failure)
    return [*listed, *others, *unreachable[len(held) :]]


def _recall_identity(failed: Gpu, remembered: Sequence[Gpu]) -> None:
    """Fill in a failed card's identity from memory, so that it is not mistaken for another."""
    for known in remembered:
        if (known.pci_address, known.pci_device_id) == (failed.pci_address, failed.pci_device_id):
            for name in ("name", "uuid", "compute_capability", "memory_bytes"):
                if known.HasField(name) and not failed.HasField(name):
                    setattr(failed, name, getattr(known, name))
            if known.HasField("board") and known.uuid == failed.uuid:
                failed.board.CopyFrom(known.board)


def _recalled(card: Gpu, remembered: Sequence[Gpu]) -> Gpu:
    """Return the remembered GPU with this slot and chip, so that it keeps its name and UUID."""
    for known in remembered:
        if (known.pci_address, known.pci_device_id) == (card.pci_address, card.pci_device_id):
            recalled = _unlisted(known)
            recalled.bound_to = card.bound_to
            return recalled
    return card


def _unlisted(known: Gpu) -> Gpu:
    gpu = Gpu()
    gpu.CopyFrom(known)
    for name in STATE_FIELDS:
        gpu.ClearField(name)
    gpu.probe.CopyFrom(files.read())
    return gpu
