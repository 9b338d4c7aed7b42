"""What `check --require-gpu` judges, and how it exits."""

import os

from gpufleet._internal.checks import MachineCheck, StackCheck
from gpufleet_cli.exit_status import BROKEN, exit_status
from gpufleet_cli.run.command import Command
from gpufleet_cli.run.decision import blocking
from gpufleet_cli.run.jobs import Job, jobs_of
from gpufleet_cli.run.visible_gpus import on_visible_gpus
from gpufleet_proto.errors import InputError
from gpufleet_proto.verdicts_pb2 import Verdict


def python_on_path() -> str:
    for name in ("python", "python3"):
        for job in jobs_of(Command([name], os.environ, os.getcwd())):
            if isinstance(job, Job):
                return job.interpreter
    raise InputError("There is no python on PATH. Activate an environment, or give its path.")


def status_requiring_gpu(result: MachineCheck | StackCheck) -> int:
    """Return 1 also if an environment would run on the CPU, or if there is none."""
    verdicts = result.verdicts
    if isinstance(result, MachineCheck):
        verdicts = on_visible_gpus(verdicts, result.snapshot.gpus, os.environ)
    by_environment: dict[str, list[Verdict]] = {}
    for verdict in verdicts:
        if verdict.environment or verdict.framework or verdict.status == "unknown":
            by_environment.setdefault(verdict.environment, []).append(verdict)
    if not by_environment or any(map(blocking, by_environment.values())):
        return BROKEN
    return exit_status(verdict.status for each in by_environment.values() for verdict in each)
