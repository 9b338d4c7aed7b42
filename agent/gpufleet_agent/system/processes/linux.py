"""Finds running Pythons and installers on Linux."""

import os
import re

import psutil

from gpufleet_agent.system import files
from gpufleet_agent.system.processes.base import PythonProcess, process_source
from gpufleet_common.gpu_packages import GPU_PACKAGES
from gpufleet_proto.facts_pb2 import Gap

# The variable that holds the loader's search path.
LIBRARY_PATH = "LD_LIBRARY_PATH"

_SYSTEM_TOOLS = re.compile(
    r"apt|apt-get|aptitude|dpkg|unattended-upgrade|dnf\d?|yum|rpm|zypper|pacman|dkms|ldconfig"
    r"|nvidia-installer|cuda-installer"
)
_PYTHON = re.compile(r"python[\d.]*t?")
_PACKAGES = "|".join(package.name for package in GPU_PACKAGES)
_FRAMEWORK_IN_MAPS = re.compile(
    rf"/lib(?:64)?/(python[\d.]+)/(?:site|dist)-packages/(?:{_PACKAGES})\w*/"
)
_CONTAINER = re.compile(r"docker[-/]|libpod-|kubepods|lxc\.payload")
_GPU_DEVICE = re.compile(r" /dev/nvidia\d")
_MAX_MAPS_BYTES = 4 << 20


def running_pythons() -> tuple[list[PythonProcess], list[Gap]]:
    running, gaps = [], []
    own_group = files.read_text_or_empty("/proc/self/cgroup")
    for pid in psutil.pids():
        try:
            program = os.readlink(f"/proc/{pid}/exe").removesuffix(" (deleted)")
            if pid == os.getpid() or not _PYTHON.fullmatch(os.path.basename(program)):
                continue
            process = psutil.Process(pid)
            variables = process.environ()
            group = files.read_text_or_empty(f"/proc/{pid}/cgroup")
            in_image = "APPTAINER_CONTAINER" in variables or "SINGULARITY_CONTAINER" in variables
            if in_image or (_CONTAINER.search(group) and group != own_group):
                gaps = [Gap(path="containers", reason="Python runs in one; they are not scanned")]
            elif (hint := _hint(process, variables)) and files.is_utf8(hint):
                uid, source = process.uids().real, process_source(variables)
                running.append(PythonProcess(hint, pid, uid, source, process.ppid()))
        except (OSError, psutil.Error):
            continue
    return running, gaps


def loaded_files(pid: int) -> str:
    """Return lines that end in the paths of a process's libraries."""
    with open(f"/proc/{pid}/maps", errors="replace") as maps:
        return maps.read(_MAX_MAPS_BYTES)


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


def _hint(process: psutil.Process, variables: dict[str, str]) -> str | None:
    """Guess the environment from the command line and maps: /proc/PID/exe skips past a venv."""
    command = (process.cmdline() or [""])[0]
    if "/bin/python" in f"/{command}" and not command.startswith(("/usr/bin", "/usr/local/bin")):
        return os.path.normpath(os.path.join(process.cwd(), command))
    if loaded := hint_in_maps(loaded_files(process.pid), process.exe()):
        return loaded
    active = variables.get("VIRTUAL_ENV") or variables.get("CONDA_PREFIX")
    first_on_path = f"{variables.get('PATH', '').partition(':')[0]}/{command}"
    by_path = os.path.normpath(os.path.join(process.cwd(), first_on_path))
    return active or by_path if _PYTHON.fullmatch(command) else None


def hint_in_maps(maps: str, program: str) -> str | None:
    if not (mapped := _FRAMEWORK_IN_MAPS.search(maps)):
        return None
    line = maps[maps.rfind("\n", 0, mapped.start()) + 1 : mapped.start()]
    prefix, python = "/" + line.partition("/")[2], mapped[1]
    if prefix.endswith("/.local"):
        return f"{prefix}/lib/{python}/site-packages"
    return program if prefix in ("/", "/usr", "/usr/local") else prefix
