"""Queries NVML in a child process, and converts its answers to facts."""

import marshal
import math
import os
import re
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import psutil

from gpufleet_agent.hardware import pci
from gpufleet_agent.hardware.host.machine import meaningful
from gpufleet_agent.hardware.readings import reading_of
from gpufleet_agent.system import files
from gpufleet_agent.system.child_process import Child, ChildError, ChildHungError
from gpufleet_proto.facts_pb2 import Board, Driver, Gpu, GpuReading

# For each step. An idle card without persistence mode takes up to 3 s to start.
DEADLINE_SECONDS = 15.0
# NVML starts every card in one call. Where the bus cannot be seen, eight cards are allowed for.
_EXTRA_PER_CARD = 1 / 3
_EXTRA_FOR_UNSEEN_CARDS = 2 / 3
_LOAD_SECONDS = 30.0

_RECOVERY_ACTIONS = {
    0: "none",
    1: "reset",
    2: "reboot",
    3: "drain-p2p",
    4: "drain-and-reset",
    5: "recover-imex-domain",
    6: "bus-reset",
    7: "system-reboot",
}
_COMPUTE_MODES = {0: "default", 2: "prohibited", 3: "exclusive-process"}
# On opening a card that has fallen off the bus: "GPU is lost", or as often "Unknown Error".
_LOST_ERRORS = (15, 999)
# The GPUs that are part of a processor: Jetson boards and GB10.
_INTEGRATED = {(5, 3), (6, 2), (7, 2), (8, 7), (10, 1), (11, 0), (12, 1)}
_DRIVER_MODELS = {0: "wddm", 1: "tcc", 2: "mcdm"}
_ERRORS = {
    4: (Driver.NO_PERMISSION, "NVML may not open the driver"),
    9: (Driver.DRIVER_NOT_LOADED, "NVML finds no kernel module running"),
    12: (Driver.LIBRARY_NOT_FOUND, f"{pci.NVML_NAME} cannot be loaded"),
    18: (Driver.VERSION_MISMATCH, "NVML reports a driver/library version mismatch"),
}


@dataclass
class NvmlAnswer:
    driver: Driver
    library_file: str | None = None
    gpus: list[Gpu] = field(default_factory=list)
    readings: list[GpuReading] = field(default_factory=list)
    # By UUID, for the cards without persistence mode: their lifetime ECC errors, by field.
    lifetime_ecc_errors: dict[str, dict[str, int | None]] = field(default_factory=dict)
    # How long NVML took to start the cards and read them.
    seconds: float = 0
    # By UUID, the ids of the processes that compute on each card, or None if it does not say.
    processes: dict[str, list[int] | None] = field(default_factory=dict)


def ask_nvml(
    seconds: float = DEADLINE_SECONDS,
    only: Sequence[str] = (),
    cards_on_bus: int = 0,
    within: float = math.inf,
) -> NvmlAnswer:
    """Ask NVML about every card, or only about those at the PCI addresses in `only`.

    It counts as hung when one step takes longer than `seconds`, however long they take together.
    If they take longer than `within` together, nothing is known: it may only be slow.
    """
    extra = (cards_on_bus - 1) * _EXTRA_PER_CARD if cards_on_bus else _EXTRA_FOR_UNSEEN_CARDS
    try:
        with closing(Child("gpufleet_agent.hardware.nvml_child", os.environ)) as child:
            raw = _run_steps(child, only, seconds, seconds * (1 + extra), within)
    except ChildHungError:
        # The same words each time, so that a driver that stays hung is not a change.
        hung = files.unreadable("NVML does not answer")
        return NvmlAnswer(Driver(nvml=Driver.HUNG, probe=hung, deadline_per_card=True))
    except (ChildError, OSError) as error:
        return NvmlAnswer(Driver(nvml=Driver.FAILED, probe=files.unreadable(f"NVML: {error}")))
    gpus = [_with_host_memory(gpu) for gpu in raw["gpus"]]
    reachable = [gpu for gpu in gpus if gpu.get("uuid")]
    return NvmlAnswer(
        _driver(raw),
        raw["library"],
        [_gpu(gpu) for gpu in gpus],
        [reading_of(gpu) for gpu in reachable],
        {gpu["uuid"]: gpu["lifetime_ecc_errors"] for gpu in reachable if gpu["persistent"] == 0},
        raw["seconds"],
        {g["uuid"]: None if g["computing"] is None else list(g["computing"]) for g in reachable},
    )


def _run_steps(
    child: Child, only: Sequence[str], card_seconds: float, all_cards_seconds: float, within: float
) -> dict[str, Any]:
    def ask(seconds: float, *step: str | int, subject: str = "nvml") -> Any:
        left = max(deadline - time.monotonic(), 0)
        try:
            return marshal.loads(child.ask(marshal.dumps(step), subject, min(seconds, left)))
        except ChildHungError:
            if left < seconds:
                raise ChildError(f"no answer within {within:g} s") from None
            raise

    deadline = math.inf
    try:
        raw: dict[str, Any] = ask(_LOAD_SECONDS, "load", subject="loading nvml")
    except ChildHungError as error:
        # The driver has not been asked yet, so this is a busy machine or a slow disk.
        raise ChildError("it took too long to load") from error
    started = time.monotonic()
    deadline = started + within
    if "error" not in raw:
        raw |= ask(all_cards_seconds, "init", not only)
    if "error" in raw:
        return {**raw, "gpus": [], "seconds": 0}
    raw["gpus"] = [ask(card_seconds, "gpu", which) for which in only or range(raw["count"])]
    raw["seconds"] = time.monotonic() - started
    ask(all_cards_seconds, "shutdown")
    return raw


def _with_host_memory(raw: dict[str, Any]) -> dict[str, Any]:
    """Fill in the memory of a GPU that shares the host's, for which NVML gives no figure."""
    if not raw.get("no_memory_figure") or raw["capability"] not in _INTEGRATED:
        return raw
    total, used = host_memory()
    return {**raw, "unified": True, "memory": total, "memory_used": used}


def host_memory() -> tuple[int, int]:
    """Return the host's memory in bytes, and how much of it a new program could not have."""
    memory = psutil.virtual_memory()
    return memory.total, memory.total - memory.available


def _driver(raw: dict[str, Any]) -> Driver:
    library = raw["library"] or ""
    driver = Driver(
        nvml=Driver.ANSWERED,
        probe=files.read(),
        library_version=raw.get("driver") or version_in_name(library),
        library_folder=os.path.dirname(library) or None,
    )
    if cuda := raw.get("cuda"):
        driver.max_cuda_version = f"{cuda // 1000}.{cuda % 1000 // 10}"
    if "error" in raw:
        unlisted = (Driver.FAILED, f"NVML failed with error {raw['error']}")
        driver.nvml, detail = _ERRORS.get(raw["error"], unlisted)
        if driver.nvml == Driver.FAILED:
            driver.nvml_error = raw["error"]
        if driver.nvml in (Driver.FAILED, Driver.NO_PERMISSION):
            driver.probe.CopyFrom(files.unreadable(detail))
        elif driver.nvml == Driver.LIBRARY_NOT_FOUND:
            driver.probe.CopyFrom(files.absent(detail))
        else:
            driver.probe.detail = detail
    return driver


def version_in_name(driver_library: str) -> str | None:
    match = re.search(r"\.so\.(\d{3,4}\.[\d.]+)$", driver_library)
    return match[1] if match else None


def _gpu(raw: dict[str, Any]) -> Gpu:
    if "error" in raw:
        lost = raw["error"] in _LOST_ERRORS
        why = "it has fallen off the bus" if lost else f"NVML failed with error {raw['error']}"
        return Gpu(probe=files.unreadable(why), lost=lost, nvml_error=raw["error"])
    capability, action = raw["capability"], raw["recovery_action"]
    # NVML pads the PCI domain to eight digits, and the kernel to four.
    address = re.sub(r"^0{4}(?=[0-9a-f]{4}:)", "", (raw["bus_id"] or "").lower())
    return Gpu(
        probe=files.read(),
        listed_by_nvml=True,
        name=raw["name"],
        uuid=raw["uuid"],
        compute_capability=f"{capability[0]}.{capability[1]}" if capability else None,
        memory_bytes=raw["memory"],
        pci_address=address or None,
        pci_device_id=raw["device_id"] or None,
        driver_model=_DRIVER_MODELS.get(raw["driver_model"]),
        nvml_error=raw["fault"],
        recovery_action=None if action is None else recovery_action_named(action),
        row_remap_failed=raw["row_remap_failed"],
        compute_mode=_COMPUTE_MODES.get(raw["compute_mode"]),
        mig_enabled=raw["mig"],
        mig_instances=raw["mig_instances"],
        unified_memory=raw.get("unified", False),
        board=_board(raw),
    )


def _board(raw: dict[str, Any]) -> Board:
    if serial := meaningful(raw["serial"]):
        probe = files.read()
    elif raw["has_no_serial"] or raw["serial"] is not None:
        probe = files.absent()
    else:
        probe = files.unreadable("NVML could not read it")
    return Board(
        serial_probe=probe,
        serial=serial,
        part_number=meaningful(raw["part_number"]),
        vbios=meaningful(raw["vbios"]),
        pcie_max_generation=raw["pcie_max_generation"],
        pcie_max_width=raw["pcie_max_width"],
        remapped_rows=raw["remapped_rows"],
        retired_pages=raw["retired_pages"],
    )


def recovery_action_named(number: int) -> str:
    return _RECOVERY_ACTIONS.get(number, f"action-{number}")
