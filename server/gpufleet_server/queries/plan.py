"""What a change would do to the fleet.

Each distinct stack's effect is first found in brief: looked up in its driver intervals, or else
judged in the pool. A table needs no more. Whole verdicts are made afterwards, if asked for.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cache, partial
from operator import attrgetter
from typing import TypeVar

from gpufleet_compat.model.status import NO_SAFE_DRIVER, NOT_JUDGED, OUTCOMES
from gpufleet_compat.what_if import stack_plans
from gpufleet_compat.what_if.edit_parser import SINGLE_FIELDS, FieldError
from gpufleet_compat.what_if.edits import HOST, WhatIf, matches_environment
from gpufleet_compat.what_if.safe_drivers import safe_among
from gpufleet_compat.what_if.stack_plans import Change, StackBranches, StackEffect
from gpufleet_compat.what_if.summary import Subject, Summariser
from gpufleet_proto import fleet_pb2 as pb
from gpufleet_proto.images import image_in
from gpufleet_proto.verdicts_pb2 import Verdict
from gpufleet_server.fleet.cache import Fleet
from gpufleet_server.fleet.filters import Filter
from gpufleet_server.fleet.host import HostView
from gpufleet_server.queries.plan_results import Effect, HostResult, Target
from gpufleet_server.runtime.pacing import paced
from gpufleet_server.verdict_cache.stacks import EnvironmentVerdicts

T = TypeVar("T")

_Targets = list[tuple[EnvironmentVerdicts, Target]]


class Plan:
    """A what-if query over the fleet. Raises InputError if it is invalid."""

    def __init__(self, fleet: Fleet, request: pb.PlanRequest) -> None:
        self.asks_for_drivers = request.safe_drivers or not request.edit.ListFields()
        if self.asks_for_drivers and request.edit.HasField("driver"):
            raise FieldError("driver", "The search for safe drivers tries each one. Leave it out.")
        what_if = self.what_if = WhatIf([request.edit])
        for error in what_if.edits[0].uncatalogued:
            raise error
        self._edit, self.doubts = what_if.edits[0].edit, what_if.edits[0].doubts
        self._patterns, self._is_brief = list(request.edit.environments), request.brief
        self._is_host_wide = any(getattr(self._edit, name) for name in SINGLE_FIELDS)
        self._wanted = Filter(request.selection).refusing("plan", "statuses", "software")
        self._alias, self._verdicts = cache(fleet.privacy.alias), fleet.verdicts
        self._targets = {
            host: targets
            for host in paced(fleet.select(self._wanted))
            if (host.cards or not self.asks_for_drivers) and (targets := self._targets_on(host))
        }
        for pattern in self._patterns:
            self._require_environment(pattern)
        self._summariser = Summariser(what_if)
        self.hosts = self._evaluated()

    def _evaluated(self) -> list[HostResult]:
        names = [field.name for field, _ in self._edit.ListFields()]
        if self.asks_for_drivers:
            look_up = None if names else stack_plans.branches_in
            return self._each_host(self._branches, look_up, stack_plans.branches_on)
        in_intervals = partial(stack_plans.effect_in, self._edit.driver)
        return self._each_host(
            self._effects, in_intervals if names == ["driver"] else None, stack_plans.effect_on
        )

    def summary(self) -> pb.PlanSummary:
        summary = self._summariser.summary()
        if self.asks_for_drivers:
            owners = " and ".join(sorted(self._wanted.owners))
            whose = f", for the environments of {owners} alone" if owners else ""
            summary.assumed.append(f"The latest driver of each branch is tried in turn{whose}.")
        return summary

    def verdicts(self, effects: Sequence[Effect]) -> Iterator[list[Verdict]]:
        """Yield the verdicts of each effect: in brief if that was asked for, or else judged."""
        if self._is_brief:
            yield from (effect.brief_verdicts() for effect in paced(effects))
            return
        judge = partial(stack_plans.verdicts_after, self.what_if)
        found = self.map(judge, [(effect.target, effect.changes) for effect in effects])
        for effect in paced(effects, "Judged {} environments that would change"):
            yield effect.host.of(effect.judged, next(found))

    def map(self, function: Callable[..., T], jobs: Sequence[tuple[Target, object]]) -> Iterator[T]:
        """Yield `function(snapshot, is_named, argument)` for each job. Equal jobs are done once."""
        left, held = Counter(jobs), {}
        targets, arguments = [target for target, _ in left], [argument for _, argument in left]
        results = self._judged(function, targets, arguments)
        for job in jobs:
            if job not in held:
                held[job] = next(results)
            left[job] -= 1
            yield held[job] if left[job] else held.pop(job)

    def _judged(
        self, function: Callable[..., T], targets: list[Target], arguments: Iterable[object]
    ) -> Iterator[T]:
        stacks, named = [t.stack for t in targets], [t.is_named for t in targets]
        return self._verdicts.map(function, stacks, named, arguments)

    def _targets_on(self, host: HostView) -> _Targets:
        """Return the environments that are asked about, or the bare host if it has none."""
        environments = [judged for judged in host.verdicts.listed if judged.path]
        return [
            (judged, self._target(host, judged))
            for judged in environments or [host.verdicts.bare]
            if self._wanted.owner(self._alias(judged.owner))
        ]

    def _target(self, host: HostView, judged: EnvironmentVerdicts) -> Target:
        is_named = bool(self._patterns) and _is_named(self._patterns, host, judged)
        only_packages = not self._is_host_wide and not self.asks_for_drivers
        # Packages reach no image, and no environment but those named, so the bare host stands in.
        if only_packages and (image_in(judged.path) or (self._patterns and not is_named)):
            return Target(host.verdicts.bare.stack, False)
        return Target(judged.stack, is_named)

    def _require_environment(self, pattern: str) -> None:
        if not any(
            _is_named([pattern], host, judged)
            for host, targets in self._targets.items()
            for judged, _ in targets
        ):
            raise FieldError("environment", f"No environment there is called '{pattern[:200]}'.")

    def _each_host(
        self,
        evaluate: Callable[[HostView, _Targets, list[T]], HostResult],
        look_up: Callable[[bytes], T | None] | None,
        judge: Callable[..., T],
    ) -> list[HostResult]:
        """Evaluate each host, from what is looked up or else judged of its stacks."""
        distinct = list(dict.fromkeys(t for targets in self._targets.values() for _, t in targets))
        # What earlier rules stored cannot be compared with what these rules say.
        outdated = {t for host, own in self._targets.items() if host.is_outdated for _, t in own}
        found: dict[Target, T] = {}
        if look_up:
            current = [target for target in distinct if target not in outdated]
            intervals = self._verdicts.driver_intervals(target.stack for target in current)
            results = map(cache(look_up), paced(intervals, "Looked up {} stacks", len(current)))
            found = {t: result for t, result in zip(current, results, strict=True) if result}
        rest = [target for target in distinct if target not in found]
        read = self._verdicts.serialised(t.stack for t in rest if t not in outdated)
        stored = ([] if target in outdated else next(read) for target in rest)
        judged = self._judged(partial(judge, self.what_if), rest, stored)
        hosts = []
        for host, targets in paced(self._targets.items(), "Judged {} hosts"):
            # They come in the order in which the hosts first have them.
            for _, target in targets:
                if target not in found:
                    found[target] = next(judged)
            hosts.append(evaluate(host, targets, [found[target] for _, target in targets]))
        return hosts

    def _effects(self, host: HostView, targets: _Targets, found: list[StackEffect]) -> HostResult:
        result = HostResult(host, any(one.applies for one in found))
        result.effects = [
            Effect(self._alias(judged.owner), host, judged, target, changes)
            for (judged, target), one in zip(targets, found, strict=True)
            for changes in one.groups
        ]
        if not self._wanted.owners:
            result.effects += [
                Effect("", host, host.verdicts.bare, targets[0][1], changes)
                for changes in stack_plans.by_outcome(_on_gpus_alone(found))
            ]
        unjudged = list(self._not_judged(host, targets, [one.not_judged for one in found]))
        result.not_judged = _why_not_judged(host, unjudged)
        subjects = [subject for _, subject in unjudged] + [
            self._subject(e.outcome, host, e.judged, {c.reason for c in e.changes if c.reason})
            for e in result.effects
        ]
        self._summariser.add_host(subjects, result.applies, (r for o in found for r in o.releases))
        return result

    def _branches(
        self, host: HostView, targets: _Targets, found: list[StackBranches]
    ) -> HostResult:
        safe = safe_among([one.trials for one in found], found[0].driver_fails)
        # Where branches give different reasons, the oldest's stands.
        reasons = [
            {p: why for b in reversed(safe) for p, why in one.trials[b].not_judged.items()}.items()
            for one in found
        ]
        unjudged = list(self._not_judged(host, targets, reasons))
        subjects = [subject for _, subject in unjudged]
        if not safe:
            subjects.append(Subject(NO_SAFE_DRIVER, None, ()))
        self._summariser.add_host(subjects, True, (r for one in found for r in one.releases))
        return HostResult(host, safe_branches=safe, not_judged=_why_not_judged(host, unjudged))

    def _not_judged(
        self, host: HostView, targets: _Targets, reasons: Sequence[Collection[tuple[str, str]]]
    ) -> Iterator[tuple[EnvironmentVerdicts, Subject]]:
        if not any(reasons):
            return
        by_place = list(map(dict, reasons))
        for (judged, _), places in zip(targets, by_place, strict=True):
            if own := [reason for place, reason in places.items() if place != HOST]:
                yield judged, self._subject(NOT_JUDGED, host, judged, own)
        if all(HOST in places for places in by_place):
            bare = host.verdicts.bare
            yield bare, self._subject(NOT_JUDGED, host, bare, [by_place[0][HOST]])

    def _subject(
        self, outcome: str, host: HostView, judged: EnvironmentVerdicts, reasons: Iterable[str]
    ) -> Subject:
        shown = [host.shown_text(judged.identity.restore_text(reason)) for reason in reasons]
        return Subject(outcome, self._alias(judged.owner) if judged.path else None, shown)


def by_outcome(results: Iterable[HostResult]) -> dict[str, list[Effect]]:
    """Group the effects by outcome, each group sorted by owner and then by host."""
    grouped: dict[str, list[Effect]] = {outcome: [] for outcome in OUTCOMES}
    for result in results:
        for effect in result.effects:
            grouped[effect.outcome].append(effect)
    return {outcome: sorted(group, key=attrgetter("owner")) for outcome, group in grouped.items()}


def _is_named(patterns: Sequence[str], host: HostView, judged: EnvironmentVerdicts) -> bool:
    path, label, _ = host.shown(judged)
    return bool(path) and matches_environment(patterns, path, label)


def _on_gpus_alone(found: list[StackEffect]) -> list[Change]:
    """Return the changes on the GPUs whose failure no environment's verdict reports."""
    return [
        change
        for change in found[0].on_gpus
        if all(any(other.gpu_id == change.gpu_id for other in one.on_gpus) for one in found)
    ]


def _why_not_judged(
    host: HostView, unjudged: Iterable[tuple[EnvironmentVerdicts, Subject]]
) -> list[str]:
    return [
        f"{host.shown(judged)[1]} ({subject.owner}): {reason}" if subject.owner else reason
        for judged, subject in unjudged
        for reason in subject.reasons
    ]
