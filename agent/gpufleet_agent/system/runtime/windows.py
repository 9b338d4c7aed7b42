"""Settings, locks and memory limits of gpufleet's own processes on Windows."""

import sys

assert sys.platform == "win32"

import msvcrt
import os
import signal
import subprocess
from pathlib import Path
from typing import IO, Any

import pywintypes
import win32api
import win32file
import win32job

from gpufleet_common.windows_acl import as_os_error, is_elevated

_SET_BY_WINDOWS = (
    *("SYSTEMROOT", "SYSTEMDRIVE", "WINDIR", "PROGRAMDATA", "ALLUSERSPROFILE", "PUBLIC"),
    *("PROGRAMFILES", "PROGRAMFILES(X86)", "PROGRAMW6432", "COMMONPROGRAMFILES", "COMPUTERNAME"),
)

# Closing the console's window comes as SIGBREAK.
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGBREAK)
END_OF_INPUT = "Enter, Ctrl-Z and Enter"
CHILD_OPTIONS: dict[str, Any] = {
    "cwd": os.environ.get("SYSTEMROOT"),
    "creationflags": subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP,
}
# pywin32 finds its DLLs through a .pth file, so -S will not do.
CHILD_FLAGS = ("-I",)
CHILD_VARIABLES = {name: os.environ[name] for name in _SET_BY_WINDOWS if name in os.environ}


def system_settings_folder() -> Path:
    return Path(os.environ.get("PROGRAMDATA", r"C:\ProgramData"), "gpufleet")


def system_data_folder() -> Path | None:
    return system_settings_folder() if is_elevated() else None


def try_to_lock(file: IO[str]) -> bool:
    try:
        win32file.LockFile(msvcrt.get_osfhandle(file.fileno()), 0, 0, 1, 0)
    except pywintypes.error:
        return False
    return True


def limit_memory(max_bytes: int) -> None:
    with as_os_error():
        job: Any = win32job.CreateJobObject(None, "")  # type: ignore[func-returns-value]
        limits = win32job.QueryInformationJobObject(job, win32job.JobObjectExtendedLimitInformation)
        limits["ProcessMemoryLimit"] = max_bytes
        limits["BasicLimitInformation"]["LimitFlags"] |= win32job.JOB_OBJECT_LIMIT_PROCESS_MEMORY
        win32job.SetInformationJobObject(job, win32job.JobObjectExtendedLimitInformation, limits)
        win32job.AssignProcessToJobObject(job, win32api.GetCurrentProcess())
