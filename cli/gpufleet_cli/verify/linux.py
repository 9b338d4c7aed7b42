"""Starts an environment's Python on Linux, and ends every process that it started."""

import contextlib
import os
import shlex
import signal
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from gpufleet_agent.system import files
from gpufleet_agent.variables.sources import conda_scripts, conda_variable_files, saved_variables
from gpufleet_proto.facts_pb2 import Environment

PRIVILEGED = "Root"


def would_lend_privileges(_environment: Environment) -> bool:
    return os.geteuid() == 0


def run_as_owner_hint(environment: Environment) -> str:
    owner = environment.owner if environment.owner != "root" else "USER"
    return shlex.join(["sudo", "-iu", owner, "gpufleet", "verify", environment.path])


@contextlib.contextmanager
def started(
    environment: Environment,
    arguments: Sequence[str],
    folder: Path,
    variables: dict[str, str],
    log: IO[bytes],
) -> Iterator[subprocess.Popen[bytes]]:
    script = f'{_activation_script(environment)}exec "$@"'
    process = subprocess.Popen(
        ["bash", "-c", script, "bash", environment.interpreter.path, *arguments],
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        cwd=folder,
        env=variables,
        start_new_session=True,
    )
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def crash_of(status: int) -> str | None:
    return f"killed by {signal.Signals(-status).name}" if status < 0 else None


def _activation_script(environment: Environment) -> str:
    """Return bash that activates the environment, without conda, which may be missing."""
    prefix = environment.path
    active = [os.environ.get(name) for name in ("CONDA_PREFIX", "VIRTUAL_ENV")]
    if prefix in (os.path.realpath(path) for path in active if path):
        return ""
    lines, scripts = [], []
    if environment.kind == "conda":
        variables = {"CONDA_PREFIX": prefix}
        for path in conda_variable_files(prefix):
            variables |= saved_variables(path)
        lines += [f"export {shlex.quote(f'{name}={value}')}" for name, value in variables.items()]
        lines.append(f'export PATH={shlex.quote(prefix)}/bin:"$PATH"')
        scripts = conda_scripts(prefix)
    elif environment.kind == "module":
        loads = (shlex.join(["module", "load", name]) for name in environment.modules.provided_by)
        lines += ["module purge", *(f"{load} || exit" for load in loads)]
    elif environment.kind == "venv":
        scripts = [f"{prefix}/bin/activate", f"{prefix}/bin/postactivate"]
    lines += [f". {shlex.quote(path)}" for path in scripts if files.exists(path)]
    return "".join(f"{line}\n" for line in lines)
