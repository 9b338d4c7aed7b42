"""Constructors for findings and their fixes."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from gpufleet_compat.model.status import Cause, Status
from gpufleet_proto.verdicts_pb2 import Finding, Step

Component = Literal["gpu", "driver", "cuda", "cudnn", "framework"]

# The component for each prefix of a cause. Other causes belong to the framework.
_COMPONENTS: dict[str, Component | None] = {
    "no-gpu": "gpu",
    "gpu-": "gpu",
    "ptx-jit": "gpu",
    "hardware-fault": "gpu",
    "driver-": "driver",
    "cuda-": "cuda",
    "cudnn-": "cudnn",
    "not-stack": None,
}


@dataclass(frozen=True)
class Fix:
    advice: str
    commands: tuple[str, ...] = ()
    # What `commands` do, if `gpufleet fix` can do it. See fixes/steps.py.
    steps: tuple[Step, ...] = ()


TRY_IT = Fix("Run it, to be sure: gpufleet verify, with the environment's path.")


def finding(
    status: Status,
    cause: Cause,
    summary: str,
    *,
    evidence: Iterable[str],
    symptom: str,
    fix: Fix,
    component: Component | None = None,
    distribution: str | None = None,
) -> Finding:
    """Return a finding. Give `component` only where the cause does not imply it."""
    by_cause = (part for start, part in _COMPONENTS.items() if cause.startswith(start))
    found = Finding(
        status=status,
        cause=cause,
        summary=summary,
        evidence=list(dict.fromkeys(evidence)),
        symptom=symptom,
        docs=f"docs/causes.md#{cause}",
        component=component or next(by_cause, "framework"),
        distribution=distribution,
    )
    set_fix(found, fix)
    return found


def unknown(
    summary: str,
    *evidence: str,
    cause: Cause = "undetermined",
    fix: Fix,
    component: Component | None = None,
    distribution: str | None = None,
) -> Finding:
    """Return a finding that a fact could not be read. `cause` is what it would have decided."""
    symptom = "None is known: it may well work."
    return finding(
        "unknown",
        cause,
        summary,
        evidence=evidence,
        symptom=symptom,
        fix=fix,
        component=component,
        distribution=distribution,
    )


def advice_of(finding: Finding) -> str:
    """Return a finding's fix without its commands."""
    return finding.fix.removesuffix("\n".join(finding.commands)).strip()


def advice_and_dockerfile_lines(finding: Finding) -> list[str]:
    """Return a finding's advice, followed by any lines that it gives for a Dockerfile."""
    return re.split(r"\n(?=RUN |ENV )", advice_of(finding))


def set_fix(finding: Finding, fix: Fix) -> None:
    finding.fix = "\n".join([fix.advice, *fix.commands])
    finding.commands[:] = fix.commands
    del finding.steps[:]
    finding.steps.extend(fix.steps)


def fix_of(finding: Finding) -> Fix:
    return Fix(advice_of(finding), tuple(finding.commands), tuple(finding.steps))
