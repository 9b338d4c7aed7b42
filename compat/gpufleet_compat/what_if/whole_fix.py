"""Finds the steps after which a whole environment works, by trying them on its Snapshot.

Each rule gives the steps for its own finding. They are applied and judged until none is left.
That takes many judgements, so it is done for `check` and `fix`, and never in `judge`.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from gpufleet_compat.described.facts.environment import has_rules
from gpufleet_compat.fixes import shell, steps
from gpufleet_compat.fixes.installers import name_of
from gpufleet_compat.frameworks import framework_of
from gpufleet_compat.judge.cache_key import without_environments
from gpufleet_compat.judge.snapshot import judge
from gpufleet_compat.model.findings import Fix, advice_of, set_fix
from gpufleet_compat.model.launches import os_of
from gpufleet_compat.model.status import rank
from gpufleet_compat.what_if.step_edits import after
from gpufleet_proto.facts_pb2 import Environment, Snapshot
from gpufleet_proto.verdicts_pb2 import Finding, Step, Verdict

# The most findings whose fixes are combined, and the most that are compared for each place.
_MAX_FIXES, _MAX_COMPARED = 12, 4
# A framework's download is gigabytes, and its release changes what a program does.
_FRAMEWORK_COST = 50


@dataclass
class WholeFix:
    # It has no steps if nothing needs doing, or nothing would help.
    fix: Fix = field(default_factory=lambda: Fix(""))
    # The findings that it mends, and those that stay.
    mended: list[Finding] = field(default_factory=list)
    left: list[Finding] = field(default_factory=list)
    # Why the findings' own steps are not offered.
    obstacle: str = ""


@dataclass
class _State:
    """One environment after the fixes of some findings."""

    snapshot: Snapshot
    fixed: tuple[Finding, ...] = ()

    @cached_property
    def verdicts(self) -> list[Verdict]:
        return [verdict for verdict in judge(self.snapshot) if verdict.environment]

    @cached_property
    def faults(self) -> list[Finding]:
        return _faults(self.verdicts)

    @cached_property
    def open_faults(self) -> list[Finding]:
        """The faults whose steps have not been taken. The effect of some steps cannot be told."""
        taken = [step for finding in self.fixed for step in finding.steps]
        new = {name_of(text) for s in taken if s.action == "install" for text in s.packages}

        def is_taken(step: Step) -> bool:
            is_fresh = step.action == "reinstall" and new.issuperset(map(name_of, step.packages))
            return is_fresh or step in taken

        return [
            fault
            for fault in self.faults
            if not (self.own_steps(fault) and all(map(is_taken, self.own_steps(fault))))
        ]

    @property
    def score(self) -> tuple[int, int, int]:
        """Lower is better: what is broken, all that is wrong, and the size of the change."""
        broken = sum(fault.status != "degraded" for fault in self.open_faults)
        return broken, len(self.open_faults), sum(_cost(f.steps) for f in self.fixed)

    def own_steps(self, finding: Finding) -> list[Step]:
        """Return those of a finding's steps that the owner can have carried out."""
        (environment,) = self.snapshot.environments
        return [
            step
            for step in finding.steps
            if step.action != "admin"
            if step.action == "edit" or shell.lines(environment, os_of(environment), step)
        ]

    def with_fix_of(self, finding: Finding) -> "_State":
        snapshot = self.snapshot
        for step in self.own_steps(finding):
            snapshot = after(snapshot, step)
        return _State(snapshot, (*self.fixed, finding))

    def is_fixable(self, finding: Finding) -> bool:
        """Return whether it has a step to take, other than setting what is set already."""
        return any(
            step.action not in ("set", "prepend") or after(self.snapshot, step) != self.snapshot
            for step in self.own_steps(finding)
        )


def whole_fix(snapshot: Snapshot, environment: Environment) -> WholeFix:
    """Return the smallest fix found for everything in the environment that its owner can fix."""
    alone = without_environments(snapshot)
    alone.environments.append(environment)
    start = _State(alone)
    whole = _fix_from(start, keeps_frameworks=False)
    if not whole.obstacle:
        return whole
    # Where no build suits every GPU, the one that is there can still be mended for its own.
    modest = _fix_from(start, keeps_frameworks=True)
    return modest if modest.fix.steps else whole


def _fix_from(start: _State, *, keeps_frameworks: bool) -> WholeFix:
    end, obstacle = _search(start, keeps_frameworks=keeps_frameworks)
    end = _without_needless(start, end)
    left = end.open_faults
    is_new = [
        f for f in left if f.status == "broken" and _subject(f) not in _subjects(start.faults)
    ]
    if is_new and not obstacle:
        obstacle = f"The steps would break something else: {is_new[0].summary}"
    if end.fixed and not obstacle and (hopeless := _hopeless(end)):
        obstacle = f"No step would make it work while this stays: {hopeless.summary}"
    if obstacle or not end.fixed:
        return WholeFix(left=start.faults, obstacle=obstacle)
    advice = " ".join(dict.fromkeys(map(advice_of, end.fixed)))
    needed = _merged([step for finding in end.fixed for step in start.own_steps(finding)])
    fix = steps.fix(start.snapshot.environments[0], advice, *needed)
    if not fix.steps:
        return WholeFix(left=start.faults, obstacle=fix.advice)
    # A second CPU build stops counting once the first is replaced, but it is not mended.
    excused = {f.summary for v in end.verdicts for f in v.findings if f not in end.faults}
    mended = [
        fault
        for fault in start.faults
        if _subject(fault) not in _subjects(left) and fault.summary not in excused
    ]
    return WholeFix(fix, mended, left)


def give_whole_fixes(snapshot: Snapshot, verdicts: Sequence[Verdict]) -> None:
    """Give each finding that an environment's whole fix mends that fix, in place of its own."""
    for environment in snapshot.environments:
        own = [
            verdict
            for verdict in verdicts
            if (verdict.environment, verdict.owner) == (environment.path, environment.owner)
        ]
        if not any(fault.steps for fault in _faults(own)):
            continue
        whole = whole_fix(snapshot, environment)
        for finding in (finding for verdict in own for finding in verdict.findings):
            if whole.fix.commands and finding in whole.mended:
                set_fix(finding, whole.fix)


def _faults(verdicts: Sequence[Verdict]) -> list[Finding]:
    """Return the findings to mend, worst first. A CPU build beside a GPU build is meant."""
    has_gpu_build = any(v.status != "cpu-only" and v.cuda_version for v in verdicts)
    faults: list[Finding] = []
    for finding in (finding for verdict in verdicts for finding in verdict.findings):
        wants_gpu = finding.cause == "cpu-build" and finding.steps and not has_gpu_build
        if (finding.status in ("broken", "degraded") or wants_gpu) and finding not in faults:
            faults.append(finding)
    return sorted(faults, key=lambda finding: rank(finding.status))


def _search(state: _State, *, keeps_frameworks: bool) -> tuple[_State, str]:
    """Take the best fix until none is left. Also return why that cannot end well, if so."""
    went_away: list[Finding] = []
    for _ in range(_MAX_FIXES):
        fixable = list(filter(state.is_fixable, state.open_faults))
        if keeps_frameworks:
            fixable = [fault for fault in fixable if not any(map(_has_framework, fault.steps))]
        if not fixable:
            return state, ""
        # A new framework can make the other fixes needless, so it is always among those compared.
        fixable.sort(key=lambda fault: -_cost(fault.steps))
        state = min(map(state.with_fix_of, fixable[:_MAX_COMPARED]), key=lambda one: one.score)
        for fault in state.faults:
            if fault.status == "broken" and any(fault.steps == old.steps for old in went_away):
                return state, (
                    f"Its packages need opposite things. {fault.summary} Mending that brings "
                    f"this about: {state.fixed[-1].summary} Give each an environment of its own."
                )
        went_away = [f for f in state.fixed if all(f.steps != now.steps for now in state.faults)]
    return state, f"The fixes did not come to an end in {_MAX_FIXES} rounds."


def _without_needless(start: _State, end: _State) -> _State:
    """Leave out each fix that later ones have made needless."""
    for candidate in end.fixed[:-1]:
        state = start
        for finding in end.fixed:
            if finding is not candidate:
                state = state.with_fix_of(finding)
        if state.score[:2] <= end.score[:2] and len(state.faults) <= len(end.faults):
            end = state
    return end


def _hopeless(end: _State) -> Finding | None:
    """Return a fault that no one can mend, if there is one in every verdict."""
    lasting = [
        fault
        for fault in end.open_faults
        if fault.cause in ("gpu-too-old", "gpu-too-new") and fault.status == "broken"
    ]
    spoils_all = all(any(fault in v.findings for fault in lasting) for v in end.verdicts)
    return lasting[0] if lasting and spoils_all else None


def _subject(finding: Finding) -> tuple[str, str, str]:
    """Return what identifies a fault while the versions in its summary change."""
    return finding.status, finding.cause, finding.distribution


def _subjects(findings: Iterable[Finding]) -> set[tuple[str, str, str]]:
    return set(map(_subject, findings))


def _has_framework(step: Step) -> bool:
    return any(framework_of(name_of(package)) for package in step.packages)


def _cost(needed: Iterable[Step]) -> int:
    return sum(_FRAMEWORK_COST * _has_framework(step) + 1 + len(step.packages) for step in needed)


def _merged(needed: Sequence[Step]) -> list[Step]:
    """Join installs into one command where they can be resolved together."""
    merged: list[Step] = []
    for step in needed:
        last = next((earlier for earlier in reversed(merged) if earlier.packages), None)
        if last and _go_together(last, step):
            names = {*map(name_of, step.packages)}
            kept = [package for package in last.packages if name_of(package) not in names]
            last.packages[:] = [*kept, *step.packages]
        else:
            merged.append(Step.FromString(step.SerializeToString()))
    return merged


def _go_together(first: Step, second: Step) -> bool:
    if (first.conda, first.index, first.path) != (second.conda, second.index, second.path):
        return False
    # Many stacks work outside a framework's pins, which an installer accepts only afterwards.
    names = map(name_of, [*first.packages, *second.packages])
    may_clash = (_has_framework(first) or _has_framework(second)) and any(map(has_rules, names))
    return first.action == second.action == "install" and not may_clash
