"""The smallest edit to a project's files with which it would run.

Each candidate is written into the files' text, read again and judged, so that what is offered is
what was judged.
"""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from difflib import SequenceMatcher

from gpufleet_compat.described.installation import resolve
from gpufleet_compat.described.text.drafts import Draft
from gpufleet_compat.described.text.mentions import Project
from gpufleet_compat.described.text.stack_text import StackText
from gpufleet_compat.fixes import steps
from gpufleet_compat.what_if.project_edits import Machine, candidate_drafts, with_fixes_of
from gpufleet_proto.errors import InputError
from gpufleet_proto.verdicts_pb2 import Finding, Step, Verdict

_MAX_FOLLOW_UPS = 2
_FAULTS = ("broken", "degraded", "cpu-only")
# No file of a project has a say in these.
_OF_THE_HOST = ("no-gpu", "driver-missing", "driver-mismatch", "driver-stuck", "driver-drops-gpu")
_RELOCK = {"uv.lock": "uv lock", "poetry.lock": "poetry lock", "pixi.lock": "pixi lock"}

# Returns the findings on a stack.
Judge = Callable[[Sequence[StackText]], Sequence[Finding]]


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
            if (further := with_fixes_of(draft, left)) == draft:
                return None
            draft = further
        return None

    os_ = "windows" if {machine.os for machine in machines} == {"windows"} else "linux"
    builds = resolve(stack.lines, os_).builds
    for draft in candidate_drafts(project, builds, faults, machines, os_):
        if draft.files() != project.files and (whole := completed(draft)):
            return whole
    return next(iter(slower), None)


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
