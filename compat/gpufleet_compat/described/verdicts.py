"""The verdicts on a described stack."""

from collections.abc import Sequence
from dataclasses import replace

from gpufleet_compat.described.description import NONE, Description
from gpufleet_compat.described.installation import Installation, resolve
from gpufleet_compat.described.notices import (
    add_findings,
    findings_on_description,
    findings_on_open_versions,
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
    verdicts = [_across_chips(variants) for variants in zip(*by_chip, strict=True)]
    not_judged = _not_judged(description, installation)
    common = list(findings_on_description(description, installation))
    for verdict in verdicts:
        if verdict.framework in FRAMEWORKS and verdict.status in WORKING:
            framework, chip = verdict.framework, capabilities[-1]
            verdict.findings.extend(_needs_system_cuda(description, installation, chip, framework))
        if verdict.framework in FRAMEWORKS and verdict.status in WORKING:
            _add_open_versions(verdict, installation)
        verdict.not_judged.extend(not_judged)
        add_findings(verdict, [*common, *findings_on_python(installation, verdict.framework)])
    return verdicts


def _add_open_versions(verdict: Verdict, installation: Installation) -> None:
    if installation.is_new:
        add_findings(verdict, [*findings_on_open_versions(installation, verdict.framework)])
        return
    after_keys = len(verdict.assumed) - len(installation.assumed)
    for row in installation.left_to_pip(verdict.framework):
        if row["status"] == "broken":
            open_to = f"pip may pick {row['package']}, with which it fails."
            verdict.assumed.insert(after_keys, f"It has {row['install']}. {open_to}")


def _installation(description: Description, *, nightly_is_early: bool = False) -> Installation:
    os = "windows" if description.os == "windows" else "linux"
    result = resolve(
        description.lines,
        os,
        description.python,
        nightly_is_early=nightly_is_early,
        is_new=description.is_new,
    )
    # conda's CUDA and cuDNN have become the keys of those names, which a flag may have replaced.
    return replace(result, libraries={})


def _judge_on_chip(
    description: Description, installation: Installation, capability: str
) -> list[Verdict]:
    verdicts = judge(snapshot_of(description, installation, capability))
    if not any(build.build_is_assumed for build in installation.builds):
        return verdicts
    early = _installation(description, nightly_is_early=True)
    if early.builds == installation.builds:
        return verdicts
    return list(map(_across_releases, judge(snapshot_of(description, early, capability)), verdicts))


def _not_judged(description: Description, installation: Installation) -> list[str]:
    """Return what no rule read. With no framework, that includes every package and software key."""
    if installation.builds:
        return installation.not_judged
    keys = [key for key in ("cuda", "cudnn", "python", "cpu_lacks") if getattr(description, key)]
    return list(dict.fromkeys([*keys, *installation.packages, *installation.not_judged]))


def _needs_system_cuda(
    description: Description, installation: Installation, capability: str, framework: str
) -> list[Finding]:
    """Return notes if a framework, despite its CUDA extra, works only with the assumed CUDA."""
    extra = FRAMEWORKS[framework].cuda_extra
    has_extra = any(b.framework == framework and b.with_cuda for b in installation.builds)
    if description.cuda or not (extra and has_extra):
        return []
    without_cuda = judge(snapshot_of(replace(description, cuda=NONE), installation, capability))
    return [
        finding(
            "ok",
            "cuda-missing",
            f"It does not find all that [{extra}] should give it. It works only with a CUDA "
            "on the library path, which is assumed here.",
            evidence=missing.evidence,
            symptom=missing.symptom,
            fix=fix_of(missing),
        )
        for verdict in without_cuda
        for missing in verdict.findings
        if (verdict.framework, missing.cause) == (framework, "cuda-missing")
    ]


def _across_chips(verdicts: Sequence[Verdict]) -> Verdict:
    return _consensus(
        verdicts,
        [f"With compute capability {v.compute_capability}" for v in verdicts],
        f"{verdicts[0].gpu} was sold with different chips, and it depends on which this is.",
        Fix(
            "Give its compute capability too.", ("nvidia-smi --query-gpu=compute_cap --format=csv",)
        ),
    )


def _across_releases(earlier: Verdict, later: Verdict) -> Verdict:
    earlier.version = later.version
    return _consensus(
        [earlier, later],
        ["Built like the release before it,", "Built like the release that it led to,"],
        "This nightly build lies between two releases, and it depends on which it is like.",
        Fix("Run gpufleet check where it is installed."),
    )


def _consensus(
    verdicts: Sequence[Verdict], titles: Sequence[str], summary: str, fix: Fix
) -> Verdict:
    """Return the worst verdict, made unknown unless they all work or share one status."""
    worst = min(reversed(verdicts), key=lambda v: rank(v.status))
    statuses = {v.status for v in verdicts}
    if len(statuses) > 1 and not statuses.issubset(WORKING):
        outcomes = (f"{t} it is {v.status}." for t, v in zip(titles, verdicts, strict=True))
        either = unknown(summary, *outcomes, fix=fix)
        first = worst.findings[0]
        either.cause, either.docs, either.component = first.cause, first.docs, first.component
        del worst.findings[:]
        worst.findings.append(either)
        worst.status = either.status
    return worst
