"""What a running job or a Jupyter kernel adds to the verdict after activation."""

from collections.abc import Iterator
from typing import cast

from gpufleet_compat.findings import Fix, finding, fix_of
from gpufleet_compat.fixes import commands
from gpufleet_compat.machine import Machine
from gpufleet_compat.stack import Stack
from gpufleet_compat.verdicts import judge_stack
from gpufleet_compat.vocabulary import WORKING, Cause, rank
from gpufleet_proto import paths
from gpufleet_proto.verdicts_pb2 import Finding, Verdict


def as_it_is_run(after_activation: Verdict, seen: list[Stack], machine: Machine) -> Verdict:
    """People also set variables by hand or in job scripts. A process shows what they set."""
    verdicts = [judge_stack(stack, machine) for stack in seen]
    best = max(verdicts, key=lambda verdict: rank(verdict.status), default=after_activation)
    if best is after_activation or not (
        best.status in WORKING or after_activation.status == "unknown"
    ):
        return after_activation
    if best.status in WORKING and after_activation.status == "broken":
        worst = after_activation.findings[0]
        summary = (
            f"It works as a running job was started, but not by activation alone: {worst.summary}"
        )
        best.findings.append(_notice(worst, summary, fix_of(worst)))
    return best


def kernel_notices(activated: Stack, kernels: list[Stack], machine: Machine) -> Iterator[Finding]:
    for kernel in kernels:
        verdict = judge_stack(kernel, machine)
        if verdict.status != "broken":
            continue
        spec = kernel.launch.sources[-1].origin
        name = paths.name(paths.parent(spec))
        wanted = {
            variable: value
            for variable, value in sorted(activated.launch.variables.items())
            if kernel.launch.variables.get(variable) != value
            if variable != "PATH" or activated.loads_dlls
        }
        words = [
            commands.python_of(activated.environment),
            "-m",
            "ipykernel",
            "install",
            "--user",
            f"--name={name}",
        ]
        words += [word for pair in wanted.items() for word in ("--env", *pair)]
        worst = verdict.findings[0]
        yield _notice(
            worst,
            f"It works after activation, but its Jupyter kernel {name} would not: {worst.summary}",
            commands.fix(
                f"Give the kernel, in {spec}, the variables that activation sets.",
                commands.line(activated, words),
            ),
        )


def _notice(cause: Finding, summary: str, fix: Fix) -> Finding:
    same = cast(Cause, cause.cause)
    return finding("ok", same, summary, evidence=cause.evidence, symptom=cause.symptom, fix=fix)
