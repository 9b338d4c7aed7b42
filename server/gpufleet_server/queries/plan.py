"""What a change would do to the fleet. Each distinct stack is edited and judged once."""

from collections import ChainMap, Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from operator import attrgetter
from typing import NamedTuple

from gpufleet_compat.model.findings import advice_of
from gpufleet_compat.model.status import NO_SAFE_DRIVER, NOT_JUDGED, OUTCOMES, grouped_by_outcome
from gpufleet_compat.what_if.edit_parser import FieldError
from gpufleet_compat.what_if.edits import HOST, Prediction, WhatIf, matches_environment
from gpufleet_compat.what_if.safe_drivers import Trial, safe_branches, try_branches
from gpufleet_compat.what_if.summary import Subject, Summariser, reasons_of
from gpufleet_proto import fleet_pb2 as pb
from gpufleet_proto.errors import InputError
from gpufleet_proto.verdicts_pb2 import Finding, Verdict
from gpufleet_server.fleet.cache import Fleet
from gpufleet_server.fleet.filters import Filter
from gpufleet_server.fleet.host import HostView
from gpufleet_server.queries.plan_results import Effect, HostResult
from gpufleet_server.queries.rollout import Sorter, is_rollout
from gpufleet_server.runtime.pacing import paced
from gpufleet_server.verdict_cache.cache import (
    CachedJudgedSnapshot,
    CachedVerdicts,
    EnvironmentVerdicts,
)


class _Change(NamedTuple):
    """Verdicts on one stack that have the same outcome."""

    outcome: str
    serialised: list[bytes]
    reasons: list[str]


class Plan:
    """A what-if query over the fleet. Raises InputError if it is invalid."""

    def __init__(self, fleet: Fleet, request: pb.PlanRequest) -> None:
        self._edit, self._is_brief = request.edit, request.brief
        self.asks_for_drivers = request.safe_drivers or not request.edit.ListFields()
        if self.asks_for_drivers and request.edit.HasField("driver"):
            raise FieldError("driver", "The search for safe drivers tries each one. Leave it out.")
        what_if = self.what_if = WhatIf([request.edit])
        for error in what_if.edits[0].uncatalogued:
            raise error
        self.doubts = what_if.edits[0].doubts
        self._wanted = Filter(request.selection).refusing("plan", "statuses", "software")
        self._alias, self._hide = cache(fleet.privacy.alias), fleet.privacy.text
        self._hosts = [
            host
            for host in fleet.select(self._wanted)
            if self._targets(host) and (host.cards or not self.asks_for_drivers)
        ]
        self.host_count = len(self._hosts)
        for pattern in request.edit.environments:
            self._require_environment(pattern)
        self._summariser = Summariser(what_if)
        self._predict, self._try = cache(self._predict_stack), cache(self._try_stack)

    def hosts(self) -> Iterator[HostResult]:
        """Evaluate the hosts lazily, adding each to the summary."""
        evaluate = self._branches if self.asks_for_drivers else self._effects
        return (evaluate(host, self._targets(host)) for host in paced(self._hosts))

    def summary(self) -> pb.PlanSummary:
        """Return the summary of the hosts evaluated so far."""
        summary = self._summariser.summary()
        if self.asks_for_drivers:
            owners = " and ".join(sorted(self._wanted.owners))
            whose = f", for the environments of {owners} alone" if owners else ""
            summary.assumed.append(f"The latest driver of each branch is tried in turn{whose}.")
        return summary

    def _targets(self, host: HostView) -> list[EnvironmentVerdicts]:
        """Return the environments that are asked about, or the bare host if it has none."""
        environments = [judged for judged in host.verdicts.listed if judged.path]
        return [
            judged
            for judged in environments or [host.verdicts.bare]
            if self._wanted.owner(self._alias(judged.owner))
        ]

    def _require_environment(self, pattern: str) -> None:
        if not any(
            _is_named([pattern], host, judged)
            for host in self._hosts
            for judged in self._targets(host)
        ):
            raise FieldError("environment", f"No environment there is called '{pattern[:200]}'.")

    def in_edit(self, host: HostView, judged: EnvironmentVerdicts) -> bool:
        """Return True if the edit names this environment. A cached stack has no path to match."""
        return bool(self._edit.environments) and _is_named(self._edit.environments, host, judged)

    def _effects(self, host: HostView, targets: list[EnvironmentVerdicts]) -> HostResult:
        results = [self._predict(judged.stack, self.in_edit(host, judged)) for judged in targets]
        predictions = [prediction for prediction, _ in results]
        changed = [(judged, changes) for judged, (_, changes) in zip(targets, results, strict=True)]
        if not self._wanted.owners:
            changed.append((host.verdicts.bare, self._changes(_on_gpus_alone(predictions))))
        result = HostResult(host, any(prediction.applies for prediction in predictions))
        unjudged = list(self._not_judged(host, targets, [p.not_judged for p in predictions]))
        subjects = [subject for _, subject in unjudged]
        result.not_judged = [
            f"{host.shown(judged)[1]} ({subject.owner}): {reason}" if subject.owner else reason
            for judged, subject in unjudged
            for reason in subject.reasons
        ]
        for judged, changes in changed:
            for outcome, serialised, reasons in changes:
                owner = self._alias(judged.owner)
                result.effects.append(Effect(outcome, owner, host, judged, serialised))
                subjects.append(self._subject(outcome, host, judged, reasons))
        releases = set().union(*(prediction.releases for prediction in predictions))
        self._summariser.add_host(subjects, result.applies, releases)
        return result

    def _branches(self, host: HostView, targets: list[EnvironmentVerdicts]) -> HostResult:
        results = [self._try(judged.stack, self.in_edit(host, judged)) for judged in targets]
        trials = [by_branch for by_branch, _ in results]
        safe = safe_branches(host.verdicts.bare.stack.snapshot(), trials)
        unjudged = [
            dict(ChainMap(*(by_branch[branch].not_judged for branch in safe)))
            for by_branch in trials
        ]
        subjects = [subject for _, subject in self._not_judged(host, targets, unjudged)]
        if not safe:
            subjects.append(Subject(NO_SAFE_DRIVER, None, ()))
        releases = set().union(*(releases for _, releases in results))
        self._summariser.add_host(subjects, True, releases)
        return HostResult(host, safe_branches=safe)

    def _not_judged(
        self, host: HostView, targets: list[EnvironmentVerdicts], reasons: list[dict[str, str]]
    ) -> Iterator[tuple[EnvironmentVerdicts, Subject]]:
        for judged, by_path in zip(targets, reasons, strict=True):
            if own := [reason for path, reason in by_path.items() if path != HOST]:
                yield judged, self._subject(NOT_JUDGED, host, judged, own)
        if all(HOST in by_path for by_path in reasons):
            bare = host.verdicts.bare
            yield bare, self._subject(NOT_JUDGED, host, bare, [reasons[0][HOST]])

    def _subject(
        self, outcome: str, host: HostView, judged: EnvironmentVerdicts, reasons: list[str]
    ) -> Subject:
        shown = [self._hide(judged.identity.restore_text(reason), host.users) for reason in reasons]
        return Subject(outcome, self._alias(judged.owner) if judged.path else None, shown)

    def _predict_stack(
        self, stack: CachedVerdicts, is_named: bool
    ) -> tuple[Prediction, list[_Change]]:
        prediction = self.what_if.predict(
            CachedJudgedSnapshot(stack.snapshot()), is_named=is_named, judge=CachedJudgedSnapshot
        )
        own = [verdict for verdict in prediction.verdicts if verdict.environment]
        # The others are kept serialised, which takes far less memory.
        on_gpus = [verdict for verdict in prediction.verdicts if not verdict.environment]
        return replace(prediction, verdicts=on_gpus), self._changes(own)

    def _try_stack(
        self, stack: CachedVerdicts, is_named: bool
    ) -> tuple[dict[int, Trial], set[str]]:
        before = CachedJudgedSnapshot(stack.snapshot())
        edited = self.what_if.edited(before.snapshot, is_named=is_named)
        return try_branches(before, edited, self.what_if.edits[0].edit.module), edited.releases

    def _changes(self, verdicts: list[Verdict]) -> list[_Change]:
        return [
            _Change(
                outcome,
                [(_brief(v) if self._is_brief else v).SerializeToString() for v in group],
                reasons_of(group),
            )
            for outcome, group in grouped_by_outcome(verdicts).items()
        ]


def plans(fleet: Fleet, request: pb.PlanRequest) -> Iterator[pb.HostPlan]:
    plan = Plan(fleet, request)
    # Without the summary, an answer would read as if it covered the whole change.
    if plan.doubts and not request.with_summary:
        raise InputError(f"{plan.doubts[0]} Leave that out, or upgrade gpufleet to see the rest.")
    sorter = (
        Sorter(fleet, plan.what_if, plan.in_edit)
        if request.with_rollout and is_rollout(request)
        else None
    )
    results = sorter.adding(plan.hosts()) if sorter else plan.hosts()
    if request.limit and not plan.asks_for_drivers:
        yield from _limited(list(results), request.limit)
    else:
        yield from map(_host_plan, results)
    if request.with_summary:
        yield pb.HostPlan(summary=plan.summary(), rollout=sorter.rollout() if sorter else None)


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


def _on_gpus_alone(predictions: list[Prediction]) -> list[Verdict]:
    """Return the verdicts on the GPUs whose failure no environment's verdict reports."""
    shared = set.intersection(*({v.gpu_id for v in p.verdicts} for p in predictions))
    return [verdict for verdict in predictions[0].verdicts if verdict.gpu_id in shared]


def _host_plan(result: HostResult) -> pb.HostPlan:
    host = result.host
    return pb.HostPlan(
        host=host.row.label,
        driver_version=host.driver_version or None,
        applies=result.applies,
        safe_branches=result.safe_branches,
        verdicts=(verdict for effect in result.effects for verdict in effect.verdicts()),
    )


def _limited(results: list[HostResult], limit: int) -> Iterator[pb.HostPlan]:
    listed: dict[HostView, list[Effect]] = {}
    rest = pb.HostPlan(applies=any(result.applies for result in results))
    for outcome, effects in by_outcome(results).items():
        for effect in effects[:limit]:
            listed.setdefault(effect.host, []).append(effect)
        if others := effects[limit:]:
            owners = Counter(effect.owner for effect in others if effect.judged.path)
            tally = rest.unlisted.tallies[outcome]
            tally.environments_by_owner.update(owners)
            tally.hosts_with_no_environment = len(others) - owners.total()
    rest.unlisted.hosts = len(results) - len(listed)
    for host, effects in listed.items():
        yield _host_plan(HostResult(host, True, effects))
    yield rest


def _brief(verdict: Verdict) -> Verdict:
    verdict.ClearField("libraries")
    for finding in verdict.findings:
        brief = Finding(cause=finding.cause, status=finding.status, summary=finding.summary)
        # A rollout shows these as they are. It works out an environment's own.
        if verdict.image or not verdict.environment:
            brief.fix = advice_of(finding)
        finding.CopyFrom(brief)
    return verdict
