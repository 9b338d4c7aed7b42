"""The register's facts in words, as commands, the page and exports give them."""

from collections import Counter

from gpufleet_proto.facts_pb2 import Board, Host, Machine, Probe

_SERIAL_STATES = {Probe.READ: "read", Probe.ABSENT: "none", Probe.UNREADABLE: "unreadable"}


def serial_state(part: Board | Machine) -> str:
    return _SERIAL_STATES.get(part.serial_probe.state, "not collected")


def serial_text(part: Board | Machine) -> str:
    """Return the serial, or why there is none."""
    return part.serial or f"({serial_state(part)})"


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
