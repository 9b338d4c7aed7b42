"""Finds and loads NVML's shared library."""

import contextlib
import ctypes
import os
import sys

if sys.platform == "win32":

    def system_folder() -> str:
        folder = ctypes.create_unicode_buffer(260)
        ctypes.windll.kernel32.GetSystemDirectoryW(folder, len(folder))
        return folder.value


def candidates() -> list[str]:
    """Return the names to load. On Windows they are whole paths, because users can change PATH."""
    if sys.platform == "win32":
        programs = os.environ.get("PROGRAMW6432", r"C:\Program Files")
        return [rf"{system_folder()}\nvml.dll", rf"{programs}\NVIDIA Corporation\NVSMI\nvml.dll"]
    return ["libnvidia-ml.so.1"]


def load() -> ctypes.CDLL | None:
    for name in candidates():
        with contextlib.suppress(OSError):
            return ctypes.CDLL(name)
    return None


def file_of(library: ctypes.CDLL) -> str | None:
    """Return the library's real path, whose name gives the release even if NVML fails."""
    if sys.platform == "win32":
        return library._name
    try:
        with open("/proc/self/maps", errors="replace") as maps:
            paths = [line.split(maxsplit=5)[-1].strip() for line in maps]
    except OSError:
        return None
    loaded = [path for path in paths if path.rpartition("/")[2].startswith("libnvidia-ml.so")]
    # In WSL, the one beside libcuda loads a second from Windows' own store of drivers.
    return min(loaded, key=lambda path: "/wsl/drivers/" in path, default=None)
