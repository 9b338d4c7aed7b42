"""Finds running Pythons and installers on Linux."""

import os
import re

import psutil

from gpufleet_agent.system import files
from gpufleet_agent.system.processes.base import PythonProcess, process_source
from gpufleet_agent.system.processes.containers import other_root
from gpufleet_agent.system.processes.hints import environment_hint, is_python
from gpufleet_agent.system.processes.hints import loaded_files as loaded_files

# The variable that holds the loader's search path.
LIBRARY_PATH = "LD_LIBRARY_PATH"

_SYSTEM_TOOLS = re.compile(
    r"apt|apt-get|aptitude|dpkg|unattended-upgrade|dnf\d?|yum|rpm|zypper|pacman|dkms|ldconfig"
    r"|nvidia-installer|cuda-installer"
)
_GPU_DEVICE = re.compile(r" /dev/nvidia\d")


def running_pythons() -> list[PythonProcess]:
    """Return the host's Pythons, and none that runs in a container."""
    running = []
    for pid in filter(is_python, psutil.pids()):
        try:
            if pid == os.getpid() or other_root(pid):
                continue
            process = psutil.Process(pid)
            variables = process.environ()
            if (hint := environment_hint(process, variables)) and files.is_utf8(hint):
                uid, source = process.uids().real, process_source(variables)
                running.append(PythonProcess(hint, pid, uid, source, process.ppid()))
        except (OSError, psutil.Error):
            continue
    return running


def is_data_loader(pid: int) -> bool:
    """Return True for the name that PyTorch gives its DataLoader's workers."""
    return files.read_text_or_empty(f"/proc/{pid}/comm") == "pt_data_worker\n"


def has_gpu_mapped(pid: int) -> bool:
    try:
        return bool(_GPU_DEVICE.search(loaded_files(pid)))
    except OSError:
        return False


def program_name(word: str) -> str:
    return os.path.basename(word)


def installs_system_wide(process: psutil.Process, tool: str, _words: list[str]) -> bool:
    return bool(_SYSTEM_TOOLS.fullmatch(tool)) and process.uids().effective == 0
