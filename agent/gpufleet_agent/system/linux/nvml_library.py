"""Where NVML is. Only its child imports this."""

import ctypes


def load() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return None


def file_of(library: ctypes.CDLL) -> str | None:
    """The file behind the links, whose name tells the release even where NVML cannot."""
    try:
        with open("/proc/self/maps", errors="replace") as maps:
            paths = [line.split(maxsplit=5)[-1].strip() for line in maps]
    except OSError:
        return None
    loaded = [path for path in paths if path.rpartition("/")[2].startswith("libnvidia-ml.so")]
    # In WSL, the one beside libcuda loads a second from Windows' own store of drivers.
    return min(loaded, key=lambda path: "/wsl/drivers/" in path, default=None)
