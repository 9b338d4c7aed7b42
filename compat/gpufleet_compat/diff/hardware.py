"""How one machine's parts have changed. What only one of two Snapshots read is no change."""

from collections.abc import Iterator
from typing import NamedTuple

from gpufleet_compat.host_gpu import id_of, name_of
from gpufleet_compat.model.hardware import gibibytes, installed_bytes, make_and_model, secure_boot
from gpufleet_proto.facts_pb2 import Gpu, Host, Machine, MemoryModule, Snapshot
from gpufleet_proto.verdicts_pb2 import Change

# What a new kernel or firmware may newly reserve, such as for crash dumps: a share, within bounds.
_RESERVED_SHARE, _LEAST_RESERVED, _MOST_RESERVED = 0.05, 3 << 29, 6 << 30


class Memory(NamedTuple):
    """A host's memory in bytes. Each figure is 0 if it is not known."""

    usable: int
    installed: int
    smallest_module: int

    @classmethod
    def of(cls, host: Host) -> "Memory":
        sizes = (module.size_bytes for module in host.machine.memory_modules)
        # WSL has whatever share Windows gives it.
        usable = 0 if host.os == "wsl" else host.memory_bytes
        return cls(usable, installed_bytes(host), min(sizes, default=0))

    def exceeds(self, other: "Memory") -> bool:
        """Return True if this is more memory, and not merely less of it reserved."""
        reserved = min(max(self.usable * _RESERVED_SHARE, _LEAST_RESERVED), _MOST_RESERVED)
        if self.installed and other.installed:
            if self.installed != other.installed:
                return self.installed > other.installed
            # Firmware may still list a module that it has disabled.
            reserved = max(0.9 * self.smallest_module, _LEAST_RESERVED)
        return bool(other.usable) and self.usable - other.usable > reserved

    def texts(self, other: "Memory") -> tuple[str, str]:
        """Return the two sizes, by the measure in which they differ."""
        if self.installed and other.installed and self.installed != other.installed:
            return gibibytes(self.installed), gibibytes(other.installed)
        return f"{gibibytes(self.usable)} usable", f"{gibibytes(other.usable)} usable"


def hardware_changes(before: Snapshot, after: Snapshot) -> Iterator[Change]:
    """Yield the changes that the cards' names and slots do not show."""
    earlier = {id_of(gpu): gpu for gpu in before.gpus}
    for gpu in after.gpus:
        old = earlier.get(id_of(gpu), Gpu())
        if old.uuid and gpu.uuid and old.uuid != gpu.uuid and name_of(old) == name_of(gpu):
            yield Change(what="gpu", before=_card_text(old), after=_card_text(gpu))
        elif old.uuid == gpu.uuid:
            yield from _if_both_read(f"vbios of {id_of(gpu)}", old.board.vbios, gpu.board.vbios)
    yield from memory_changes(before.host, after.host)
    old_facts, new_facts = _machine_facts(before.host.machine), _machine_facts(after.host.machine)
    for what, text in old_facts.items():
        yield from _if_both_read(what, text, new_facts[what])


def memory_changes(before: Host, after: Host) -> Iterator[Change]:
    old, new = Memory.of(before), Memory.of(after)
    if old.exceeds(new) or new.exceeds(old):
        was, now = old.texts(new)
        yield Change(what="memory", before=was, after=now)
    # New firmware may name the same slots otherwise.
    if old.installed and new.installed and _modules(before) != _modules(after):
        then, since = ({m.slot: m for m in host.machine.memory_modules} for host in (before, after))
        for slot in then | since:
            if _is_another_module(then.get(slot), since.get(slot)):
                texts = [_module_text(modules.get(slot)) for modules in (then, since)]
                yield Change(what=f"memory in {slot}", before=texts[0], after=texts[1])


def _modules(host: Host) -> list[tuple[int, str]]:
    return sorted((module.size_bytes, module.serial) for module in host.machine.memory_modules)


def _is_another_module(old: MemoryModule | None, new: MemoryModule | None) -> bool:
    if old is None or new is None:
        return True
    serials = {old.serial, new.serial} - {""}
    return old.size_bytes != new.size_bytes or len(serials) > 1


def _module_text(module: MemoryModule | None) -> str | None:
    if module is None:
        return None
    serial = module.serial and f"(serial {module.serial})"
    return " ".join(filter(None, [gibibytes(module.size_bytes), module.part_number, serial]))


def _card_text(gpu: Gpu) -> str:
    return f"{name_of(gpu)} ({f'serial {gpu.board.serial}' if gpu.board.serial else gpu.uuid})"


def _machine_facts(machine: Machine) -> dict[str, str]:
    return {
        "computer": make_and_model(machine),
        "computer's serial": machine.serial,
        "bios": machine.bios_version,
        "secure boot": secure_boot(machine),
    }


def _if_both_read(what: str, old: str, new: str) -> Iterator[Change]:
    if old and new and old != new:
        yield Change(what=what, before=old, after=new)
