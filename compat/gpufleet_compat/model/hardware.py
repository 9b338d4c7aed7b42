"""The register's facts in words, as commands, the page and exports give them."""

from collections import Counter
from collections.abc import Iterable

from gpufleet_proto.facts_pb2 import Board, Host, Machine, Probe
from gpufleet_proto.fleet_pb2 import RegisteredGpu, RegisteredHost

_SERIAL_STATES = {Probe.READ: "read", Probe.ABSENT: "none", Probe.UNREADABLE: "unreadable"}


def serial_state(part: Board | Machine) -> str:
    return _SERIAL_STATES.get(part.serial_probe.state, "not collected")


def serial_text(part: Board | Machine) -> str:
    """Return the serial, or why there is none."""
    return part.serial or f"({serial_state(part)})"


def card_serial_text(gpu: RegisteredGpu) -> str:
    """Return the serial, or else why there is none and enough of the UUID to search for."""
    return gpu.serial or f"{serial_text(gpu.facts.board)} {gpu.uuid[:12]}".strip()


def secure_boot(machine: Machine) -> str:
    return ("on" if machine.secure_boot else "off") if machine.HasField("secure_boot") else ""


def make_and_model(machine: Machine) -> str:
    """Return "HP Z4 G5", not "HP HP Z4 G5"."""
    is_repeated = machine.model.lower().split()[:1] == machine.maker.lower().split()[:1]
    return machine.model if is_repeated else f"{machine.maker} {machine.model}".strip()


def gibibytes(size: int) -> str:
    return f"{size / (1 << 30):.1f}".removesuffix(".0") + " GiB"


def installed_bytes(host: Host) -> int:
    """Return the size of the memory modules, or 0 if they are not known."""
    return sum(module.size_bytes for module in host.machine.memory_modules)


def memory_text(host: Host) -> str:
    size = installed_bytes(host) or host.memory_bytes
    return gibibytes(size) if size else ""


def modules_text(host: Host) -> str:
    sizes = Counter(module.size_bytes for module in host.machine.memory_modules)
    return ", ".join(f"{count} x {gibibytes(size)}" for size, count in sizes.items())


def disks_text(host: Host) -> str:
    return ", ".join(
        f"{disk.mount_point} {disk.total_bytes / 1e9:.0f} GB"
        if disk.total_bytes
        else disk.mount_point
        for disk in host.disks
    )


def link_text(generation: int, width: int) -> str:
    return (f"Gen {generation} " * bool(generation) + f"x{width}" * bool(width)).strip()


def host_facts(host: Host) -> dict[str, str]:
    """Return what is known of a computer, by term."""
    machine = host.machine
    facts = {
        "Maker": machine.maker,
        "Model": machine.model,
        "Serial": serial_text(machine),
        "Asset tag": machine.asset_tag,
        "BIOS": ", ".join(filter(None, [machine.bios_version, machine.bios_date])),
        "Secure Boot": secure_boot(machine),
        "CPU": host.cpu_model,
        "Memory": ": ".join(filter(None, [memory_text(host), modules_text(host)])),
        "Disks": disks_text(host),
    }
    return {term: text for term, text in facts.items() if text}


def card_facts(gpu: RegisteredGpu) -> dict[str, str]:
    """Return what is known of a card, by term."""
    card, board = gpu.facts, gpu.facts.board
    facts = {
        "UUID": gpu.uuid,
        "Memory": gibibytes(card.memory_bytes) if card.memory_bytes else "",
        "Part number": board.part_number,
        "VBIOS": board.vbios,
        "PCIe link": link_text(gpu.pcie_generation, gpu.pcie_width),
        "PCIe at most": link_text(board.pcie_max_generation, board.pcie_max_width),
        "MIG instances": str(card.mig_instances) * card.HasField("mig_instances"),
        "Remapped rows": str(board.remapped_rows) * board.HasField("remapped_rows"),
        "Retired pages": str(board.retired_pages) * board.HasField("retired_pages"),
    }
    return {term: text for term, text in facts.items() if text}


def own_headings(hosts: Iterable[RegisteredHost], *, of_cards: bool = True) -> list[str]:
    """Return the headings of the admin's own columns, in alphabetical order."""
    headings = set[str]()
    for host in hosts:
        headings.update(host.columns, *(gpu.columns for gpu in host.gpus if of_cards))
    return sorted(headings, key=lambda heading: (heading.casefold(), heading))
