"""Path primitives for Windows. `files` is built on these."""

import sys

assert sys.platform == "win32"

import errno
import msvcrt
import os
import re
import stat
import time
import winreg
from functools import lru_cache
from typing import Any

import win32file

from gpufleet_agent.system.paths import links
from gpufleet_common.windows_acl import as_os_error
from gpufleet_proto import variables

_ROOT_KEYS = {"HKLM": winreg.HKEY_LOCAL_MACHINE, "HKU": winreg.HKEY_USERS}
_INVALID_IN_NAME = re.compile(r'[<>"|?*:\x00-\x1f]')
_LINK_TAGS = (stat.IO_REPARSE_TAG_SYMLINK, stat.IO_REPARSE_TAG_MOUNT_POINT)
# OneDrive and its like would download such a file as soon as it is read.
_IN_THE_CLOUD = stat.FILE_ATTRIBUTE_OFFLINE | 0x400000
_SHARED_WITH_ALL = (
    win32file.FILE_SHARE_READ | win32file.FILE_SHARE_WRITE | win32file.FILE_SHARE_DELETE
)
_network_is_allowed = False


def reach(path: str) -> str:
    path = os.path.abspath(links.plain(path))
    if _INVALID_IN_NAME.search(os.path.splitdrive(path)[1]):
        raise FileNotFoundError(errno.ENOENT, "no file can have this name", path)
    if not _network_is_allowed:
        second = int(time.monotonic())
        path = links.resolved(path, lambda part: _target_of(part, second), _is_remote)
    return links.extended(path)


def allow_network() -> None:
    """Allow network paths. Only for a process that reads on behalf of its own user."""
    global _network_is_allowed
    _network_is_allowed = True


def real_path(path: str) -> str:
    try:
        return tidy(os.path.realpath(reach(path)))
    except (OSError, ValueError):
        return tidy(path)


def tidy(path: str) -> str:
    return os.path.normpath(links.plain(path))


def comparable(path: str) -> str:
    return path.replace("\\", "/").lower()


def folders_in(search_path: str) -> list[str]:
    return variables.folders_in(search_path, "windows")


def fingerprint(path: str) -> str:
    """Return the fingerprint of a file, a folder or a registry key."""
    if path.partition("\\")[0] in _ROOT_KEYS:
        with open_key(path) as key:
            return "{:x}.{:x}.{:x}".format(*winreg.QueryInfoKey(key))
    status = os.stat(reach(path))
    return f"{status.st_ino:x}.{status.st_mtime_ns:x}.{status.st_size:x}"


def open_key(path: str) -> winreg.HKEYType:
    root, _, below = path.partition("\\")
    return winreg.OpenKey(_ROOT_KEYS[root], below, 0, winreg.KEY_READ | winreg.KEY_WOW64_64KEY)


def open_if_regular(path: str) -> int | None:
    """Open a regular file, or return None. Unlike `open`, this lets pip replace it meanwhile."""
    reached = reach(path)
    status = os.stat(reached)
    if not stat.S_ISREG(status.st_mode):
        return None
    if status.st_file_attributes & _IN_THE_CLOUD:
        raise OSError(errno.EREMOTE, "it is kept in the cloud", path)
    with as_os_error(path):
        handle: Any = win32file.CreateFile(
            reached,
            win32file.GENERIC_READ,
            _SHARED_WITH_ALL,
            None,
            win32file.OPEN_EXISTING,
            0,
            None,
        )
    return msvcrt.open_osfhandle(int(handle.Detach()), os.O_RDONLY | os.O_NOINHERIT)


def folders_and_links(entries: list[os.DirEntry[str]]) -> list[tuple[str, bool]]:
    return [
        (entry.name, is_link)
        for entry in entries
        if (is_link := entry.stat(follow_symlinks=False).st_reparse_tag in _LINK_TAGS)
        or entry.is_dir()
    ]


@lru_cache(maxsize=4096)
def _target_of(path: str, _second: int) -> str | None:
    """Return a link's target. Cached for a second, since most paths share their folders."""
    try:
        return os.readlink(links.extended(path))
    except PermissionError:
        # A link that cannot be read could still be followed.
        if _is_tagged_as_link(path):
            raise
    except (OSError, ValueError):
        pass
    return None


def _is_tagged_as_link(path: str) -> bool:
    try:
        return os.lstat(links.extended(path)).st_reparse_tag in _LINK_TAGS
    except OSError:
        return False


def _is_remote(drive: str) -> bool:
    return bool(win32file.GetDriveType(f"{drive}\\") == win32file.DRIVE_REMOTE)
