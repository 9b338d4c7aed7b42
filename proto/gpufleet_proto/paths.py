r"""Handles a workstation's Linux or Windows paths on any system.

An absolute path shows its own system: `/home/x`, or `C:\Users\x` and `\\server\share\x`.
"""

import ntpath
import re

_WINDOWS_ROOT = re.compile(r"[A-Za-z]:[\\/]|\\\\[^\\/]")


def is_windows(path: str) -> bool:
    return not path.startswith("/") and _WINDOWS_ROOT.match(path) is not None


def key(path: str) -> str:
    """Return a key that is equal for two spellings of a path: `/` separators, none at the end."""
    if is_windows(path):
        return ntpath.normpath(path).replace("\\", "/").lower().rstrip("/")
    return path.rstrip("/")


def is_under(path: str, folder: str) -> bool:
    return f"{key(path)}/".startswith(f"{key(folder)}/")


def parent(path: str) -> str:
    return ntpath.dirname(path) if is_windows(path) else path.rpartition("/")[0]


def name(path: str) -> str:
    return ntpath.basename(path) if is_windows(path) else path.rpartition("/")[2]


def join(folder: str, below: str) -> str:
    """Join a folder and a relative path that has `/` separators."""
    if is_windows(folder):
        return ntpath.normpath(ntpath.join(folder, below))
    return f"{folder}/{below}"
