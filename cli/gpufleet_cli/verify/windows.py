"""Starting an environment's Python on Windows, and ending all that it started."""

import sys

assert sys.platform == "win32"

import contextlib
import os
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import psutil
import win32api
import win32con
import win32job

from gpufleet_agent.system import accounts, files
from gpufleet_agent.variables.sources import conda_variable_files, saved_variables
from gpufleet_common.windows_acl import as_os_error, is_elevated
from gpufleet_proto.facts_pb2 import Environment

PRIVILEGED = "An administrator's terminal"

_CRASHES = {
    0xC0000005: "an access violation",
    0xC000001D: "an illegal instruction",
    0xC0000135: "a missing DLL",
    0xC0000409: "abort()",
}


def would_lend_privileges(environment: Environment) -> bool:
    return is_elevated() and accounts.owner_of(environment.path) != accounts.own_uid()


def as_its_owner(_environment: Environment) -> str:
    return "log on as that user, or use a terminal that is not an administrator's"


@contextlib.contextmanager
def started(
    environment: Environment,
    arguments: Sequence[str],
    folder: Path,
    variables: dict[str, str],
    log: IO[bytes],
) -> Iterator[subprocess.Popen[bytes]]:
    """Every path reaches cmd in a variable, so that neither its signs nor a code page spoil it."""
    settings, scripts = _activation(environment)
    words = [environment.interpreter.path, *arguments]
    named = {f"GPUFLEET_WORD_{index}": word for index, word in enumerate([*scripts, *words])}
    quoted = [f'"%{name}%"' for name in named]
    calls = [f"@call {one}" for one in quoted[: len(scripts)]]
    lines = ["@echo off", *calls, "@" + " ".join(quoted[len(scripts) :]), "@exit %ERRORLEVEL%", ""]
    (folder / "run.bat").write_text("\n".join(lines), "ascii")
    # A crash would otherwise wait behind a dialog.
    quietly = win32con.SEM_FAILCRITICALERRORS | win32con.SEM_NOGPFAULTERRORBOX
    win32api.SetErrorMode(quietly)  # type: ignore[no-untyped-call]
    process = subprocess.Popen(
        [os.path.expandvars(r"%SYSTEMROOT%\System32\cmd.exe"), "/d", "/v:off", "/c", r".\run.bat"],
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        cwd=folder,
        env=variables | settings | named | {"PYTHONIOENCODING": "utf-8"},
        creationflags=win32con.CREATE_SUSPENDED | subprocess.CREATE_NO_WINDOW,
    )
    job: Any = win32job.CreateJobObject(None, "")  # type: ignore[func-returns-value]
    try:
        with as_os_error():
            rights = win32con.PROCESS_SET_QUOTA | win32con.PROCESS_TERMINATE
            win32job.AssignProcessToJobObject(job, win32api.OpenProcess(rights, False, process.pid))
        psutil.Process(process.pid).resume()
        yield process
    finally:
        win32job.TerminateJobObject(job, 1)
        process.kill()


def crash_of(status: int) -> str | None:
    if status < 0xC0000000:
        return None
    return f"ended by {_CRASHES.get(status, 'a crash')} (0x{status:08X})"


def _activation(environment: Environment) -> tuple[dict[str, str], list[str]]:
    """The variables that it sets, and the scripts that it then runs. None, if it is active."""
    prefix = environment.path
    steps = [one for one in environment.variable_sources if one.origin == "activation"]
    if not steps:
        return {}, []
    if environment.kind != "conda":
        return {**steps[0].variables}, [*filter(files.exists, [rf"{prefix}\Scripts\activate.bat"])]
    settings = {**steps[0].variables, "CONDA_PREFIX": prefix}
    for path in conda_variable_files(prefix):
        settings |= {name.upper(): value for name, value in saved_variables(path).items()}
    scripts = files.paths_in(rf"{prefix}\etc\conda\activate.d")
    return settings, [path for path in scripts if path.lower().endswith((".bat", ".cmd"))]
