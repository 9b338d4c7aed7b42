"""Package managers at work. What they are changing is not read until they have finished."""

import os
import re
from dataclasses import dataclass
from itertools import pairwise

import psutil

from gpufleet_agent.system import accounts, files, mounts, processes

_PYTHON_TOOLS = re.compile(r"pip[\d.]*|uv|conda|conda-env|mamba|micromamba|pixi|poetry|pipenv|pdm")
_CHANGES_PACKAGES = {"install", "uninstall", "sync", "add", "remove", "update", "upgrade", "create"}
_NAMES_A_TARGET = ("--python", "-p", "--prefix", "--target", "-t")


@dataclass(frozen=True)
class Installer:
    uid: int
    # It changes the driver, toolkits and system packages.
    is_system_wide: bool = False
    # A path in the environment that it changes, where its command line shows one.
    target: str | None = None

    def may_change(self, path: str | None, owner: int) -> bool:
        """`path` is an environment's, or None for the host's own parts."""
        if self.is_system_wide or path is None:
            return self.is_system_wide
        if self.uid not in (owner, 0):
            return False
        # Any interpreter may write to a user's site folder, and that shadows other environments.
        return not self.target or files.is_under(self.target, path) or path.endswith("-packages")


def running_installers() -> list[Installer]:
    installers = []
    for process in psutil.process_iter():
        try:
            if installer := _as_installer(process):
                installers.append(installer)
        except (OSError, psutil.Error):
            continue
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
    if (
        not _PYTHON_TOOLS.fullmatch(tool)
        or not _CHANGES_PACKAGES.intersection(rest[:3])
        or "run" in rest[:1]
    ):
        return None
    named = [value for flag, value in pairwise(words) if flag in _NAMES_A_TARGET]
    # The pip of a system Python does not install beside its interpreter.
    if tool.startswith("pip") and "--user" not in words and not words[0].startswith("/usr/"):
        named.append(words[0])
    paths = [os.path.join(process.cwd(), path) for path in named if os.path.dirname(path)]
    target = mounts.skipping_hung_mounts(lambda: _with_links_resolved(paths[0])) if paths else None
    return Installer(accounts.uid_of(process), target=target)


def _with_links_resolved(path: str) -> str:
    """All but the interpreter's own link, which leads out of a venv."""
    folder, name = os.path.split(os.path.normpath(path))
    is_interpreter = os.path.basename(folder) == "bin"
    return os.path.join(files.real_path(folder), name) if is_interpreter else files.real_path(path)
