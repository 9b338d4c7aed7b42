"""When an environment must be left alone."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from gpufleet_agent.system import accounts, files, processes
from gpufleet_proto.errors import InputError


def require_own(path: str) -> None:
    """Raise InputError for another user's environment. Root is refused too: its code would run."""
    if (owner := accounts.owner_of(path)) != accounts.own_uid():
        raise InputError(
            f"{path} belongs to {accounts.account_of(owner).name}, and only its owner may change "
            "it. Run this as that user. gpufleet check prints the steps to pass on."
        )


def require_idle(path: str) -> None:
    if running := sorted(_processes_in(path)):
        raise InputError(
            f"A job is running in {path} (process {', '.join(map(str, running[:5]))}), and "
            "would fail if its packages changed. Wait for it, or stop it. A Jupyter kernel counts."
        )


def _processes_in(path: str) -> set[int]:
    programs = [(python.pid, python.hint) for python in processes.running_pythons()]
    # Of other users' processes, only the command line can be read.
    for process in psutil.process_iter(["cmdline"]):
        program = (process.info["cmdline"] or [""])[0]
        if os.path.isabs(program) and os.path.basename(program).startswith("python"):
            programs.append((process.pid, program))
    # gpufleet may be installed in the environment, and started by its launcher.
    own = psutil.Process()
    ours = {process.pid for process in (own, *own.parents(), *own.children(recursive=True))}
    return {pid for pid, hint in programs if pid not in ours and _is_in(hint, path)}


def _is_in(hint: str, path: str) -> bool:
    # A venv's Python is a link that leads out of it, so only its folder is resolved.
    place = os.path.realpath(hint if os.path.isdir(hint) else os.path.dirname(hint))
    return files.is_under(place, path) and not files.is_under(place, os.path.join(path, "envs"))


@contextmanager
def only_one_fix(folder: Path) -> Iterator[None]:
    """Hold a lock file in `folder`. One that a process left behind when it died does not count."""
    lock = folder / "lock"
    folder.mkdir(mode=0o700, exist_ok=True)
    with suppress(OSError, ValueError, psutil.Error):
        pid, started = lock.read_text().split()
        if not psutil.pid_exists(int(pid)) or _started(int(pid)) != started:
            lock.unlink()
    try:
        with lock.open("x") as file:
            file.write(f"{os.getpid()} {_started(os.getpid())}")
    except FileExistsError:
        raise InputError(
            f"Another gpufleet fix is changing it. Wait for that. If none is, delete {lock}."
        ) from None
    try:
        yield
    finally:
        lock.unlink(missing_ok=True)
        with suppress(OSError):
            folder.rmdir()


def _started(pid: int) -> str:
    return f"{psutil.Process(pid).create_time():.0f}"
