"""Follows junctions and links one name at a time, so that Windows itself never has to.

Windows would follow a link to a server, and sign in there as the machine.
"""

import errno
import ntpath
import re
from collections.abc import Callable

MAX_LINKS = 63
_DRIVE = re.compile(r"[A-Za-z]:")
_VOLUME = re.compile(r"\\\\\?\\Volume\{[0-9a-fA-F-]+\}\\?")


def plain(path: str) -> str:
    """Return the path without the prefix that lifts the limit on its length."""
    if path.startswith("\\\\?\\UNC\\"):
        return "\\" + path[7:]
    return path[4:] if path.startswith("\\\\?\\") and _DRIVE.match(path, 4) else path


def extended(path: str) -> str:
    """Add the prefix that lifts the length limit and makes NUL and COM1 ordinary names."""
    return f"\\\\?\\UNC{path[1:]}" if path.startswith("\\\\") else f"\\\\?\\{path}"


def resolved(
    path: str, target_of: Callable[[str], str | None], is_remote: Callable[[str], bool]
) -> str:
    """Return the path with its links resolved. Raises OSError if it leaves the local drives.

    `target_of` reads one link, and never a remote one. `is_remote` tests a drive such as "H:".
    """
    current = path
    for _ in range(MAX_LINKS):
        drive, rest = ntpath.splitdrive(ntpath.normpath(current))
        if not _DRIVE.fullmatch(drive) or is_remote(drive.upper()):
            raise OSError(errno.EREMOTE, "it is not on this machine's own drives", path)
        current, names = f"{drive.upper()}\\", [name for name in rest.split("\\") if name]
        for count, name in enumerate(names, 1):
            folder, current = current, current.rstrip("\\") + "\\" + name
            target = target_of(current)
            # A disk that is mounted on a folder has no other name.
            if target and not _VOLUME.fullmatch(target):
                current = ntpath.join(folder, plain(target), *names[count:])
                break
        else:
            return current
    raise OSError(errno.ELOOP, "too many links", path)
