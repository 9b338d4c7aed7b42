"""The machine itself: maker, system, CPU, memory and disks."""

import contextlib
import socket
import sys

import psutil

from gpufleet_agent.hardware.host.smbios import is_placeholder
from gpufleet_agent.system import files
from gpufleet_proto.facts_pb2 import Disk, Host

if sys.platform == "win32":
    from gpufleet_agent.hardware.host import windows as native
else:
    from gpufleet_agent.hardware.host import linux as native

# Images such as snaps come and go, and say nothing of the machine.
_NOT_DISKS = ("squashfs", "iso9660", "udf", "erofs")


def read_host(root: str) -> Host:
    host = Host(
        probe=files.read(),
        name=files.printable_path(socket.gethostname()),
        cpu_count=psutil.cpu_count(),
        memory_bytes=psutil.virtual_memory().total,
        disks=_disks(),
        machine=native.machine(root),
    )
    host.MergeFrom(native.system_and_cpu(root))
    return host


def _disks() -> list[Disk]:
    """Return the local disks. Asking a network mount for its size can hang."""
    disks: dict[str, Disk] = {}
    for partition in native.local_partitions():
        if partition.fstype in _NOT_DISKS or partition.device in disks:
            continue
        disk = Disk(
            mount_point=files.printable_path(partition.mountpoint), file_system=partition.fstype
        )
        # A pooled file system's size moves with its neighbours' use, which would be a change.
        if partition.fstype != "zfs":
            with contextlib.suppress(OSError):
                disk.total_bytes = psutil.disk_usage(partition.mountpoint).total
        disks[partition.device] = disk
    return list(disks.values())


def boot_id(root: str) -> str:
    return native.boot_id(root) or str(round(psutil.boot_time()))


def hardware_id(root: str) -> str | None:
    """Return a hash that a cloned disk image does not share, unlike /etc/machine-id.

    A new id makes the server take this host for a clone, so the text that is hashed must never
    change, not even in its letter case.
    """
    import hashlib  # It loads OpenSSL, 4 MiB that `check` does not need.

    board = native.board_uuid(root)
    if board and is_placeholder(board):
        return None
    identifiers = board or " ".join(native.built_in_network_addresses(root))
    return hashlib.sha256(identifiers.encode()).hexdigest()[:32] if identifiers else None
