"""Decides whether a command may start, from the verdicts on what its jobs import."""

import os
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from gpufleet_cli.outside_images import image_around
from gpufleet_cli.run.command import Command, NotFollowedError
from gpufleet_cli.run.imports import Imported, imported_by
from gpufleet_cli.run.jobs import Job, jobs_of
from gpufleet_cli.run.judging import Judged, Machine, judge_after_activation, judge_job
from gpufleet_cli.run.visible_gpus import on_visible_gpus
from gpufleet_common.gpu_packages import GPU_PACKAGES
from gpufleet_compat.model.status import WORKING, rank
from gpufleet_proto.verdicts_pb2 import Verdict


@dataclass
class Decision:
    # Why the command may not start, and what to do. Empty if it may.
    refusal: str = ""
    verdicts: list[Verdict] = field(default_factory=list)
    advice: str = ""
    # The one line to print before it starts, if any.
    warning: str = ""
    # It has nothing to do with a GPU, like a script's helper.
    is_aside: bool = False


def decide(command: Command, machine: Machine) -> Decision:
    found = list(jobs_of(command))
    decisions = [
        _not_judged(str(job))
        if isinstance(job, NotFollowedError)
        else _decide_job(job, machine, is_alone=len(found) == 1)
        for job in found
    ]
    if not decisions:
        return _not_judged(f"{command.words[0]} was not seen to start Python")
    return max(decisions, key=lambda d: (not d.is_aside, bool(d.refusal), bool(d.warning)))


def _not_judged(why: str) -> Decision:
    return Decision(warning=f"unknown: the job was not judged, as {why}.")


def _decide_job(job: Job, machine: Machine, *, is_alone: bool) -> Decision:
    # Its links and scripts lead out of the image, and the libraries that it gets are the host's.
    if image := image_around(Path(job.interpreter).parent.resolve()):
        return _not_judged(f"its Python is part of the image in {image}")
    judged = judge_job(job, machine)
    decision = _decision_on(job, judged, machine, is_alone)
    if decision.verdicts:
        is_unusable = {verdict.gpu_id for verdict in decision.verdicts}
        others = [gpu for gpu in machine.facts.gpus if gpu.uuid and gpu.listed_by_nvml]
        others = [gpu for gpu in others if (gpu.pci_address or gpu.uuid) not in is_unusable]
        for gpu in others:
            on_it = job._replace(variables={**job.variables, "CUDA_VISIBLE_DEVICES": gpu.uuid})
            if not _decision_on(on_it, judged, machine, is_alone).refusal:
                decision.advice = f"The {gpu.name} would do: CUDA_VISIBLE_DEVICES={gpu.uuid}"
                return decision
        activated = _decision_on(job, judge_after_activation(job, judged, machine), machine, True)
        if not activated.refusal and not activated.warning.startswith("unknown"):
            decision.advice = f"It works after activation: activate {judged.path} first."
        elif any(finding.steps for verdict in decision.verdicts for finding in verdict.findings):
            decision.advice = f"To repair it: gpufleet fix {_quoted(judged.path)}"
    return decision


def _quoted(path: str) -> str:
    return f'"{path}"' if os.name == "nt" else shlex.quote(path)


def _decision_on(job: Job, judged: Judged, machine: Machine, is_alone: bool) -> Decision:
    imported = imported_by(job, judged.sites, judged.imports)
    is_named = any(verdict.framework in imported.names for verdict in judged.verdicts)
    is_aside = not (is_alone or is_named or imported.is_open)
    verdicts = on_visible_gpus(judged.verdicts, machine.facts.gpus, job.variables)
    absent = imported.missing.intersection(package.name for package in GPU_PACKAGES)
    if not any(verdict.framework for verdict in verdicts) or absent:
        if unread := [verdict for verdict in verdicts if verdict.status == "unknown"]:
            return Decision(warning=_line(unread[0]))
        if _is_tool(job) and not any(verdict.framework for verdict in verdicts):
            why = f"{os.path.basename(job.scripts[0])} has no GPU framework, but may start a job"
            return replace(_not_judged(why), is_aside=True)
        what = min(absent) if absent else "No GPU framework"
        return Decision(
            f"{what} is {'not ' if absent else ''}installed in {judged.path}, "
            "which this command would use.",
            advice="Activate the environment that you meant, or install it there.",
            is_aside=not (absent or is_alone),
        )
    counted = list(_counted([verdict for verdict in verdicts if verdict.framework], imported))
    if failing := blocking(counted):
        is_broken = failing[0].status == "broken"
        outcome = "fail, or fall back to the CPU" if is_broken else "run on the CPU"
        return Decision(f"The job would {outcome}.", failing, is_aside=is_aside)
    worst = min(counted, key=lambda verdict: rank(verdict.status))
    return Decision(warning="" if worst.status == "ok" else _line(worst), is_aside=is_aside)


def _is_tool(job: Job) -> bool:
    """Return True for a console script, such as that of tox or Snakemake."""
    return [os.path.basename(os.path.dirname(script)) for script in job.scripts[:1]] == ["bin"]


def blocking(verdicts: Sequence[Verdict]) -> list[Verdict]:
    """Return the verdicts that keep one environment's job off the GPU, worst first.

    A CPU build does so only if nothing else may use a GPU: many load data with one.
    """
    may_use_gpu = any(verdict.status not in ("broken", "cpu-only") for verdict in verdicts)
    failing = ("broken",) if may_use_gpu else ("broken", "cpu-only")
    return sorted((v for v in verdicts if v.status in failing), key=lambda v: rank(v.status))


def _counted(verdicts: list[Verdict], imported: Imported) -> Iterator[Verdict]:
    """Yield the verdicts that bear on a job, without the add-ons that it never imports."""
    named = [verdict for verdict in verdicts if verdict.framework in imported.names]
    if imported.is_open or not (named or imported.is_plain):
        yield from verdicts
        return
    trimmed = [_only_on(imported.names | imported.optional, v) for v in named or verdicts]
    # A job that imports no framework needs only an environment that can use a GPU.
    failing = {verdict.framework for verdict in trimmed if verdict.status not in WORKING}
    working = [verdict for verdict in trimmed if verdict.framework not in failing]
    yield from trimmed if named or not working else working


def _only_on(distributions: set[str], verdict: Verdict) -> Verdict:
    trimmed = Verdict()
    trimmed.CopyFrom(verdict)
    del trimmed.findings[:]
    trimmed.findings.extend(f for f in verdict.findings if f.distribution in ("", *distributions))
    trimmed.status = trimmed.findings[0].status if trimmed.findings else "ok"
    return trimmed


def _line(verdict: Verdict) -> str:
    finding = verdict.findings[0]
    return f"{verdict.status}: {finding.summary} [{finding.cause}]"
