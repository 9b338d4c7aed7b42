"""Settings, locks and memory limits of gpufleet's own processes on Linux."""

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
# A child is given its import path, so it can skip `site`.
CHILD_FLAGS = ("-I", "-S")
# The variables that a child needs in order to start.
CHILD_VARIABLES: dict[str, str] = {}


def system_settings_folder() -> Path:
    return Path("/etc/gpufleet")


def system_data_folder() -> Path | None:
    """Return the system's data folder, or None unless this process acts for the whole machine."""
    is_root = os.geteuid() == 0 and "XDG_DATA_HOME" not in os.environ
    return Path("/var/lib/gpufleet") if is_root else None


def try_to_lock(file: IO[str]) -> bool:
    """Lock the file until it is closed or the process ends. Return False if it is locked."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def limit_memory(max_bytes: int) -> None:
    _, hard = resource.getrlimit(resource.RLIMIT_DATA)
    limit = max_bytes if hard == resource.RLIM_INFINITY else min(hard, max_bytes)
    resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
