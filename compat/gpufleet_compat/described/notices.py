"""Findings on a list of packages itself, which no rule on installed files can make."""

from collections.abc import Iterator, Sequence

from gpufleet_compat.described.installation import Installation
from gpufleet_compat.model.findings import Fix, finding, unknown
from gpufleet_compat.model.status import rank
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


def findings_on_python(installation: Installation, framework: str) -> Iterator[Finding]:
    """Not `broken`: whoever describes it may have it from conda, or from source."""
    if summary := installation.missing_wheels.get(framework):
        fix = Fix(
            "Use one of those. If you have it from conda or source, run gpufleet check on it."
        )
        yield unknown(summary, cause="package-conflict", fix=fix)
