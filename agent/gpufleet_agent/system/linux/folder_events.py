"""Has the kernel say when a folder changes, through inotify."""

import contextlib
import ctypes
import os
import weakref

from gpufleet_agent import files

# Other programs of the same account need watches and instances too.
_SHARE_OF_WATCHES = 0.25
_MAX_INSTANCES = 16
# On any other, such as NFS, a change can be made without this kernel's knowledge.
_LOCAL = (b"ext2", b"ext3", b"ext4", b"xfs", b"zfs", b"f2fs", b"tmpfs")
# IN_ATTRIB; IN_MOVED_FROM to IN_MOVE_SELF; IN_ONLYDIR; IN_DONT_FOLLOW.
_MASK = 0x4 | 0xFC0 | 0x1000000 | 0x2000000

_libc = ctypes.CDLL(None)
_instances: weakref.WeakSet["FolderEvents"] = weakref.WeakSet()


class FolderEvents:
    """Where the system refuses, it watches nothing."""

    def __init__(self) -> None:
        self._descriptor, self._room = -1, 0
        self.count = 0
        self._mounts = _mount_table()
        self._local_devices = _local_devices(self._mounts)
        if len(others := list(_instances)) < _MAX_INSTANCES:
            self._descriptor = _libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if self._descriptor >= 0:
            weakref.finalize(self, os.close, self._descriptor)
            _instances.add(self)
            limit = files.text_or_nothing("/proc/sys/fs/inotify/max_user_watches") or 0
            self._room = int(int(limit) * _SHARE_OF_WATCHES) - sum(one.count for one in others)

    def watch(self, path: str) -> bool:
        """Whether it is a folder, and no link, of whose changes the kernel will tell."""
        try:
            if self.count >= self._room or files.status(path).st_dev not in self._local_devices:
                return False
        except OSError:
            return False
        is_watched: bool = _libc.inotify_add_watch(self._descriptor, path.encode(), _MASK) >= 0
        self.count += is_watched
        return is_watched

    def are_quiet(self) -> bool:
        """A mount can hide a folder with no event."""
        with contextlib.suppress(BlockingIOError):
            if self.count and os.read(self._descriptor, 4096):
                return False
        return _mount_table() == self._mounts


def _mount_table() -> bytes:
    try:
        with open("/proc/self/mountinfo", "rb") as table:
            return table.read()
    except OSError:
        return b""


def _local_devices(mount_table: bytes) -> set[int]:
    return {
        os.makedev(*map(int, line.split()[2].split(b":")))
        for line in mount_table.splitlines()
        if line.partition(b" - ")[2].partition(b" ")[0] in _LOCAL
    }
