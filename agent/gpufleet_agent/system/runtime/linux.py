"""How gpufleet's own processes start, stop and keep their files."""

import fcntl
import os
import resource
import signal
from pathlib import Path
from typing import IO, Any

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
END_OF_INPUT = "Enter and Ctrl-D"
# Out of reach of the terminal's Ctrl-C, and keeping no mount busy.
CHILD_OPTIONS: dict[str, Any] = {"cwd": "/", "start_new_session": True}
# It is given its import path, so it need not work one out.
CHILD_FLAGS = ("-I", "-S")
# What a child cannot do without.
CHILD_VARIABLES: dict[str, str] = {}


def system_settings_folder() -> Path:
    return Path("/etc/gpufleet")


def system_data_folder() -> Path | None:
    """None unless this process acts for the whole machine."""
    is_root = os.geteuid() == 0 and "XDG_DATA_HOME" not in os.environ
    return Path("/var/lib/gpufleet") if is_root else None


def try_to_lock(file: IO[str]) -> bool:
    """The lock lasts until the file is closed, or the process ends in any way."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def keep_heap_small() -> None:
    """glibc would give each thread a heap, and keep the largest buffer that was ever freed."""
    import ctypes

    trim_threshold, mmap_threshold, arena_max = -1, -3, -8
    if tune := getattr(ctypes.CDLL(None), "mallopt", None):
        tune(trim_threshold, 64 << 10)
        tune(mmap_threshold, 64 << 10)
        tune(arena_max, 1)


def limit_memory(most_bytes: int) -> None:
    _, hard = resource.getrlimit(resource.RLIMIT_DATA)
    limit = most_bytes if hard == resource.RLIM_INFINITY else min(hard, most_bytes)
    resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
