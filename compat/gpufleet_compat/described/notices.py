"""Findings on a description itself, which no rule on installed files can make."""

from collections.abc import Iterator, Sequence

from gpufleet_compat.catalogue.known_failures import how_known
from gpufleet_compat.described.description import NONE, Description
from gpufleet_compat.described.installation import Installation
from gpufleet_compat.described.known_releases import is_far_beyond_catalogue
from gpufleet_compat.fixes import steps
from gpufleet_compat.frameworks import FRAMEWORKS
from gpufleet_compat.model.findings import Fix, finding, unknown
from gpufleet_compat.model.status import Status, rank
from gpufleet_proto.facts_pb2 import Environment
from gpufleet_proto.verdicts_pb2 import Finding, Verdict

*_TITLES, _LAST_TITLE = (fw.title for fw in FRAMEWORKS.values() if fw.gpu_distributions)
# The frameworks that can be judged from the catalogue, for messages.
ANY_FRAMEWORK = f"{', '.join(_TITLES)} or {_LAST_TITLE}"

_NAME_ONE = Fix(f"Name {ANY_FRAMEWORK} too.")
_TRY_IT = Fix("Try it on the GPU. Leave these out for a verdict on the rest alone.")


def add_findings(verdict: Verdict, findings: Sequence[Finding]) -> None:
    """Add findings to a verdict, worst first, and let the worst decide its status."""
    ordered = Verdict(findings=sorted([*findings, *verdict.findings], key=lambda f: rank(f.status)))
    del verdict.findings[:]
    verdict.findings.extend(ordered.findings)
    verdict.status = min([verdict.status, *(f.status for f in findings)], key=rank)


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
        yield unknown(gap, fix=_TRY_IT if installation.builds else _NAME_ONE)


def findings_on_python(installation: Installation, framework: str) -> Iterator[Finding]:
    """Yield `unknown` if pip has no wheel for this Python. conda or a source build may work."""
    if summary := installation.missing_wheels.get(framework):
        fix = Fix(
            "Use one of those. If you have it from conda or source, run gpufleet check on it."
        )
        yield unknown(summary, cause="package-conflict", fix=fix)


def findings_on_open_versions(installation: Installation, framework: str) -> Iterator[Finding]:
    """Yield a finding where the release that pip picks today is known to break the framework."""
    for row in installation.left_to_pip(framework):
        # Another package of the list, or an older Python, may hold it back.
        is_certain = not installation.not_judged and not installation.addons
        is_certain &= bool(installation.python) or "package_python" not in row
        in_doubt: Status = "unknown" if row["status"] == "broken" else "ok"
        status: Status = row["status"] if is_certain else in_doubt
        summary = (
            f"pip {'picks' if is_certain else 'may pick'} {row['package']}, as it is left open."
        )
        yield finding(
            status,
            row["cause"],
            summary,
            evidence=[f"{FRAMEWORKS[framework].title}: {row['summary']}", how_known(row)],
            symptom=row["symptom"],
            fix=steps.fix(
                Environment(kind="described"),
                f"Add {row['install']}.",
                steps.install(row["install"]),
            ),
        )


def findings_on_description(
    description: Description, installation: Installation
) -> Iterator[Finding]:
    yield from findings_on_list(installation)
    for key in ("driver", "kernel_module", "cuda", "cudnn"):
        if (version := getattr(description, key)) and is_far_beyond_catalogue(key, version):
            yield unknown(
                f"'{key}' is {version}, which is far newer than any in the catalogue.",
                fix=Fix("Check that version. If it is right, upgrade gpufleet."),
            )
    yield from _unjudged_parts(description, installation)


def _unjudged_parts(description: Description, installation: Installation) -> Iterator[Finding]:
    if installation.builds:
        architecture = description.machine.host.architecture if description.machine else ""
        if architecture not in ("", "x86_64"):
            yield unknown(
                f"The catalogue's builds are for x86_64, and this machine is {architecture}.",
                fix=Fix("Install the packages, and run gpufleet check on that environment."),
            )
        return
    if installation.gaps:
        return
    names_cuda = description.cuda not in (None, NONE) or description.cudnn not in (None, NONE)
    names_hardware = bool(
        description.gpu or description.driver or description.kernel_module or description.machine
    )
    if description.lines or names_cuda:
        summary = "Packages, CUDA and cuDNN are judged only with a framework, and none is named."
        yield unknown(summary, fix=_NAME_ONE)
    elif description.has_gpu and not names_hardware:
        yield unknown("Nothing was judged.", fix=Fix("Name a GPU, a driver or a framework."))
