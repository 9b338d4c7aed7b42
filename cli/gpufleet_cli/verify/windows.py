"""Starts an environment's Python on Windows, and ends every process that it started."""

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


def run_as_owner_hint(_environment: Environment) -> str:
    return "log on as that user, or use a terminal that is not an administrator's"


@contextlib.contextmanager
def started(
    environment: Environment,
    arguments: Sequence[str],
    folder: Path,
    variables: dict[str, str],
    log: IO[bytes],
) -> Iterator[subprocess.Popen[bytes]]:
    """Start Python through cmd. Paths go in variables, safe from metacharacters and code pages."""
    settings, scripts = _activation(environment)
    words = [environment.interpreter.path, *arguments]
    by_name = {f"GPUFLEET_WORD_{index}": word for index, word in enumerate([*scripts, *words])}
    quoted = [f'"%{name}%"' for name in by_name]
    calls = [f"@call {script}" for script in quoted[: len(scripts)]]
    lines = ["@echo off", *calls, "@" + " ".join(quoted[len(scripts) :]), "@exit %ERRORLEVEL%", ""]
    (folder / "run.bat").write_text("\n".join(lines), "ascii")
    # A crash would otherwise wait behind a dialog.
    no_dialogs = win32con.SEM_FAILCRITICALERRORS | win32con.SEM_NOGPFAULTERRORBOX
    win32api.SetErrorMode(no_dialogs)  # type: ignore[no-untyped-call]
    process = subprocess.Popen(
        [os.path.expandvars(r"%SYSTEMROOT%\System32\cmd.exe"), "/d", "/v:off", "/c", r".\run.bat"],
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        cwd=folder,
        env=variables | settings | by_name | {"PYTHONIOENCODING": "utf-8"},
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
    """Return the variables and scripts that activate the environment; none if it is active."""
    prefix = environment.path
    sources = [source for source in environment.variable_sources if source.origin == "activation"]
    if not sources:
        return {}, []
    settings = dict(sources[0].variables)
    if environment.kind != "conda":
        return settings, [*filter(files.exists, [rf"{prefix}\Scripts\activate.bat"])]
    settings["CONDA_PREFIX"] = prefix
    for path in conda_variable_files(prefix):
        settings |= {name.upper(): value for name, value in saved_variables(path).items()}
    scripts = files.paths_in(rf"{prefix}\etc\conda\activate.d")
    return settings, [path for path in scripts if path.lower().endswith((".bat", ".cmd"))]
