"""The smallest edit to a project's files with which it would run.

Each candidate is written into the files' text, read again and judged, so that what is offered is
what was judged.
"""

import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from typing import NamedTuple

from gpufleet_compat.catalogue import gpu_code, nvidia
from gpufleet_compat.catalogue.addon_fit import companions, fitting_release
from gpufleet_compat.catalogue.published_builds import PublishedBuild, published, releases, series
from gpufleet_compat.catalogue.resolved_build import ResolvedBuild
from gpufleet_compat.described.builds.declared import declared_ranges
from gpufleet_compat.described.facts.environment import has_rules
from gpufleet_compat.described.installation import resolve
from gpufleet_compat.described.requirements.merging import merge
from gpufleet_compat.described.requirements.ranges import can_be_met
from gpufleet_compat.described.text.drafts import Draft
from gpufleet_compat.described.text.mentions import Project
from gpufleet_compat.described.text.package_lines import StackText
from gpufleet_compat.described.text.pyproject import name_in
from gpufleet_compat.fixes import steps
from gpufleet_compat.frameworks import FRAMEWORKS
from gpufleet_compat.frameworks.images import image_named, with_build, with_older_cuda
from gpufleet_compat.model.package_spec import CONDA_CUDAS, PackageSpec
from gpufleet_compat.model.versions import (
    dotted,
    intersect_ranges,
    is_older,
    minor_of,
    release_tuple,
    tagged,
)
from gpufleet_proto.errors import InputError
from gpufleet_proto.verdicts_pb2 import Finding, Step, Verdict

MAX_BUILDS_TRIED = 12
_MAX_FOLLOW_UPS = 2
_FAULTS = ("broken", "degraded", "cpu-only")
# No file of a project has a say in these.
_OF_THE_HOST = ("no-gpu", "driver-missing", "driver-mismatch", "driver-stuck", "driver-drops-gpu")
# What `pip freeze` lists with a framework, and its next release wants in another version.
_PINNED_WITH_IT = re.compile(
    r"cuda-(?:toolkit|bindings)|triton|sympy|tensorboard|tensorflow-estimator"
)
_RELOCK = {"uv.lock": "uv lock", "poetry.lock": "poetry lock", "pixi.lock": "pixi lock"}

# Returns the findings on a stack.
Judge = Callable[[Sequence[StackText]], Sequence[Finding]]


class Machine(NamedTuple):
    """A GPU on which the project should run. What is empty is assumed to suit."""

    os: str
    capability: str
    driver: str


def judge_with_edit(
    texts: Sequence[StackText], system: str, judge: Callable[[Sequence[StackText]], list[Verdict]]
) -> list[Verdict]:
    """Return the verdicts on the texts. Where just one is a project, its fixes are an edit."""
    verdicts = judge(texts)
    findings = [finding for verdict in verdicts for finding in verdict.findings]

    def remaining(edited: Sequence[StackText]) -> list[Finding]:
        after = judge(edited)
        if {verdict.framework for verdict in after} != {verdict.framework for verdict in verdicts}:
            raise InputError("The edit loses a framework.")
        return [finding for verdict in after for finding in verdict.findings]

    machines = {Machine(system, v.compute_capability, v.driver_version) for v in verdicts}
    offer_edit(texts, findings, machines, remaining)
    return verdicts


def offer_edit(
    texts: Sequence[StackText],
    findings: Sequence[Finding],
    machines: Collection[Machine],
    judge: Judge,
) -> None:
    """Make the fix of these findings an edit to the project's files, if one would mend them all."""
    faults = [finding for finding in findings if finding.status in _FAULTS]
    editable = [t for t in texts if t.source and t.lines and not (t.is_report or t.keys)]
    if not faults or len(editable) != 1 or not (source := editable[0].source) or not source.path:
        return
    stack = editable[0]

    def remaining(edited: StackText) -> Sequence[Finding]:
        return judge([edited if text is stack else text for text in texts])

    if all(finding.cause in _OF_THE_HOST for finding in faults):
        return
    try:
        project = Project(source)
        # A new version would need new hashes.
        is_hashed = any("--hash" in text for text in project.files.values())
        draft = None if is_hashed else _search(project, stack, faults, machines, remaining)
    except InputError:
        return
    if draft:
        for finding in faults:
            _set_fix(finding, draft)


def _search(
    project: Project,
    stack: StackText,
    faults: Sequence[Finding],
    machines: Collection[Machine],
    judge: Callable[[StackText], Sequence[Finding]],
) -> Draft | None:
    def findings(files: dict[str, str]) -> Sequence[Finding] | None:
        try:
            return judge(project.read(files))
        except InputError:
            return None

    # What could not be judged before stays so, but an edit may add no doubt of its own.
    doubts = {f.summary for f in findings(project.files) or () if f.status == "unknown"}

    is_broken = any(finding.status != "degraded" for finding in faults)
    # Drafts that run at a cost, for want of a better one.
    slower: list[Draft] = []

    def completed(draft: Draft) -> Draft | None:
        for _ in range(_MAX_FOLLOW_UPS + 1):
            if (after := findings(draft.files())) is None:
                return None
            left = [f for f in after if f.status != "ok" and f.summary not in doubts]
            if not left:
                return draft
            if is_broken and all(finding.status == "degraded" for finding in left):
                slower.append(replace(draft, caveat=left[0].summary))
            if (further := _following(draft, left)) == draft:
                return None
            draft = further
        return None

    os_ = "windows" if {machine.os for machine in machines} == {"windows"} else "linux"
    builds = resolve(stack.lines, os_).builds
    for draft in _drafts(project, builds, faults, machines, os_):
        if draft.files() != project.files and (whole := completed(draft)):
            return whole
    return next(iter(slower), None)


def _drafts(
    project: Project,
    builds: Sequence[ResolvedBuild],
    faults: Sequence[Finding],
    machines: Collection[Machine],
    os: str,
) -> Iterator[Draft]:
    """Yield changes, smallest first: those that keep the frameworks, then the nearest builds."""
    wanted = merge(project.lines, os, None).wanted
    if not builds:
        return
    anchors = {
        build.framework: next(filter(FRAMEWORKS[build.framework].owns, wanted), build.framework)
        for build in builds
    }
    kept = Draft(project, anchors[builds[0].framework])
    image = image_named(project.lines.base_image)
    drivers = {machine.driver for machine in machines if machine.driver}
    newest = max(filter(None, map(nvidia.newest_cuda, drivers)), key=release_tuple, default="")
    if newest and is_older(newest, image.demands_cuda or "0"):
        if older := with_older_cuda(image.name, newest):
            kept = replace(kept, replacements={image.name: older})
            yield kept
    yield _following(kept, faults)
    for name in wanted:
        if has_rules(name) and wanted[name].specifier:
            yield kept.requiring({name: name})
    options = [(build, _to_try(_other_builds(build, project, machines, os))) for build in builds]
    for rank in range(max(len(rows) for _, rows in options)):
        every = kept
        for build, rows in options:
            if rank < len(rows):
                alone = replace(kept, anchor=anchors[build.framework])
                yield _switched(alone, build, rows[rank], wanted, os)
                every = _switched(every, build, rows[rank], wanted, os)
        if len(options) > 1:
            yield every


def _following(draft: Draft, findings: Sequence[Finding]) -> Draft:
    """Return the draft with the other packages that these findings' own fixes would install."""
    asked = {
        name_in(text): text
        for finding in findings
        for step in finding.steps
        if step.action == "install" and not step.index
        for text in step.packages
        if not step.conda or draft.project.mentions(name_in(text))
    }
    # A framework's build is chosen with its companions, and brings NVIDIA's wheels by itself.
    if any(framework.owns(name) for framework in FRAMEWORKS.values() for name in asked):
        return draft
    is_known = draft.project.mentions
    return draft.requiring({k: v for k, v in asked.items() if "nvidia-" not in k or is_known(k)})


def _other_builds(
    build: ResolvedBuild, project: Project, machines: Collection[Machine], os: str
) -> list[PublishedBuild]:
    """Return a build of each series and CUDA that some machine could run, nearest first."""
    framework = FRAMEWORKS[build.framework]
    now = (*release_tuple(build.version), 0, 0, 0)[:3]
    rows = {}
    for distribution in framework.gpu_distributions:
        for row in releases(distribution, os):
            if not row.was_read and series(row.version) == series(dotted(now)):
                # One documented row stands for every patch of its release.
                row = replace(row, version=dotted(now))
            if row.cuda and framework.is_worth_suggesting(row):
                if any(_could_run(row, machine) for machine in machines):
                    is_same = release_tuple(row.version) == now
                    rows[series(row.version), minor_of(row.cuda), is_same] = row

    def distance(row: PublishedBuild) -> tuple[object, ...]:
        major, minor, patch = (*release_tuple(row.version), 0, 0)[:3]
        apart = abs((major - now[0]) * 100 + minor - now[1])
        is_other = (major, minor, patch) != now
        needs_python = bool(_other_python(row, project.python, os))
        return (
            needs_python,
            is_other,
            apart,
            not row.was_read,
            -patch,
            minor < now[1],
            -float(minor_of(row.cuda)),
        )

    return sorted(rows.values(), key=distance)


def _to_try(rows: Sequence[PublishedBuild]) -> list[PublishedBuild]:
    """Return the nearest builds, then the nearest for each other CUDA, which a host may have."""
    tried = list(rows[:MAX_BUILDS_TRIED])
    for row in rows[MAX_BUILDS_TRIED:]:
        if all(minor_of(row.cuda) != minor_of(earlier.cuda) for earlier in tried):
            tried.append(row)
    return tried


def _could_run(row: PublishedBuild, machine: Machine) -> bool:
    """Rule a build out cheaply, so that the few that are judged are likely ones."""
    minimum = nvidia.minimum_driver(row.cuda, "linux" if machine.os == "linux" else "windows")
    if machine.driver and (not minimum or is_older(machine.driver, minimum)):
        return False
    capability = machine.capability
    return not capability or gpu_code.fit(capability, row.sass, row.ptx, row.cuda) == "machine-code"


def _other_python(row: PublishedBuild, python: str | None, os: str) -> str:
    """Return the nearest Python that a build has a wheel for, or "" if `python` will do."""
    pythons = row.pythons or (published(row.distribution, row.version, os) or row).pythons
    if not python or not pythons or minor_of(python) in pythons:
        return ""
    return pythons[0] if is_older(python, pythons[0]) else pythons[-1]


def _switched(
    draft: Draft, build: ResolvedBuild, row: PublishedBuild, wanted: dict[str, PackageSpec], os: str
) -> Draft:
    """Return the draft with this build, and with all that must move together with it."""
    project, framework = draft.project, FRAMEWORKS[build.framework]
    if not project.mentions(draft.anchor):
        image = project.lines.base_image
        other = with_build(image, row)
        return replace(draft, replacements={image: other}) if other else draft
    requirement, *options = framework.pip_arguments(row)
    index = options[-1] if options else ""
    if not index and any(spec.indexes for spec in wanted.values()) and framework.states_variant:
        # The project's index would be asked for it, and must have it.
        index = "".join(framework.index_arguments(f"+{row.variant}")[-1:])
    parts = [name for name in wanted if framework.owns(name)]
    changes = dict.fromkeys(parts, "")
    # The new requirement takes the place of the old one, even under another name.
    changes[name_in(requirement) if name_in(requirement) in parts else parts[0]] = requirement
    version = tagged(row.version, row.variant if index else None)
    for name in companions(framework.name, [name for name in wanted if name not in parts]):
        is_from_index = bool(index) and name in framework.companions
        if wanted[name].specifier or is_from_index or wanted[name].conda_build is not None:
            changes[name] = fitting_release(name, framework.name, version, None, os) or name
    by_pip = frozenset(changes)
    declared = declared_ranges(row, os, project.python, ())
    old = build.row and published(build.row.distribution, build.row.version, "linux")
    wheels = {
        _any_cuda(name_in(text)) for text in (old.requires if old else ()) if "nvidia-" in text
    }
    for name, spec in wanted.items():
        is_condas_cuda = name in (*CONDA_CUDAS, "cudnn", framework.conda_cpu_package)
        if is_condas_cuda or _any_cuda(name) in wheels:
            changes[name] = ""
        elif name not in changes and spec.specifier:
            is_excluded = not can_be_met(intersect_ranges(spec.specifier, declared.get(name, "")))
            if is_excluded or (spec.is_pinned and _PINNED_WITH_IT.fullmatch(name)):
                changes[name] = name
    if (python := _other_python(row, project.python, os)) and project.mentions("python"):
        changes["python"] = f"python=={python}.*"
    return replace(
        draft.requiring(changes), by_pip=draft.by_pip | by_pip, index=index or draft.index
    )


def _any_cuda(name: str) -> str:
    return re.sub(r"-cu\d+$", "", name)


def _set_fix(finding: Finding, draft: Draft) -> None:
    project, files = draft.project, draft.files()
    edits = [step for path, old in project.files.items() for step in _edits(path, old, files[path])]
    paths = " and ".join(dict.fromkeys(step.path for step in edits))
    asked = ", ".join(filter(None, [*draft.replacements.values(), *draft.requirements.values()]))
    advice = f"Edit {paths} to ask for {asked}"
    if any(mention.is_conda for name in draft.by_pip for mention in project.mentions(name)):
        advice += ", with pip's build in place of conda's"
    advice += ". That edit was judged, but no installer has tried it."
    advice += f" It leaves this: {draft.caveat}" if draft.caveat else ""
    for lock in project.locks:
        advice += f" Then renew {lock}"
        tool = _RELOCK.get(os.path.basename(lock))
        advice += f" with `{tool}`." if tool else "."
    finding.fix = advice
    del finding.commands[:], finding.steps[:]
    finding.steps.extend(edits)


def _edits(path: str, old: str, new: str) -> Iterator[Step]:
    """Yield a step for each run of changed lines, with the lines around it that make it unique."""
    before, after = old.splitlines(keepends=True), new.splitlines(keepends=True)
    for context in (0, 1, 3, len(before)):
        groups = SequenceMatcher(None, before, after, autojunk=False).get_grouped_opcodes(context)
        pairs = [
            (
                "".join(before[group[0][1] : group[-1][2]]),
                "".join(after[group[0][3] : group[-1][4]]),
            )
            for group in groups
        ]
        if all(was and old.count(was) == 1 for was, _ in pairs):
            break
    return (steps.edit(path, was, becomes) for was, becomes in pairs)
