"""Finds running containers of any engine: processes whose root is not the host's."""

import hashlib
import os
import re
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import psutil

from gpufleet_agent.system import files

MAX_CONTAINERS = 256
_MAX_TABLE_BYTES = 4 << 20
_NS_GET_OWNER_UID = 0xB704
_NO_LOGIN = 0xFFFFFFFF
_ID = re.compile(r"(?<![0-9a-f])[0-9a-f]{64}(?![0-9a-f])")
_LIBCUDA = re.compile(r"/libcuda\.so\.(\d+\.\d+(?:\.\d+)?)")
_MAY_HOLD_LIBCUDA = re.compile(r"/libcuda\.so|/usr/local/nvidia|/usr/lib/wsl")
_ALLOWS_GPUS = re.compile(r"^(?:a \S+|c (?:195|\*):\S+) rw", re.MULTILINE)
# The device and the folder that are mounted on `/`.
_TOP = re.compile(r"^\d+ \d+ (\S+ \S+) / ", re.MULTILINE)
_SANDBOX_KINDS = ("tmpfs", "proc", "devtmpfs")
_ENGINE_FILES = ("/etc/hostname", "/run/.containerenv")


class Mount(NamedTuple):
    device: str
    # The folder of its file system that is mounted.
    source: str
    point: str
    kind: str
    options: str


@dataclass
class ProcessRoot:
    """What the kernel says of a root. Nothing inside it is touched, as that could hang."""

    # Equal for all processes that share it, while any of them runs.
    key: tuple[str, str]
    mounts: list[Mount]
    pids: list[int] = field(default_factory=list)

    @property
    def top(self) -> Mount | None:
        """What is mounted on `/`. After a plain chroot, nothing is."""
        return next((mount for mount in reversed(self.mounts) if mount.point == "/"), None)

    @property
    def prefix(self) -> str:
        """What the kernel puts before its processes' paths when it shows them to us."""
        return self.key[1].rstrip("/")

    @property
    def is_whole_container(self) -> bool:
        """False for the sandboxes of browsers, services, snaps, flatpaks and the kernel."""
        is_snap = any(mount.point.startswith("/var/lib/snapd/") for mount in self.mounts)
        return bool(self.top and self.top.kind not in _SANDBOX_KINDS and not is_snap)

    def inside(self, path: str) -> str:
        """Return one of its processes' paths as that process sees it."""
        return path.removeprefix(self.prefix) if files.is_under(path, self.prefix) else path

    def host_folder(self) -> str:
        """Return the host's folder that holds its files, or its changes; or "" if there is none."""
        if not (top := self.top):
            return self.prefix
        for mount in _mounts_in(_table_of("self")):
            if mount.device == top.device and files.is_under(top.source, mount.source):
                below = os.path.relpath(top.source, mount.source)
                if top.kind != "overlay" or below != ".":
                    return os.path.normpath(os.path.join(mount.point, below))
        upper = re.search(r"\bupperdir=(/[^,]*)", top.options)
        return upper[1] if upper else self.prefix

    def layers_hash(self) -> str:
        """Return a short name that other containers of the same image share, where it can."""
        options = self.top.options if self.top else ""
        lower = re.findall(r"\blowerdir\+?=([^,]*)", options)
        # Docker puts a layer of the container's own on top of the image's.
        layers = [layer for text in lower for layer in text.split(":")]
        shared = layers[1:] if any("docker" in m.source for m in self.mounts) else layers
        return hashlib.sha256(repr(shared or layers or self.key).encode()).hexdigest()[:12]

    def ids(self) -> list[str]:
        """Return what may be its engine's id for it or for its layer, the likeliest first."""
        texts = [self.prefix, *([self.top.source, self.top.options] if self.top else [])]
        texts.append(files.read_text_or_empty(f"/proc/{self.pids[0]}/cgroup"))
        texts += [mount.source for mount in self.mounts if mount.point in _ENGINE_FILES]
        return _ID.findall(" ".join(texts))

    def driver_version(self) -> str | None:
        """Return the version of the libcuda mounted into it: "" for none, None if unknown."""
        mounted = " ".join(f"{mount.point} {mount.source}" for mount in self.mounts)
        if named := _LIBCUDA.search(mounted):
            return named[1]
        return None if _MAY_HOLD_LIBCUDA.search(mounted) else ""

    def is_denied_gpus(self) -> bool:
        """Return True if cgroup v1 keeps it from NVIDIA's devices. Version 2 does not show that."""
        groups = files.read_text_or_empty(f"/proc/{self.pids[0]}/cgroup")
        if not (group := re.search(r"^\d+:devices:(/.*)", groups, re.MULTILINE)):
            return False
        allowed = files.read_text_or_empty(f"/sys/fs/cgroup/devices{group[1]}/devices.list")
        is_wsl = any(mount.point == "/dev/dxg" or "/wsl/" in mount.point for mount in self.mounts)
        return bool(allowed) and not is_wsl and not _ALLOWS_GPUS.search(allowed)


def other_roots() -> list[ProcessRoot]:
    by_root: dict[tuple[str, str], list[int]] = {}
    for pid in psutil.pids() if sys.platform == "linux" else ():
        with suppress(OSError):
            by_root.setdefault(_key_of(pid), []).append(pid)
    roots = []
    for pids in by_root.values():
        with suppress(OSError):
            if root := other_root(pids[0]):
                root.pids = pids
                roots.append(root)
    return roots[:MAX_CONTAINERS]


def other_root(pid: int) -> ProcessRoot | None:
    """Return a process's root, or None if that is ours or the first process's. Raises OSError."""
    key = _key_of(pid)
    if key == _key_of("self"):
        return None
    # A service with mounts of its own, as the agent is, still has the host's root.
    if tops := _TOP.findall(table := _table_of(pid)):
        for host in ("self", 1):
            with suppress(OSError):
                if tops[-1:] == _TOP.findall(_table_of(host))[-1:]:
                    return None
    elif key[1] == "/":
        # Kernel threads keep the root from before the boot, which also shows as `/`.
        return None
    return ProcessRoot(key, _mounts_in(table), [pid])


def real_ids(pid: int) -> tuple[int, int]:
    """Return a process's uid and gid. Raises OSError."""
    with open(f"/proc/{pid}/status", "rb") as status:
        uid, gid = re.findall(rb"^[UG]id:\s+(\d+)", status.read(), re.MULTILINE)[:2]
    return int(uid), int(gid)


def started_by(pid: int) -> int:
    """Return the uid of the user whom a container's process runs for. Raises OSError."""
    login = int(files.read_text_or_empty(f"/proc/{pid}/loginuid") or _NO_LOGIN)
    return namespace_owner(pid) or real_ids(pid)[0] or login % _NO_LOGIN


def namespace_owner(pid: int) -> int:
    """Return who made a process's user namespace. It is root unless the container is rootless."""
    if sys.platform != "linux":
        return 0
    if os.readlink(f"/proc/{pid}/ns/user") == os.readlink("/proc/self/ns/user"):
        return 0
    import fcntl

    with open(f"/proc/{pid}/ns/user", "rb") as namespace:
        return int.from_bytes(fcntl.ioctl(namespace, _NS_GET_OWNER_UID, bytes(4)), sys.byteorder)


def _key_of(pid: int | str) -> tuple[str, str]:
    return os.readlink(f"/proc/{pid}/ns/mnt"), os.readlink(f"/proc/{pid}/root")


def _table_of(pid: int | str) -> str:
    with open(f"/proc/{pid}/mountinfo", errors="replace") as table:
        return table.read(_MAX_TABLE_BYTES)


def _mounts_in(table: str) -> list[Mount]:
    rows = ([_unescaped(word) for word in line.split(" ")] for line in table.split("\n"))
    return [Mount(row[2], row[3], row[4], row[-3], row[-1]) for row in rows if len(row) >= 10]


def _unescaped(word: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), word)
