"""Path primitives for Linux. `files` is built on these."""

import os
import stat

from gpufleet_agent.system.mounts import hung, refuse_if_hung, resolve_until_hung
from gpufleet_proto import variables


def reach(path: str) -> str:
    """Return the path to pass to the system. Raises OSError if it must not be followed."""
    refuse_if_hung(path)
    return path


def real_path(path: str) -> str:
    if hung and (resolved := resolve_until_hung(path))[1]:
        return resolved[0]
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
    """Do nothing: on Linux a path cannot name a server, and only root mounts one."""


def tidy(path: str) -> str:
    """Return the path as the system's own programs would print it."""
    return path


def comparable(path: str) -> str:
    """Return a key, with `/` separators, that is equal for paths the system treats as equal."""
    return path


def folders_in(search_path: str) -> list[str]:
    """Return the absolute folders in the value of a variable such as PATH."""
    return variables.folders_in(search_path, "linux")


def fingerprint(path: str) -> str:
    """Return a hash of the `stat`: faster than formatting it, and equal in every process."""
    status = os.stat(reach(path))
    # conda and uv share files by hard links, and each new link changes the ctime of them all.
    if status.st_nlink > 1 and stat.S_ISREG(status.st_mode):
        access = status.st_mode, status.st_uid, status.st_gid
        return hex(hash((status.st_ino, status.st_mtime_ns, status.st_size, access)))
    return hex(hash((status.st_ino, status.st_ctime_ns, status.st_size)))


def open_if_regular(path: str) -> int | None:
    """Open a regular file, or return None. A FIFO would hang, and a device could react."""
    if stat.S_ISREG(os.stat(reach(path)).st_mode):
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        if stat.S_ISREG(os.fstat(descriptor).st_mode):
            return descriptor
        os.close(descriptor)
    return None


def folders_and_links(entries: list[os.DirEntry[str]]) -> list[tuple[str, bool]]:
    """Return (name, is_link) for each folder and link, without following links."""
    return [
        (entry.name, is_link)
        for entry in entries
        if (is_link := entry.is_symlink()) or entry.is_dir()
    ]
