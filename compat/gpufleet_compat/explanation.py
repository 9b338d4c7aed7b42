"""Explains a log, with the remedy that `check` gives for the stack that the log shows."""

from collections.abc import Iterable, Iterator

from gpufleet_compat.catalogue.published_builds import PublishedBuild, releases
from gpufleet_compat.frameworks import FRAMEWORKS
from gpufleet_compat.logs import diagnose
from gpufleet_compat.logs.signature import LoggedStack
from gpufleet_compat.model.findings import Fix, advice_of, set_fix
from gpufleet_compat.model.status import WORKING
from gpufleet_compat.model.versions import prefix_matches, release_tuple
from gpufleet_proto.errors import InputError
from gpufleet_proto.verdicts_pb2 import Finding, Verdict

# "No kernel image" does not say which way the GPU and the build differ.
_NO_CODE = ("gpu-too-old", "gpu-too-new")


def explain(parts: Iterable[str]) -> list[Finding]:
    """Return findings: fatal, then side issues, then notices. `parts` may be cut anywhere."""
    found = diagnose(parts)
    for finding, stack in found:
        if stack:
            _give_remedy(finding, stack)
    return [finding for finding, _ in found]


def _give_remedy(finding: Finding, stack: LoggedStack) -> None:
    """Replace the fix with that of `judge`, if it finds the same fault."""
    is_exact = bool(stack.packages)
    lacks_code = finding.cause in _NO_CODE
    packages = list(stack.packages) or _likeliest_packages(stack, finding.cause)
    if not packages or (lacks_code and not stack.capability):
        return
    causes = _NO_CODE if lacks_code and is_exact else (finding.cause,)
    verdicts = _judge(stack, packages)
    for judged in (f for verdict in verdicts for f in verdict.findings):
        if judged.cause in causes and judged.status not in ("unknown", "ok"):
            if judged.cause != finding.cause:
                finding.cause, finding.docs = judged.cause, judged.docs
                finding.summary = judged.summary
            advice = " ".join([advice_of(judged), *_assumptions(stack, packages, finding)])
            set_fix(finding, Fix(advice, tuple(judged.commands)))
            return
    if lacks_code and is_exact and verdicts and all(v.status in WORKING for v in verdicts):
        finding.summary = f"Some code does not run on this GPU, although {packages[0]} does."
        set_fix(finding, Fix("Compile the extension that failed again on this GPU, or replace it."))


def _likeliest_packages(stack: LoggedStack, cause: str) -> list[str]:
    """Return the requirements of a published build that fits what the log shows."""
    framework = FRAMEWORKS[stack.framework]
    rows = [
        row
        for distribution in framework.gpu_distributions
        for row in releases(distribution, stack.os)
        if row.cuda and _fits(row, stack)
    ]
    # The first build of a kind is the one whose fix asks least of the rest of the machine.
    is_of_a_kind = stack.targets or stack.built_for_cuda
    pick = min if stack.built_for_cudnn or (cause == "gpu-too-new" and is_of_a_kind) else max
    row = pick(rows, key=lambda row: (release_tuple(row.version), row.was_read), default=None)
    if not row:
        return []
    packages = [f"{row.distribution}=={row.version}{f'+{row.variant}' if row.variant else ''}"]
    if framework.name not in framework.gpu_distributions:
        packages.append(f"{framework.name}=={row.version}")
    return packages


def _fits(row: PublishedBuild, stack: LoggedStack) -> bool:
    versions = (stack.built_for_cuda, row.cuda), (stack.built_for_cudnn, row.cudnn)
    return (
        all(built and prefix_matches(built, shown) for shown, built in versions if shown)
        and (not stack.targets or set(stack.targets) == set(row.sass))
        and (not stack.python or not row.pythons or stack.python in row.pythons)
    )


def _judge(stack: LoggedStack, packages: list[str]) -> list[Verdict]:
    # Most logs need no judging, and loading the rules takes longer than reading a short one.
    from gpufleet_compat.described.description import describe
    from gpufleet_compat.described.verdicts import judge_description

    keys = {
        "os": stack.os,
        "python": stack.python,
        "compute_capability": stack.capability,
        "driver": stack.driver,
        "cudnn": stack.loaded_cudnn,
        "packages": packages,
    }
    try:
        return judge_description(describe([keys]))
    except InputError:
        # A log can name any version. Its signature's own advice then stands.
        return []


def _assumptions(stack: LoggedStack, packages: list[str], finding: Finding) -> Iterator[str]:
    if not stack.packages:
        yield f"The log names no release, so {packages[0]} stood in for it."
    if finding.cause in (*_NO_CODE, "driver-too-old", "cpu-build"):
        shown = {"GPU": stack.capability, "driver": stack.driver}
        if absent := [name for name, value in shown.items() if not value]:
            yield f"The log does not show the {' or the '.join(absent)}, so that was not judged."
    yield "On that machine, gpufleet fix works from what is really installed."
