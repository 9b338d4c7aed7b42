"""The verdicts on a described stack."""

from collections.abc import Sequence
from dataclasses import replace

from gpufleet_compat.described.description import NONE, Description
from gpufleet_compat.described.installation import Installation, resolve
from gpufleet_compat.described.notices import (
    add_findings,
    findings_on_description,
    findings_on_python,
)
from gpufleet_compat.described.snapshot import snapshot_of
from gpufleet_compat.frameworks import FRAMEWORKS
from gpufleet_compat.judge.snapshot import judge
from gpufleet_compat.model.findings import Fix, finding, fix_of, unknown
from gpufleet_compat.model.status import WORKING, rank
from gpufleet_proto.verdicts_pb2 import Finding, Verdict


def judge_description(description: Description) -> list[Verdict]:
    installation = _installation(description)
    capabilities = description.gpu.capabilities if description.gpu else ("",)
    by_chip = [_judge_on_chip(description, installation, chip) for chip in capabilities]
    verdicts = [_across_chips(readings) for readings in zip(*by_chip, strict=True)]
    not_judged = _not_judged(description, installation)
    on_all = list(findings_on_description(description, installation))
    for verdict in verdicts:
        if verdict.framework and verdict.status in WORKING:
            verdict.findings.extend(
                _relies_on_system_cuda(
                    description, installation, capabilities[-1], verdict.framework
                )
            )
        verdict.not_judged.extend(not_judged)
        add_findings(verdict, [*on_all, *findings_on_python(installation, verdict.framework)])
    return verdicts


def _installation(description: Description, *, nightly_is_early: bool = False) -> Installation:
    os = "windows" if description.os == "windows" else "linux"
    found = resolve(description.lines, os, description.python, nightly_is_early=nightly_is_early)
    # conda's CUDA and cuDNN have become the keys of those names, which a flag may have replaced.
    return replace(found, libraries={})


def _judge_on_chip(
    description: Description, installation: Installation, capability: str
) -> list[Verdict]:
    verdicts = judge(snapshot_of(description, installation, capability))
    if not any(choice.build_is_assumed for choice in installation.choices):
        return verdicts
    early = _installation(description, nightly_is_early=True)
    if early.choices == installation.choices:
        return verdicts
    return list(map(_across_releases, judge(snapshot_of(description, early, capability)), verdicts))


def _not_judged(description: Description, installation: Installation) -> list[str]:
    """With no framework, no rule reads the other packages or the keys on software."""
    if installation.choices:
        return installation.not_judged
    keys = [key for key in ("cuda", "cudnn", "python", "cpu_lacks") if getattr(description, key)]
    return list(dict.fromkeys([*keys, *installation.packages, *installation.not_judged]))


def _relies_on_system_cuda(
    description: Description, installation: Installation, capability: str, framework: str
) -> list[Finding]:
    """Whoever asks for the CUDA extra expects to need no other, yet one is assumed for them."""
    extra = FRAMEWORKS[framework].cuda_extra
    asks = any(c.framework == framework and c.with_cuda for c in installation.choices)
    if description.cuda or not (extra and asks):
        return []
    alone = judge(snapshot_of(replace(description, cuda=NONE), installation, capability))
    return [
        finding(
            "ok",
            "cuda-missing",
            f"It does not find all that [{extra}] should give it. It works only with a CUDA "
            "on the library path, which is assumed here.",
            evidence=found.evidence,
            symptom=found.symptom,
            fix=fix_of(found),
        )
        for verdict in alone
        for found in verdict.findings
        if (verdict.framework, found.cause) == (framework, "cuda-missing")
    ]


def _across_chips(readings: Sequence[Verdict]) -> Verdict:
    return _agreed(
        readings,
        [f"With compute capability {one.compute_capability}" for one in readings],
        f"{readings[0].gpu} was sold with different chips, and it depends on which this is.",
        Fix(
            "Give its compute capability too.", ("nvidia-smi --query-gpu=compute_cap --format=csv",)
        ),
    )


def _across_releases(earlier: Verdict, later: Verdict) -> Verdict:
    earlier.version = later.version
    return _agreed(
        [earlier, later],
        ["Built like the release before it,", "Built like the release that it led to,"],
        "This nightly build lies between two releases, and it depends on which it is like.",
        Fix("Run gpufleet check where it is installed."),
    )


def _agreed(readings: Sequence[Verdict], titles: Sequence[str], summary: str, fix: Fix) -> Verdict:
    """The worst of them if they all work or all fail alike, and otherwise unknown."""
    worst = min(reversed(readings), key=lambda one: rank(one.status))
    statuses = {one.status for one in readings}
    if len(statuses) > 1 and not statuses.issubset(WORKING):
        outcomes = (f"{t} it is {one.status}." for t, one in zip(titles, readings, strict=True))
        either = unknown(summary, *outcomes, fix=fix)
        cause = worst.findings[0]
        either.cause, either.docs, either.component = cause.cause, cause.docs, cause.component
        del worst.findings[:]
        worst.findings.append(either)
        worst.status = either.status
    return worst
