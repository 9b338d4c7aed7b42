"""Tells from /proc whether a process is a Python, and which environment it runs in."""

import os
import re

import psutil

from gpufleet_common.gpu_packages import GPU_PACKAGES

_PYTHON = re.compile(r"python[\d.]*t?")
_PACKAGES = "|".join(package.name for package in GPU_PACKAGES)
_FRAMEWORK_IN_MAPS = re.compile(
    rf"/lib(?:64)?/(python[\d.]+)/(?:site|dist)-packages/(?:{_PACKAGES})\w*/"
)
_MAX_MAPS_BYTES = 4 << 20


def is_python(pid: int) -> bool:
    try:
        program = os.readlink(f"/proc/{pid}/exe").removesuffix(" (deleted)")
    except OSError:
        return False
    return bool(_PYTHON.fullmatch(os.path.basename(program)))


def loaded_files(pid: int) -> str:
    """Return lines that end in the paths of a process's libraries."""
    with open(f"/proc/{pid}/maps", errors="replace") as maps:
        return maps.read(_MAX_MAPS_BYTES)


def environment_hint(process: psutil.Process, variables: dict[str, str]) -> str | None:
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
