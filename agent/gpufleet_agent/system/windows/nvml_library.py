"""Where NVML is. Only its child imports this."""

import ctypes
import os
import sys

assert sys.platform == "win32"


def system_folder() -> str:
    folder = ctypes.create_unicode_buffer(260)
    ctypes.windll.kernel32.GetSystemDirectoryW(folder, len(folder))
    return folder.value


def usual_files() -> list[str]:
    """Where today's drivers put it, and where older ones did. Never PATH, which users change."""
    programs = os.environ.get("PROGRAMW6432", r"C:\Program Files")
    return [rf"{system_folder()}\nvml.dll", rf"{programs}\NVIDIA Corporation\NVSMI\nvml.dll"]


def load() -> ctypes.CDLL | None:
    for path in usual_files():
        try:
            return ctypes.CDLL(path)
        except OSError:
            continue
    return None


def file_of(library: ctypes.CDLL) -> str | None:
    return library._name
