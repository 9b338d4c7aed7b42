"""Runs one framework or add-on with a deadline, and compares the result with its verdicts."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpufleet._internal.local_scan import scope_of
from gpufleet_cli.trusted_paths import changeable_by_others
from gpufleet_cli.verify.subjects import Subject
from gpufleet_compat.explanation import explain
from gpufleet_compat.model.status import WORKING, rank
from gpufleet_proto.errors import InputError
from gpufleet_proto.facts_pb2 import Environment, Snapshot
from gpufleet_proto.verdicts_pb2 import Finding

if sys.platform == "win32":
    from gpufleet_cli.verify import windows as system
else:
    from gpufleet_cli.verify import linux as system

_PROGRAM = Path(__file__).with_name("kernels.py.txt")
# The kernels that convolve. No other can refute a finding on cuDNN.
_USE_CUDNN = ("tensorflow", "torch", "jax", "onnxruntime")
_EXPECTED = 27
_LOG_TAIL_BYTES = 1 << 20
# By default, JAX and TensorFlow take most of a GPU that others may be using.
_NO_PREALLOCATION = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}


@dataclass
class Run:
    framework: str
    # The add-on that was run, or None for the framework itself.
    distribution: str | None
    version: str
    # "gpu", "cpu", "failed", "timed-out", or "imported" if no kernel was run.
    outcome: str
    # Where the kernel gave the right answer.
    devices: list[str]
    error: str | None
    seconds: float
    # The worst of its verdicts, and whether the run confirms it (None if either is inconclusive).
    verdict: str
    agrees: bool | None
    is_broken: bool
    # What `explain` finds in its output.
    findings: list[Finding]


def chosen_environment(snapshot: Snapshot, path: str) -> Environment:
    (asked,) = scope_of([path], (), "").paths
    exact = [environment for environment in snapshot.environments if environment.path == asked]
    matches = exact or list(snapshot.environments)
    if not matches:
        raise InputError(f"{path} holds no environment with a GPU package.")
    environment, count = matches[0], len(matches)
    if count > 1:
        raise InputError(
            f"{path} holds {count} environments, such as {environment.path}. Name one."
        )
    parts = [environment.path, environment.interpreter.path]
    parts += [site.path for site in environment.sites]
    parts += [build.path for site in environment.sites for build in site.builds]
    paths = (Path(part) for part in parts if part)
    if system.would_lend_privileges(environment) and (writable := changeable_by_others(paths)):
        raise InputError(
            f"{system.PRIVILEGED} does not run another user's code, and others can change "
            f"{writable}. Run it as its owner: {system.run_as_owner_hint(environment)}"
        )
    if not environment.interpreter.path:
        raise InputError(
            f"{environment.path} has no Python that can be run. {environment.probe.detail}".strip()
        )
    return environment


def has_kernel(module: str) -> bool:
    return f"\ndef {module}():" in _PROGRAM.read_text()


def run_subject(environment: Environment, subject: Subject, seconds: float) -> Run:
    statuses = subject.statuses()
    worst = min(statuses, key=rank)
    # An add-on's fault does not make a CPU build use the GPU.
    is_for_cpu = "cpu-only" in subject.statuses(lambda finding: finding.status == "cpu-only")
    should_use_gpu = any(verdict.gpu for verdict in subject.verdicts) and not is_for_cpu
    started = time.monotonic()
    status, steps, log = _execute(environment, subject.modules, should_use_gpu, seconds)
    tried = list(zip(steps[::2], [*steps[1::2], None], strict=False))
    passed = [
        device for device, value in tried if value is not None and abs(value - _EXPECTED) < 0.05
    ]
    if status is None:
        outcome = "timed-out"
        error = f"No result in {seconds:g} s. A first start may take longer: raise --timeout."
    elif len(passed) == len(tried) and status == 0:
        outcome, error = passed[0][0] if passed else "imported", None
    else:
        outcome, error = "failed", _failure_text(status, tried[len(passed) :], log)
    findings = [] if outcome == "gpu" else explain([log])
    return Run(
        framework=subject.verdicts[0].framework,
        distribution=subject.distribution,
        version=subject.version,
        outcome=outcome,
        devices=[name for _, name in passed],
        error=error,
        seconds=round(time.monotonic() - started, 1),
        verdict=worst,
        agrees=_agrees(outcome, len(passed), subject),
        is_broken=outcome in ("failed", "timed-out") or (outcome == "cpu" and should_use_gpu),
        findings=[finding for finding in findings if finding.role != "notice"],
    )


def _execute(
    environment: Environment, modules: Sequence[str], on_gpu: bool, seconds: float
) -> tuple[int | None, list[Any], str]:
    # In an empty folder, so that no file of the caller's is imported in a package's place.
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        tempfile.TemporaryFile() as log,
    ):
        program, answer = Path(folder, "gpufleet_verify.py"), Path(folder, "answer")
        program.write_bytes(_PROGRAM.read_bytes())
        answer.touch()
        variables = _NO_PREALLOCATION | {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("GPUFLEET_", "GRPC_"))
        }
        arguments = [str(program), str(answer), "gpu" if on_gpu else "cpu", *modules]
        with system.started(environment, arguments, Path(folder), variables, log) as process:
            try:
                status = process.wait(seconds)
            except subprocess.TimeoutExpired:
                status = None
        # A process that is stuck in the driver cannot be killed, so the wait is bounded.
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(2)
        log.seek(max(0, log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
        steps = [
            json.loads(line)
            for line in answer.read_text().splitlines(keepends=True)
            if line.endswith("\n")
        ]
        return status, steps, log.read().decode("utf-8", "replace")


def _failure_text(status: int, unfinished: list[tuple[Any, Any]], log: str) -> str:
    where = f"On {unfinished[0][0][1]}: " if unfinished else ""
    if status == 0 and unfinished:
        return f"{where}the kernel gave {unfinished[0][1]}, not {_EXPECTED}."
    lines = [line.strip() for line in log.splitlines() if line.strip()]
    raised = [line for line in lines if line.partition(":")[0].endswith(("Error", "Exception"))]
    last = (raised or lines or ["It printed nothing."])[-1][:500]
    crash = system.crash_of(status)
    return f"{where}{crash}. {last}" if crash else where + last


def _agrees(outcome: str, devices: int, subject: Subject) -> bool | None:
    statuses = subject.statuses()
    if outcome == "timed-out" or "unknown" in statuses:
        return None
    if outcome == "imported":
        # Many faults show only when a kernel is run.
        return None if "broken" in statuses else True
    working = sum(status in WORKING for status in statuses)
    if outcome == "cpu":
        return not working
    if outcome == "gpu":
        without_cudnn = subject.statuses(lambda finding: finding.component != "cudnn")
        is_untried = subject.modules[-1] not in _USE_CUDNN and without_cudnn != statuses
        return devices <= working or (None if is_untried else False)
    # An add-on that has lost its kernels is only degraded, and yet its kernel fails.
    own = subject.statuses(lambda f: bool(f.distribution) and f.cause != "ptx-jit")
    if "broken" in statuses or "degraded" in own:
        return True
    # A framework can fail by a fault that is put down to one of its dependencies.
    is_possible = not subject.distribution and any(v.status == "broken" for v in subject.verdicts)
    return None if is_possible else False
