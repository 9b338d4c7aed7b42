"""Summarises a plan, for the command, the page and the apt hook."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.model.status import NO_SAFE_DRIVER, NOT_JUDGED, OUTCOMES, grouped_by_outcome
from gpufleet_compat.what_if.edits import Prediction, WhatIf
from gpufleet_proto.facts_pb2 import Snapshot
from gpufleet_proto.fleet_pb2 import PlanSummary
from gpufleet_proto.images import every_environment, place_of
from gpufleet_proto.text import abridged, counted
from gpufleet_proto.verdicts_pb2 import Verdict

_MAX_REASONS = 10
_MAX_OWNERS = 40


class Subject(NamedTuple):
    """An environment that has an outcome, or with no owner the host itself."""

    outcome: str
    owner: str | None
    reasons: Iterable[str]


class Summariser:
    """Adds up a plan, host by host."""

    def __init__(self, what_if: WhatIf) -> None:
        self._what_if = what_if
        self._hosts, self._applies = 0, False
        self._releases: set[str] = set()
        self._counts: dict[str, PlanSummary.Count] = defaultdict(PlanSummary.Count)
        self._reasons: dict[str, Counter[str]] = defaultdict(Counter)

    def add_host(self, subjects: Iterable[Subject], applies: bool, releases: Iterable[str]) -> None:
        self._hosts += 1
        self._applies |= applies
        self._releases.update(releases)
        outcomes = set()
        for outcome, owner, reasons in subjects:
            count = self._counts[outcome]
            if owner is None:
                count.hosts_alone += 1
            else:
                count.environments += 1
                count.environments_by_owner[owner] += 1
            self._reasons[outcome].update(set(reasons))
            outcomes.add(outcome)
        for outcome in outcomes:
            self._counts[outcome].hosts += 1

    def summary(self) -> PlanSummary:
        summary = PlanSummary(hosts=self._hosts, applies=self._applies)
        for parsed in self._what_if.edits:
            summary.assumed.extend(parsed.assumed)
            summary.packages_not_judged.extend(parsed.packages_not_judged)
            summary.doubts.extend([*parsed.doubts, *(e.problem for e in parsed.uncatalogued)])
        if self._releases:
            summary.assumed.append(f"That puts in {', '.join(sorted(self._releases))}.")
        if not self._hosts:
            summary.doubts.append("There is no host to judge.")
        for outcome in (*OUTCOMES, NO_SAFE_DRIVER, NOT_JUDGED):
            if outcome in self._counts:
                count = summary.counts.add()
                count.CopyFrom(self._counts[outcome])
                count.outcome = outcome
                reasons = sorted(self._reasons[outcome].items(), key=lambda r: (-r[1], r[0]))
                count.reasons.extend(reason for reason, _ in reasons[:_MAX_REASONS])
        return summary


def summary_of(what_if: WhatIf, snapshot: Snapshot, prediction: Prediction) -> PlanSummary:
    """Return the summary of a plan for a single host."""
    owners = {place_of(one): one.owner for one in every_environment(snapshot)}
    subjects = [
        Subject(NOT_JUDGED, owners.get(path), [reason])
        for path, reason in prediction.not_judged.items()
    ]
    for outcome, group in grouped_by_outcome(prediction.verdicts).items():
        by_path = defaultdict(list)
        for verdict in group:
            by_path[verdict.environment].append(verdict)
        subjects += [
            Subject(outcome, owners.get(path), _reasons(own)) for path, own in by_path.items()
        ]
    summariser = Summariser(what_if)
    summariser.add_host(subjects, prediction.applies, prediction.releases)
    return summariser.summary()


def _reasons(verdicts: Iterable[Verdict]) -> list[str]:
    return [verdict.findings[0].summary for verdict in verdicts if verdict.status != "ok"]


def status_of(summary: PlanSummary) -> str:
    """Return "broken" if something would break, else "unknown" if something was not judged."""
    outcomes = {count.outcome for count in summary.counts}
    if outcomes & {"break", NO_SAFE_DRIVER}:
        return "broken"
    return "unknown" if summary.doubts or NOT_JUDGED in outcomes else "ok"


def no_change(summary: PlanSummary) -> tuple[str, str] | None:
    """If no verdict changes, return the status and the sentence that say so. Only "ok" is green."""
    if not summary.hosts or any(count.outcome in OUTCOMES for count in summary.counts):
        return None
    hosts = counted(summary.hosts, "host")
    if status_of(summary) == "unknown":
        text = f"Its effect is not fully known. What was judged on {hosts} stays as it is."
        return "unknown", text
    if not summary.applies:
        return "none", f"That would touch nothing on {hosts}. Check its names and versions."
    return "ok", f"No verdict would change, on {hosts}."


def count_text(count: PlanSummary.Count, host_count: int) -> str:
    """Format a count, as "Would break 3 environments: user1 2, user2 1 (on 2 of 20 hosts)"."""
    if count.outcome == NO_SAFE_DRIVER:
        return f"Every branch would break something on {counted(count.hosts, 'host')}"
    parts = []
    if count.environments:
        parts.append(f"{counted(count.environments, 'environment')}: {_owners_text(count)}")
    if count.hosts_alone:
        hosts = counted(count.hosts_alone, "host")
        parts.append(hosts if count.outcome == NOT_JUDGED else f"the driver of {hosts}")
    lead = "Could not be judged:" if count.outcome == NOT_JUDGED else f"Would {count.outcome}"
    where = f" (on {count.hosts:,} of {host_count:,} hosts)" if host_count > 1 else ""
    return f"{lead} {'; and '.join(parts)}{where}"


def branches_text(safe: Sequence[int], not_judged: Sequence[str]) -> str:
    """Return a host's safe branches, with what they do not vouch for."""
    text = nvidia.branch_ranges(safe) or "none"
    if not not_judged:
        return text
    more = f" And {len(not_judged) - 1:,} more." if len(not_judged) > 1 else ""
    return f"{text}. Not judged: {not_judged[0]}{more}"


def best_branch_text(safe_by_host: Sequence[Iterable[int]]) -> str:
    best, suited = nvidia.best_branch(safe_by_host)
    if not best:
        return ""
    hosts = counted(len(safe_by_host), "host")
    return f"Branch {best} is the newest that suits the most: {suited:,} of {hosts} with a GPU."


def caveats(summary: PlanSummary) -> list[str]:
    """Return the sentences on the parts of the change that were not judged."""
    packages = list(summary.packages_not_judged)
    return [*summary.doubts, *([f"Not judged: {abridged(packages)}."] if packages else [])]


def _owners_text(count: PlanSummary.Count) -> str:
    """List the owners and their counts. If there are too many, name those with the most."""
    owners = sorted(count.environments_by_owner.items())
    named = sorted(sorted(owners, key=lambda item: -item[1])[:_MAX_OWNERS])
    text = ", ".join(f"{owner} {number:,}" for owner, number in named)
    others = len(owners) - len(named)
    return f"{text}, and {counted(others, 'other owner')}" if others else text
