"""What a running job or a Jupyter kernel adds to the verdict after activation."""

from collections.abc import Iterator
from datetime import datetime, timezone
from typing import cast

from gpufleet_compat.fixes import installers, quoting
from gpufleet_compat.host_gpu import HostGpu
from gpufleet_compat.judge.stack import StackWithAddons, judge_stack
from gpufleet_compat.model.findings import Fix, finding, fix_of
from gpufleet_compat.model.status import WORKING, Cause, rank
from gpufleet_compat.stack import Stack
from gpufleet_proto import paths
from gpufleet_proto.facts_pb2 import VariableSource
from gpufleet_proto.variables import JOB_LIFETIME_DAYS
from gpufleet_proto.verdicts_pb2 import Finding, Verdict

_YEAR_3000 = 32_503_680_000


def reconsider_with_jobs(
    after_activation: Verdict, job_stacks: list[StackWithAddons], host_gpu: HostGpu
) -> Verdict:
    """Judge by running jobs' variables where that helps: people set them outside activation too."""
    judged = [(judge_stack(job, host_gpu), job.stack.launch.sources[0]) for job in job_stacks]
    if not judged:
        return after_activation
    best, job = max(judged, key=lambda pair: (rank(pair[0].status), pair[1].seen_at))
    if best.status not in WORKING and after_activation.status != "unknown":
        return after_activation
    worst, which = after_activation.findings[0], f"a job {_when_seen(job)}"
    if best.status not in WORKING:
        for job_finding in best.findings:
            job_finding.evidence.append(f"This goes by the variables of {which}.")
    elif after_activation.status in ("broken", "unknown"):
        alone = "not" if after_activation.status == "broken" else "perhaps not"
        summary = f"It works as {which} was started, but {alone} by activation alone: "
        notice = _notice(worst, summary + worst.summary, fix_of(worst))
        if job.seen_at:
            notice.evidence.append(f"A job counts for {JOB_LIFETIME_DAYS} days after it was seen.")
        best.findings.append(notice)
    return best


def _when_seen(job: VariableSource) -> str:
    if not 0 < job.seen_at < _YEAR_3000:
        return "of unknown date"
    return f"seen on {datetime.fromtimestamp(job.seen_at, timezone.utc):%Y-%m-%d}"


def kernel_notices(
    activated: Stack, kernels: list[StackWithAddons], host_gpu: HostGpu
) -> Iterator[Finding]:
    for subject in kernels:
        kernel, verdict = subject.stack, judge_stack(subject, host_gpu)
        if verdict.status != "broken":
            continue
        spec = kernel.launch.sources[-1].origin
        name = paths.name(paths.parent(spec))
        variables = {
            variable: value
            for variable, value in sorted(activated.launch.variables.items())
            if kernel.launch.variables.get(variable) != value
            if variable != "PATH" or activated.loads_dlls
        }
        python = installers.python_of(activated.environment)
        words = [python, "-m", "ipykernel", "install", "--user", f"--name={name}"]
        words += [word for pair in variables.items() for word in ("--env", *pair)]
        worst = verdict.findings[0]
        advice = f"Give the kernel, in {spec}, the variables that activation sets."
        summary = f"It works after activation, but its Jupyter kernel {name} would not: "
        command = quoting.line(activated.install.os, words)
        fix = Fix(advice, (command,) if quoting.is_safe(command) else ())
        yield _notice(worst, summary + worst.summary, fix)


def _notice(failure: Finding, summary: str, fix: Fix) -> Finding:
    cause, evidence = cast(Cause, failure.cause), failure.evidence
    notice = finding("ok", cause, summary, evidence=evidence, symptom=failure.symptom, fix=fix)
    notice.component = failure.component
    if failure.distribution:
        notice.distribution = failure.distribution
    return notice
