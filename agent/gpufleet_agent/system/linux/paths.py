"""What a path means to Linux. `files` is built on this."""

import os
import stat

real_path = os.path.realpath


def reach(path: str) -> str:
    """The path to hand to the system. Raises OSError for one that must not be followed."""
    return path


def allow_network() -> None:
    """A path cannot name a server here: only root mounts one."""


def tidy(path: str) -> str:
    """As the system's own programs would print it."""
    return path


def comparable(path: str) -> str:
    """With `/` between its parts, and equal wherever the system sees no difference."""
    return path


def sign(path: str) -> str:
    status = os.stat(path)
    return f"{status.st_ino:x}.{status.st_ctime_ns:x}.{status.st_size:x}"


def open_if_regular(path: str) -> int | None:
    """Opening a FIFO would hang, and opening a device can act on it."""
    if stat.S_ISREG(os.stat(path).st_mode):
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        if stat.S_ISREG(os.fstat(descriptor).st_mode):
            return descriptor
        os.close(descriptor)
    return None


def is_link(entry: os.DirEntry[str]) -> bool:
    return entry.is_symlink()
