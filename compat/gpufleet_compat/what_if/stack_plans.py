"""A plan's work on one stack: a host with one environment, or none.

The server runs these functions in worker processes, so they take and return plain values.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from gpufleet_compat.diff.snapshots import JudgedSnapshot
from gpufleet_compat.judge.snapshot import judge_with
from gpufleet_compat.model.findings import advice_and_dockerfile_lines
from gpufleet_compat.model.status import grouped_by_outcome
from gpufleet_compat.what_if.driver_intervals import ENVIRONMENT, in_brief, prediction_in, trials_in
from gpufleet_compat.what_if.edits import HOST, Prediction, WhatIf
from gpufleet_compat.what_if.safe_drivers import Trial, driver_fails, try_branches
from gpufleet_compat.what_if.whole_fix import whole_fix
from gpufleet_proto.driver_intervals_pb2 import DriverIntervals
from gpufleet_proto.facts_pb2 import Snapshot
from gpufleet_proto.verdicts_pb2 import Verdict

# How the rules offer another driver, which is no fix for this one.
_OTHER_DRIVER = " Or keep it:"
_NO_FIX = "No fix was found. Move to a release that suits this driver, or remove it."


class Change(NamedTuple):
    """A verdict that would change, in brief."""

    outcome: str
    in_environment: bool
    gpu_id: str
    status: str
    # The summary of its worst finding. Empty if it would be ok.
    reason: str
    # The verdict as `in_brief` gives it, serialised.
    brief: bytes


class StackEffect(NamedTuple):
    """A Prediction in brief. Stacks that fare alike have equal ones."""

    applies: bool
    # The environment's changes, in a group for each outcome.
    groups: tuple[tuple[Change, ...], ...]
    on_gpus: tuple[Change, ...]
    # By HOST or ENVIRONMENT, why it could not be judged.
    not_judged: tuple[tuple[str, str], ...]
    releases: frozenset[str]


class StackBranches(NamedTuple):
    trials: dict[int, Trial]
    driver_fails: bool
    releases: frozenset[str] = frozenset()


@dataclass(frozen=True)
class _JudgedEarlier(JudgedSnapshot):
    """A stack whose environment's verdicts are at hand."""

    serialised: Sequence[bytes] = ()

    @cached_property
    def verdicts(self) -> list[Verdict]:
        # An image is compared at rest, which is not how it was judged.
        if not (self.serialised and self.snapshot.environments):
            return JudgedSnapshot(self.snapshot).verdicts
        return judge_with(self.snapshot, lambda *_: map(Verdict.FromString, self.serialised))


def effect_on(
    what_if: WhatIf, stack: Snapshot, is_named: bool, verdicts: Sequence[bytes]
) -> StackEffect:
    """Judge an edit's effect. `verdicts` are the environment's present ones, if they are known."""
    prediction = what_if.predict(_JudgedEarlier(stack, verdicts), is_named=is_named)
    return _effect(replace(prediction, verdicts=list(map(in_brief, prediction.verdicts))))


def effect_in(driver: str, intervals: bytes) -> StackEffect | None:
    """Look a driver's effect up. Return None if it has to be judged."""
    prediction = prediction_in(DriverIntervals.FromString(intervals), driver)
    return _effect(prediction) if prediction else None


def branches_on(
    what_if: WhatIf, stack: Snapshot, is_named: bool, verdicts: Sequence[bytes]
) -> StackBranches:
    edited = what_if.edited(stack, is_named=is_named)
    trials = try_branches(_JudgedEarlier(stack, verdicts), edited, what_if.edits[0].edit.module)
    return StackBranches(trials, driver_fails(stack), frozenset(edited.releases))


def branches_in(intervals: bytes) -> StackBranches:
    stored = DriverIntervals.FromString(intervals)
    return StackBranches(trials_in(stored), stored.driver_fails)


def verdicts_after(
    what_if: WhatIf, stack: Snapshot, is_named: bool, changes: Sequence[Change]
) -> list[bytes]:
    """Return the whole verdicts that these changes stand for, serialised."""
    verdicts = _verdicts(what_if.edited(stack, is_named=is_named).snapshot, changes)
    return [verdict.SerializeToString() for verdict in verdicts]


def fix_after(what_if: WhatIf, stack: Snapshot, is_named: bool, change: Change) -> list[str]:
    """Return the advice and then the commands for what would break. An environment's are tried."""
    snapshot = what_if.edited(stack, is_named=is_named).snapshot
    advice, commands = _NO_FIX, []
    if change.in_environment and snapshot.environments:
        whole = whole_fix(snapshot, snapshot.environments[0])
        if whole.fix.commands and all(fault.status != "broken" for fault in whole.left):
            advice, commands = whole.fix.advice, list(whole.fix.commands)
    else:
        (verdict,) = _verdicts(snapshot, [change])
        advice, *commands = advice_and_dockerfile_lines(verdict.findings[0])
    return [advice.partition(_OTHER_DRIVER)[0], *commands]


def by_outcome(changes: Iterable[Change]) -> tuple[tuple[Change, ...], ...]:
    groups: dict[str, list[Change]] = {}
    for change in changes:
        groups.setdefault(change.outcome, []).append(change)
    return tuple(map(tuple, groups.values()))


def _effect(prediction: Prediction) -> StackEffect:
    changes = [
        Change(outcome, bool(v.environment), v.gpu_id, v.status, _reason(v), v.SerializeToString())
        for outcome, group in grouped_by_outcome(prediction.verdicts).items()
        for v in group
    ]
    return StackEffect(
        prediction.applies,
        by_outcome(change for change in changes if change.in_environment),
        tuple(change for change in changes if not change.in_environment),
        tuple(
            (HOST if p == HOST else ENVIRONMENT, why) for p, why in prediction.not_judged.items()
        ),
        frozenset(prediction.releases),
    )


def _reason(verdict: Verdict) -> str:
    return "" if verdict.status == "ok" else verdict.findings[0].summary


def _verdicts(snapshot: Snapshot, changes: Sequence[Change]) -> list[Verdict]:
    after = JudgedSnapshot(snapshot)
    # The changes are all the environment's, or all on GPUs alone.
    listed = [*([] if changes[0].in_environment else after.gpu_verdicts), *after.verdicts]
    by_key = {(bool(v.environment), v.framework, v.gpu_id): v for v in listed}
    verdicts = []
    for brief in (Verdict.FromString(change.brief) for change in changes):
        verdicts.append(by_key[bool(brief.environment), brief.framework, brief.gpu_id])
        verdicts[-1].was = brief.was
    return verdicts
