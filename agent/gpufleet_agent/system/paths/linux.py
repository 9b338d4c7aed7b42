"""What a path means to Linux. `files` is built on this."""

import os
import stat

from gpufleet_agent.system.mounts import followed, hung, refuse_if_hung
from gpufleet_proto import variables


def reach(path: str) -> str:
    """The path to hand to the system. Raises OSError for one that must not be followed."""
    refuse_if_hung(path)
    return path


def real_path(path: str) -> str:
    if hung and (found := followed(path))[1]:
        return found[0]
    try:
        # The kernel resolves it in one call. O_PATH opens no device and no FIFO.
        descriptor = os.open(path, os.O_PATH)
        try:
            real = os.readlink(f"/proc/self/fd/{descriptor}")
        finally:
            os.close(descriptor)
    except OSError:
        return os.path.realpath(path)
    is_plain = real.startswith("/") and not real.endswith(" (deleted)")
    return real if is_plain else os.path.realpath(path)


def allow_network() -> None:
    """A path cannot name a server here: only root mounts one."""


def tidy(path: str) -> str:
    """As the system's own programs would print it."""
    return path


def comparable(path: str) -> str:
    """With `/` between its parts, and equal wherever the system sees no difference."""
    return path


def folders_in(search_path: str) -> list[str]:
    """Return the absolute folders in the value of a variable such as PATH."""
    return variables.folders_in(search_path, "linux")


def fingerprint(path: str) -> str:
    """Formatting each number would take longer than the `stat`. Their hash is the same in every
    process."""
    status = os.stat(reach(path))
    # conda and uv share files by hard links, and each new link changes the ctime of them all.
    if status.st_nlink > 1 and stat.S_ISREG(status.st_mode):
        access = status.st_mode, status.st_uid, status.st_gid
        return hex(hash((status.st_ino, status.st_mtime_ns, status.st_size, access)))
    return hex(hash((status.st_ino, status.st_ctime_ns, status.st_size)))


def open_if_regular(path: str) -> int | None:
    """Opening a FIFO would hang, and opening a device can act on it."""
    if stat.S_ISREG(os.stat(reach(path)).st_mode):
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        if stat.S_ISREG(os.fstat(descriptor).st_mode):
            return descriptor
        os.close(descriptor)
    return None


def folders_and_links(entries: list[os.DirEntry[str]]) -> list[tuple[str, bool]]:
    """The name of each, and whether it is a link. None is followed."""
    return [
        (entry.name, is_link)
        for entry in entries
        if (is_link := entry.is_symlink()) or entry.is_dir()
    ]
