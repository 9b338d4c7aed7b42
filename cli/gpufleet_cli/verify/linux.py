"""Starting an environment's Python on Linux, and ending all that it started."""

import contextlib
import os
import shlex
import signal
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from gpufleet_cli.verify.activation import activated_python
from gpufleet_proto.facts_pb2 import Environment

PRIVILEGED = "Root"


def would_lend_privileges(_environment: Environment) -> bool:
    return os.geteuid() == 0


def as_its_owner(environment: Environment) -> str:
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
    process = subprocess.Popen(
        activated_python(environment, *arguments),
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
