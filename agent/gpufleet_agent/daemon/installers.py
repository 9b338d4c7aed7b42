"""Finds running package managers, so that what they change is not read until they finish."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

import psutil

from gpufleet_agent.system import accounts, files, mounts, processes

_PYTHON_TOOLS = re.compile(r"pip[\d.]*|uv|conda|conda-env|mamba|micromamba|pixi|poetry|pipenv|pdm")
_CHANGING_VERBS = {"install", "uninstall", "sync", "add", "remove", "update", "upgrade", "create"}
_TARGET_FLAGS = ("--python", "-p", "--prefix", "--target", "-t")


@dataclass(frozen=True)
class Installer:
    uid: int
    # It changes the driver, toolkits and system packages.
    is_system_wide: bool = False
    # A path in the environment that it changes, where its command line shows one.
    target: str | None = None

    def may_change(self, path: str | None, owner: int) -> bool:
        """Return True if it may change the environment at `path`, or the system if that is None."""
        if self.is_system_wide or path is None:
            return self.is_system_wide
        if self.uid not in (owner, 0):
            return False
        # Any interpreter may write to a user's site folder, and that shadows other environments.
        return not self.target or files.is_under(self.target, path) or path.endswith("-packages")


def running_installers() -> list[Installer]:
    installers = []
    for process in psutil.process_iter():
        with suppress(OSError, psutil.Error):
            if installer := _as_installer(process):
                installers.append(installer)
    return installers


def _as_installer(process: psutil.Process) -> Installer | None:
    words = process.cmdline()
    # The tool is the program, or the script or module that an interpreter runs.
    is_script = bool(words) and re.fullmatch(
        r"pythonw?[\d.]*|perl|(?:ba|da)?sh", processes.program_name(words[0])
    )
    arguments = [word for word in words[1:] if not word.startswith("-")]
    tool, *rest = (arguments if is_script else words[:1] + arguments) or [""]
    tool = processes.program_name(tool)
    if processes.installs_system_wide(process, tool, words):
        return Installer(0, is_system_wide=True)
    changes_packages = _CHANGING_VERBS.intersection(rest[:3]) and "run" not in rest[:1]
    if not (_PYTHON_TOOLS.fullmatch(tool) and changes_packages):
        return None
    targets = [value for flag, value in pairwise(words) if flag in _TARGET_FLAGS]
    # The pip of a system Python does not install beside its interpreter.
    if tool.startswith("pip") and "--user" not in words and not words[0].startswith("/usr/"):
        targets.append(words[0])
    paths = [os.path.join(process.cwd(), path) for path in targets if os.path.dirname(path)]
    target = mounts.skipping_hung_mounts(lambda: _with_links_resolved(paths[0])) if paths else None
    return Installer(accounts.uid_of(process), target=target)


def _with_links_resolved(path: str) -> str:
    """Resolve symlinks, except the interpreter's own, which leads out of a venv."""
    folder, name = os.path.split(os.path.normpath(path))
    is_interpreter = os.path.basename(folder) == "bin"
    return os.path.join(files.real_path(folder), name) if is_interpreter else files.real_path(path)
