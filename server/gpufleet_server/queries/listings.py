"""Answers about the fleet as it is now. The commands and the page both render these."""

from collections.abc import Collection, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from gpufleet_compat.catalogue.driver_support import support_of
from gpufleet_compat.host_gpu import name_of
from gpufleet_compat.model.status import rank
from gpufleet_compat.what_if.next_boot import next_boot_risks
from gpufleet_proto import fleet_pb2 as pb
from gpufleet_proto.verdicts_pb2 import Finding, Verdict
from gpufleet_server.alerts import listing
from gpufleet_server.fleet.cache import Fleet
from gpufleet_server.fleet.filters import Filter
from gpufleet_server.fleet.host import HostView, ShownEnvironment
from gpufleet_server.fleet.suggestions import unknown_name
from gpufleet_server.notify.alert_kinds import GPU_FAULT, GPU_MISSING, NEXT_BOOT
from gpufleet_server.runtime.pacing import paced
from gpufleet_server.settings import name_matches
from gpufleet_server.verdict_cache.cache import CachedVerdicts, VerdictSummary


class HostMatch(NamedTuple):
    host: HostView
    # The findings of its open alerts on cards.
    alerted: Sequence[Finding]
    # What a filter on status looks at: the host's own, or those of the chosen environments.
    statuses: Collection[str]

    @property
    def status(self) -> str:
        return self.host.status_with(self.alerted)

    def shown_status(self, wanted: Filter) -> str:
        """Return the worst of the statuses that the filter asks for, or else the host's own."""
        return min(wanted.statuses.intersection(self.statuses), key=rank, default=self.status)


class EnvironmentMatch(NamedTuple):
    """A framework in an environment, on those of the chosen GPUs where it has this status."""

    host: HostView
    environment: ShownEnvironment
    status: str
    outcomes: list[VerdictSummary]

    def verdicts(self) -> list[Verdict]:
        chosen = {(v.framework, v.gpu, v.status) for v in self.outcomes}
        verdicts = self.host.of(self.environment.judged)
        return [v for v in verdicts if (v.framework, v.gpu, v.status) in chosen]


def hosts_of_any_status(fleet: Fleet, wanted: Filter) -> list[HostMatch]:
    """Return the hosts that pass all but the filter on status, so that the page can count them."""
    hosts, alerted = fleet.select(wanted), card_faults(fleet)
    matching = cache(lambda stack: list(filter(wanted.stack, stack.summaries)))

    @cache
    def worst(stack: CachedVerdicts) -> set[str]:
        """Return each wanted framework's worst status over the wanted GPUs."""
        best_first = sorted(matching(stack), key=lambda summary: -rank(summary.status))
        return set({summary.framework: summary.status for summary in best_first}.values())

    matches = []
    for host in paced(hosts):
        faults = alerted.get(host.row.id, ())
        statuses: Collection[str] = (host.status_with(faults),)
        if wanted.narrows_environments:
            stacks = {shown.judged.stack for shown in _owned(host, wanted)}
            outcomes = [outcome for stack in stacks for outcome in matching(stack)]
            if not outcomes or not wanted.every_framework(outcomes):
                continue
            statuses = {status for stack in stacks for status in worst(stack)}
            chosen = {"", *(c.gpu_id for c in host.cards if wanted.gpu(c.name, c.capability))}
            if any(fault.gpu_id in chosen for fault in faults):
                statuses = {"broken"}
        matches.append(HostMatch(host, faults, statuses))
    return matches


def environments_of_any_status(fleet: Fleet, wanted: Filter) -> list[EnvironmentMatch]:
    """Return the environments that pass all but the filter on status."""
    return _environments(fleet.select(wanted), wanted)


def _environments(hosts: list[HostView], wanted: Filter) -> list[EnvironmentMatch]:
    @cache
    def by_status(stack: CachedVerdicts) -> list[tuple[str, list[VerdictSummary]]]:
        """Return a stack's wanted outcomes, for each framework and status."""
        matching = list(filter(wanted.stack, stack.summaries))
        if not wanted.every_framework(matching):
            return []
        groups: dict[tuple[str, str], list[VerdictSummary]] = {}
        for outcome in matching:
            groups.setdefault((outcome.framework, outcome.status), []).append(outcome)
        return [(status, outcomes) for (_, status), outcomes in groups.items()]

    return [
        EnvironmentMatch(host, shown, status, outcomes)
        for host in paced(hosts)
        for shown in _owned(host, wanted)
        for status, outcomes in by_status(shown.judged.stack)
    ]


def _owned(host: HostView, wanted: Filter) -> list[ShownEnvironment]:
    if not wanted.owners:
        return host.environments
    return [shown for shown in host.environments if shown.owner in wanted.owners]


def verdicts(fleet: Fleet, selection: pb.Selection) -> Iterator[Verdict]:
    """Yield verdicts lazily: those of environments in use first, those on GPUs alone last."""
    wanted = Filter(selection)
    hosts = fleet.select(wanted)
    matches = [match for match in _environments(hosts, wanted) if wanted.status(match.status)]
    for match in sorted(matches, key=_in_use_first):
        yield from match.verdicts()
    if wanted.narrows_environments:
        return
    alerted = card_faults(fleet)
    for host in hosts:
        for verdict in host.gpu_verdicts(alerted.get(host.row.id, ())):
            if wanted.status(verdict.status) and wanted.stack(verdict):
                yield verdict


def _in_use_first(match: EnvironmentMatch) -> tuple[int, int, str]:
    judged = match.environment.judged
    last_running = match.host.row.last_running.get(judged.path, 0)
    return -last_running, -(judged.identity.last_changed or 0), judged.path


def host_summaries(fleet: Fleet, selection: pb.Selection) -> Iterator[pb.HostSummary]:
    wanted = Filter(selection)
    for match in hosts_of_any_status(fleet, wanted):
        if wanted.any_status(match.statuses):
            summary = _summary(fleet, match.host, match.alerted)
            summary.status = match.shown_status(wanted)
            yield summary


def host_summary(fleet: Fleet, host: HostView) -> pb.HostSummary:
    return _summary(fleet, host, card_faults(fleet).get(host.row.id, ()))


def _summary(fleet: Fleet, host: HostView, alerted: Sequence[Finding]) -> pb.HostSummary:
    row, snapshot = host.row, host.host_facts()
    presence = fleet.presence(row)
    summary = pb.HostSummary(
        id=row.id,
        name=row.label,
        status=host.status_with(alerted),
        presence=presence,
        last_seen=int(row.last_seen),
        groups=host.groups,
        system=snapshot.host,
        gpus=snapshot.gpus,
        driver_version=host.driver_version or None,
        driver=snapshot.driver,
        toolkits=snapshot.system.toolkits,
        environments=host.environment_counts,
        not_scanned=snapshot.not_scanned,
        readings=host.readings() if presence == "online" else [],
        next_boot=next_boot_risks(snapshot),
        agent_version=row.agent_version,
        faults=host.faults(alerted),
        driver_support=support_of(host.driver_version, host.os) if host.driver_version else None,
    )
    for gpu in summary.gpus:
        gpu.name = name_of(gpu)
    return summary


def card_faults(fleet: Fleet) -> dict[str, list[Finding]]:
    """Return the findings of open alerts on cards, by host id. These need no new Snapshot."""
    with fleet.database.reading() as connection:
        return listing.card_faults(connection)


def alerts(fleet: Fleet, request: pb.ListAlertsRequest) -> Iterator[pb.Alert]:
    """Yield alerts, newest first. In each, the verdicts that the filter asked for come first."""
    wanted = Filter(request.selection).refusing("Alerts", "statuses")
    hosts = {host.row.id: host for host in fleet.select(wanted, lambda: _users(fleet))}
    since = request.ended_since if request.HasField("ended_since") else None
    with fleet.database.reading() as connection:
        listed = listing.listed(connection, since, hosts)

    def is_wanted(verdict: Verdict) -> bool:
        return wanted.owner(verdict.owner) and wanted.software(verdict)

    def concerns_gpu_users(alert: pb.Alert) -> bool:
        """Return True for a card or driver alert on a host with a wanted GPU environment."""
        if alert.kind not in (GPU_FAULT, GPU_MISSING, NEXT_BOOT):
            return False
        stacks = [shown.judged.stack for shown in _owned(hosts[alert.host_id], wanted)]
        on_gpu = [s for stack in stacks for s in stack.summaries if s.cause != "cpu-build"]
        matching = list(filter(wanted.software, on_gpu))
        return bool(matching) and wanted.every_framework(matching)

    for alert in listed:
        hosts[alert.host_id].hidden(alert)
        if wanted.narrows_environments and not concerns_gpu_users(alert):
            ran_there = not wanted.narrows_software and any(map(wanted.owner, alert.users))
            matching = list(filter(is_wanted, alert.verdicts))
            if not (ran_there or (matching and wanted.every_framework(matching))):
                continue
            alert.verdicts.sort(key=lambda verdict: not is_wanted(verdict))
        yield alert


def _users(fleet: Fleet) -> set[str]:
    """Return the shown names of the GPUs' current users and of those in any stored alert."""
    with fleet.database.reading() as connection:
        recorded = listing.listed(connection, 0)
    names = {verdict.owner for alert in recorded for verdict in alert.verdicts}
    names.update(user for alert in recorded for user in alert.users)
    readings = (reading for host in paced(fleet.hosts()) for reading in host.readings())
    running = {user for reading in readings for user in reading.memory_bytes_by_user}
    return running | set(map(fleet.privacy.alias, names))


def open_alert_kinds(fleet: Fleet) -> dict[str, dict[str, bool]]:
    """Return, by host id and kind, whether every such open alert is silenced."""
    kinds: dict[str, dict[str, bool]] = {}
    with fleet.database.reading() as connection:
        for (host_id, kind), is_silenced in sorted(listing.open_kinds(connection).items()):
            kinds.setdefault(host_id, {})[kind] = is_silenced
    return kinds


def check_silence(fleet: Fleet, silence: pb.Silence) -> None:
    """Raise InputError for a name that matches nothing, and spell the rest as alerts do."""
    hosts = fleet.hosts()
    if silence.host and silence.host != "*":
        named = fleet.named(silence.host)
        if not name_matches(named[0].label, [silence.host]):
            silence.host = named[0].label if len(named) == 1 else silence.host.strip()
    if silence.owner:
        silence.owner = min(fleet.owners_named(silence.owner, lambda: _users(fleet)))
    if silence.environment and silence.environment != "*":
        shown = (environment for host in hosts for environment in host.environments)
        names = {name for environment in shown for name in (environment.name, environment.path)}
        if not any(name_matches(name, [silence.environment]) for name in names):
            raise unknown_name("environment", silence.environment, names, "envs")
