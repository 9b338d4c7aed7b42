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
    """Without the prefix that lifts the limit on a path's length."""
    if path.startswith("\\\\?\\UNC\\"):
        return "\\" + path[7:]
    return path[4:] if path.startswith("\\\\?\\") and _DRIVE.match(path, 4) else path


def extended(path: str) -> str:
    """It may be of any length, and no name in it stands for a device, as NUL and COM1 do."""
    return f"\\\\?\\UNC{path[1:]}" if path.startswith("\\\\") else f"\\\\?\\{path}"


def resolved(
    path: str, target_of: Callable[[str], str | None], is_remote: Callable[[str], bool]
) -> str:
    """`target_of` reads one link, and `is_remote` tells of a drive such as "H:". Neither is ever
    asked about what lies off this machine's drives: that raises OSError."""
    now = path
    for _ in range(MAX_LINKS):
        drive, rest = ntpath.splitdrive(ntpath.normpath(now))
        if not _DRIVE.fullmatch(drive) or is_remote(drive.upper()):
            raise OSError(errno.EREMOTE, "it is not on this machine's own drives", path)
        now, names = f"{drive.upper()}\\", [name for name in rest.split("\\") if name]
        for count, name in enumerate(names, 1):
            folder, now = now, now.rstrip("\\") + "\\" + name
            target = target_of(now)
            # A disk that is mounted on a folder has no other name.
            if target and not _VOLUME.fullmatch(target):
                now = ntpath.join(folder, plain(target), *names[count:])
                break
        else:
            return now
    raise OSError(errno.ELOOP, "too many links", path)
