"""Finds running Pythons and installers on Windows."""

import sys

assert sys.platform == "win32"

import ctypes
import os
import re
from ctypes import wintypes

import psutil
import win32api
import win32con
import win32process
import win32security

from gpufleet_agent.system import accounts, files
from gpufleet_agent.system.processes.base import PythonProcess, process_source
from gpufleet_common.windows_acl import as_os_error

LIBRARY_PATH = "PATH"

_MAX_PATH = 32_767
_PYTHON = re.compile(r"pythonw?[\d.]*t?")
# What NVIDIA's downloads are called, and what Windows runs to put a driver in place.
_SYSTEM_TOOLS = re.compile(
    r"msiexec|drvinst|pnputil|vc_redist\.\w+|cud(?:a|nn)_[\d._]+win\w*|\d{3}\.\d\d-[\w-]*win[\w-]*"
)


def running_pythons() -> list[PythonProcess]:
    pythons = {}
    for pid in psutil.pids():
        try:
            if _PYTHON.fullmatch(program_name(program := _program_of(pid))):
                process = psutil.Process(pid)
                pythons[pid] = (process, process.ppid(), program)
        except (OSError, psutil.Error):
            continue
    # A venv's python.exe launches the base's, which must not count as a use of the base.
    launchers = {pid for pid, (_, _, program) in pythons.items() if _is_launcher(program)}
    own = {os.getpid(), *launchers & {os.getppid()}}
    launched = {parent: pid for pid, (_, parent, _) in pythons.items() if parent in launchers}
    running = []
    for pid, (process, parent, program) in pythons.items():
        is_own = pid in own or (parent in own and program.lower() == sys.executable.lower())
        if is_own or parent in launchers or not files.is_utf8(program):
            continue
        try:
            source = process_source(process.environ())
            uid = accounts.uid_of(process)
            running.append(PythonProcess(program, launched.get(pid, pid), uid, source, parent))
        except (OSError, psutil.Error):
            continue
    return running


def loaded_files(pid: int) -> str:
    """Return the paths of a process's DLLs, one to a line."""
    rights = win32con.PROCESS_QUERY_INFORMATION | win32con.PROCESS_VM_READ
    with as_os_error():
        process = win32api.OpenProcess(rights, False, pid)
        modules = win32process.EnumProcessModules(process)
        return "\n".join(win32process.GetModuleFileNameEx(process, module) for module in modules)


def is_data_loader(_pid: int) -> bool:
    """Return False: a process has no name of its own choosing."""
    return False


def has_gpu_mapped(_pid: int) -> bool:
    """Return False: on Windows no job keeps its GPU when the driver is replaced."""
    return False


def program_name(word: str) -> str:
    return re.sub(r"(?:-script\.py|\.exe|\.bat)$", "", os.path.basename(word).lower())


def installs_system_wide(process: psutil.Process, tool: str, words: list[str]) -> bool:
    # Windows Installer's own service lingers for minutes after its work is done.
    if tool == "msiexec" and "/V" in words:
        return False
    is_nvidias = tool == "setup" and re.search("nvidia|cuda", words[0], re.I)
    return bool(
        (is_nvidias or _SYSTEM_TOOLS.fullmatch(tool))
        and accounts.token_information(process.pid, win32security.TokenElevation)
    )


def _program_of(pid: int) -> str:
    """Return the executable's path. psutil uses an undocumented call, which Wine lacks."""
    with as_os_error():
        process = win32api.OpenProcess(win32con.PROCESS_QUERY_LIMITED_INFORMATION, False, pid)
    name, size = ctypes.create_unicode_buffer(_MAX_PATH), wintypes.DWORD(_MAX_PATH)
    query = ctypes.windll.kernel32.QueryFullProcessImageNameW
    if not query(wintypes.HANDLE(int(process)), 0, name, ctypes.byref(size)):
        raise ctypes.WinError()
    return str(name.value)


def _is_launcher(program: str) -> bool:
    return os.path.basename(os.path.dirname(program)).lower() == "scripts"
