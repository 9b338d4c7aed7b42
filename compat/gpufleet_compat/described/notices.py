"""Findings on a list of packages itself, which no rule on installed files can make."""

from collections.abc import Iterator, Sequence

from gpufleet_compat.described.installation import Installation
from gpufleet_compat.model.findings import Fix, finding, unknown
from gpufleet_compat.model.status import rank
from gpufleet_compat.model.versions import is_older
from gpufleet_proto.verdicts_pb2 import Finding, Verdict

_TRY_IT = Fix("Try it on the GPU. Leave these out for a verdict on the rest alone.")


def add_findings(verdict: Verdict, findings: Sequence[Finding]) -> None:
    """Add findings to a verdict, worst first, and let the worst decide its status."""
    ordered = Verdict(findings=sorted([*findings, *verdict.findings], key=lambda f: rank(f.status)))
    del verdict.findings[:]
    verdict.findings.extend(ordered.findings)
    verdict.status = min([verdict.status, *(found.status for found in findings)], key=rank)


def findings_on_list(installation: Installation) -> Iterator[Finding]:
    for conflict in installation.conflicts:
        yield finding(
            "broken",
            "package-conflict",
            "pip cannot install these packages together.",
            evidence=[conflict],
            symptom="ResolutionImpossible",
            fix=Fix("Change one of the two, so that both can be met."),
        )
    for gap in installation.gaps:
        advice = _TRY_IT if installation.choices else Fix("Name TensorFlow, PyTorch or JAX too.")
        yield unknown(gap, fix=advice)


def no_wheel_for_python(verdict: Verdict, python: str | None) -> Iterator[Finding]:
    """Only a notice: whoever describes it may have it from conda, or from source."""
    supported = verdict.would_work.get("python", "")
    oldest, _, newest = supported.partition(" to ")
    if python and (is_older(python, oldest) or is_older(newest, python)):
        yield finding(
            "ok",
            "package-conflict",
            f"pip has no wheel of it for Python {python}. The verdict assumes that you have one.",
            evidence=[f"Its wheels are for Python {supported}."],
            symptom="No matching distribution found",
            fix=Fix(f"Use Python {newest}."),
        )
