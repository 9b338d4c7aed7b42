"""The hosts and the verdicts that a Selection chooses. The commands and the page render these."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

from gpufleet_compat.catalogue.driver_support import support_of
from gpufleet_compat.model.findings import Fix, unknown
from gpufleet_compat.model.status import rank
from gpufleet_proto import fleet_pb2 as pb
from gpufleet_proto.verdicts_pb2 import Finding, Verdict
from gpufleet_server.alerts import listing
from gpufleet_server.fleet.cache import Fleet
from gpufleet_server.fleet.filters import Filter
from gpufleet_server.fleet.host import HostView, ShownEnvironment, with_host_labels
from gpufleet_server.runtime.lazy_list import LazyList
from gpufleet_server.runtime.pacing import paced
from gpufleet_server.verdict_cache.summaries import Summaries, VerdictSummary


class HostMatch(NamedTuple):
    host: HostView
    # The findings of its open alerts on cards.
    alerted: Sequence[Finding]
    status: str
    # What a filter on status looks at: the host's own, or those of the chosen environments.
    statuses: Collection[str]

    def shown_status(self, wanted: Filter) -> str:
        """Return the worst of the statuses that the filter asks for, or else the host's own."""
        if not wanted.statuses:
            return self.status
        return min(wanted.statuses.intersection(self.statuses), key=rank, default=self.status)


class EnvironmentMatch(NamedTuple):
    """A framework in an environment, on those of the chosen GPUs where it has this status."""

    host: HostView
    environment: ShownEnvironment
    status: str
    outcomes: list[VerdictSummary]

    @property
    def verdict_count(self) -> int:
        return sum(outcome.gpus for outcome in self.outcomes)


class VerdictKey(NamedTuple):
    host: HostView
    # None for a verdict on a GPU alone.
    match: EnvironmentMatch | None
    # Among that match's verdicts, or else among the host's on GPUs alone.
    position: int


def host_matches(fleet: Fleet, hosts: Iterable[HostView], wanted: Filter) -> list[HostMatch]:
    """Return those of the selected hosts that pass all but the filter on status."""
    alerted = card_faults(fleet)
    matching = cache(lambda shared: list(filter(wanted.stack, shared.each)))

    @cache
    def worst(shared: Summaries) -> set[str]:
        """Return each wanted framework's worst status over the wanted GPUs."""
        best_first = sorted(matching(shared), key=lambda summary: -rank(summary.status))
        return set({summary.framework: summary.status for summary in best_first}.values())

    matches = []
    for host in paced(hosts) if wanted.narrows_environments else hosts:
        faults = alerted.get(host.id, ())
        status = host.status_with(faults)
        statuses: Collection[str] = (status,)
        if wanted.narrows_environments:
            stacks = {shown.judged.stack.shared for shown in wanted.owned(host)}
            outcomes = [outcome for shared in stacks for outcome in matching(shared)]
            if not outcomes or not wanted.every_framework(outcomes):
                continue
            statuses = {status for shared in stacks for status in worst(shared)}
            chosen = {"", *(c.gpu_id for c in host.cards if wanted.gpu(c.name, c.capability))}
            if any(fault.gpu_id in chosen for fault in faults):
                statuses = {"broken"}
        matches.append(HostMatch(host, faults, status, statuses))
    return matches


def environment_matches(hosts: Iterable[HostView], wanted: Filter) -> list[EnvironmentMatch]:
    """Return the selected hosts' environments that pass all but the filter on status."""

    @cache
    def by_status(shared: Summaries) -> list[tuple[str, list[VerdictSummary]]]:
        """Return a stack's wanted outcomes, for each framework and status."""
        matching = list(filter(wanted.stack, shared.each))
        if not wanted.every_framework(matching):
            return []
        groups: dict[tuple[str, str], list[VerdictSummary]] = {}
        for outcome in matching:
            groups.setdefault((outcome.framework, outcome.status), []).append(outcome)
        return [(status, outcomes) for (_, status), outcomes in groups.items()]

    return [
        EnvironmentMatch(host, shown, status, outcomes)
        for host in paced(hosts)
        for shown in wanted.owned(host)
        for status, outcomes in by_status(shown.judged.stack.shared)
    ]


def verdicts_of(fleet: Fleet, matches: Sequence[EnvironmentMatch]) -> Iterator[list[Verdict]]:
    """Yield each match's verdicts, with one query for many."""
    stored = fleet.verdicts.serialised(match.environment.judged.stack for match in matches)
    for match, serialised in zip(matches, stored, strict=True):
        chosen = {_outcome_of(summary) for summary in match.outcomes}
        verdicts = match.host.of(match.environment.judged, serialised)
        verdicts = [verdict for verdict in verdicts if _outcome_of(verdict) in chosen]
        # They differ if the summaries are still those of other rules.
        yield verdicts if len(verdicts) == match.verdict_count else _being_judged(match)


def _outcome_of(verdict: Verdict | VerdictSummary) -> tuple[str, str, str, str]:
    return verdict.framework, verdict.gpu, verdict.compute_capability, verdict.status


def _being_judged(match: EnvironmentMatch) -> list[Verdict]:
    judged = match.environment.judged
    verdicts = (
        Verdict(
            environment=judged.path,
            owner=judged.owner,
            framework=outcome.framework,
            version=outcome.version,
            gpu=outcome.gpu or None,
            status="unknown",
            findings=[unknown("It is still being judged.", fix=Fix("Ask again in a minute."))],
        )
        for outcome in match.outcomes
        for _ in range(outcome.gpus)
    )
    return list(map(match.host.hidden, with_host_labels(match.host.row, verdicts)))


def verdicts(fleet: Fleet, selection: pb.Selection) -> LazyList[VerdictKey, Verdict]:
    """Return the verdicts: those of environments in use first, those on GPUs alone last."""
    wanted = Filter(selection)
    hosts, alerted = fleet.select(wanted), card_faults(fleet)
    matches = [match for match in environment_matches(hosts, wanted) if wanted.status(match.status)]
    keys = [
        VerdictKey(match.host, match, position)
        for match in paced(sorted(matches, key=_in_use_first))
        for position in range(match.verdict_count)
    ]

    def on_gpus(host: HostView) -> list[Verdict]:
        return host.gpu_verdicts(alerted.get(host.id, ()))

    for host in () if wanted.narrows_environments else paced(hosts):
        for position, verdict in enumerate(on_gpus(host)):
            if wanted.status(verdict.status) and wanted.stack(verdict):
                keys.append(VerdictKey(host, None, position))

    def load(batch: list[VerdictKey]) -> Iterator[Verdict]:
        distinct = {id(key.match): key.match for key in batch if key.match}
        read = dict(zip(distinct, verdicts_of(fleet, list(distinct.values())), strict=True))
        for host, match, position in batch:
            yield (read[id(match)] if match else on_gpus(host))[position]

    return LazyList(keys, load)


def _in_use_first(match: EnvironmentMatch) -> tuple[int, int, str]:
    identity = match.environment.judged.identity
    last_running = match.host.row.last_running.get(identity.path, 0)
    return -last_running, -(identity.last_changed or 0), identity.path


def host_summaries(fleet: Fleet, selection: pb.Selection) -> LazyList[HostMatch, pb.HostSummary]:
    wanted, support = Filter(selection), cache(support_of)
    matches = host_matches(fleet, fleet.select(wanted), wanted)

    def summary(match: HostMatch) -> pb.HostSummary:
        return _summary(fleet, match.host, match.alerted, match.shown_status(wanted), support)

    return LazyList([m for m in matches if wanted.any_status(m.statuses)], partial(map, summary))


def host_summary(fleet: Fleet, host: HostView) -> pb.HostSummary:
    alerted = card_faults(fleet).get(host.id, ())
    return _summary(fleet, host, alerted, host.status_with(alerted), support_of)


def _summary(
    fleet: Fleet,
    host: HostView,
    alerted: Sequence[Finding],
    status: str,
    support: Callable[[str, str], pb.DriverSupport],
) -> pb.HostSummary:
    row, summary = host.row, host.summary()
    summary.status, summary.last_seen = status, int(row.last_seen)
    summary.agent_version = row.agent_version or ""
    summary.presence = presence = fleet.presence(row)
    if presence == "online":
        summary.readings.extend(host.readings())
    if host.driver_version:
        summary.driver_support.CopyFrom(support(host.driver_version, host.os))
    if alerted:
        summary.faults.extend(host.faults(alerted)[len(summary.faults) :])
    return summary


def card_faults(fleet: Fleet) -> dict[str, list[Finding]]:
    """Return the findings of open alerts on cards, by host id. These need no new Snapshot."""
    with fleet.database.reading() as connection:
        return listing.card_faults(connection)
