"""The folders where Windows keeps environments, and those that never hold one."""

import sys

assert sys.platform == "win32"

import os
from collections.abc import Iterator

import win32api
import win32file

from gpufleet_agent.layouts.windows import default_user_base, registered_pythons, store_packages
from gpufleet_agent.system import files

_PROGRAM_DATA = os.environ.get("PROGRAMDATA", r"C:\ProgramData")
_PROGRAM_FILES = os.environ.get("PROGRAMFILES", r"C:\Program Files")

MANAGED_FOLDERS = (
    ".pixi/envs",
    ".pyenv/pyenv-win/versions",
    ".virtualenvs",
    "AppData/Local/pipx/pipx/venvs",
    "AppData/Local/Programs/Python",
    "AppData/Local/pypoetry/Cache/virtualenvs",
    "AppData/Local/Python",
    "AppData/Roaming/uv/data/python",
    "AppData/Roaming/uv/python",
    "AppData/Roaming/uv/tools",
    "Envs",
    "pipx/venvs",
)
CONDA_FOLDERS = (
    ".conda/envs",
    "AppData/Local/conda/conda/envs",
    "AppData/Roaming/mamba/envs",
    "micromamba/envs",
)
SYSTEM_CONDARC = rf"{_PROGRAM_DATA}\conda\.condarc"
USER_BASE_HOLDER = "AppData"
SYSTEM_FOLDERS = (
    os.environ.get("SYSTEMROOT", r"C:\Windows"),
    rf"{_PROGRAM_DATA}\Microsoft",
    rf"{_PROGRAM_DATA}\Packages",
    rf"{_PROGRAM_FILES}\WindowsApps",
)


def jupyter_folders(home: str) -> list[str]:
    return [rf"{home}\AppData\Roaming\jupyter", rf"{_PROGRAM_DATA}\jupyter"]


def installed_pythons(home: str) -> Iterator[str]:
    """Yield each registered Python and, as Anaconda is one, the environments inside it."""
    for prefix in registered_pythons(home):
        yield prefix
        yield from files.paths_in(rf"{prefix}\envs")


def user_sites(home: str) -> Iterator[str]:
    bases = [rf"{package}\LocalCache\local-packages" for package in store_packages(home)]
    for base in (default_user_base(home), *bases):
        yield from (rf"{python}\site-packages" for python in files.paths_in(base))


def shared_folders() -> list[str]:
    return _drives(win32file.DRIVE_FIXED)


def network_mounts() -> list[str]:
    return _drives(win32file.DRIVE_REMOTE)


def _drives(kind: int) -> list[str]:
    roots = win32api.GetLogicalDriveStrings().split("\0")
    return [root for root in roots if root and win32file.GetDriveType(root) == kind]
