"""The alerts that a Selection chooses, and the names that a silence may give."""

from collections.abc import Iterator

from gpufleet_proto import fleet_pb2 as pb
from gpufleet_proto.verdicts_pb2 import Verdict
from gpufleet_server.alerts import stored
from gpufleet_server.fleet.cache import Fleet
from gpufleet_server.fleet.filters import Filter
from gpufleet_server.fleet.host import HostView
from gpufleet_server.fleet.suggestions import unknown_name
from gpufleet_server.notify.alert_kinds import GPU_FAULT, GPU_MISSING, NEXT_BOOT
from gpufleet_server.runtime.pacing import paced
from gpufleet_server.settings import name_matches


def selected(
    fleet: Fleet, request: pb.ListAlertsRequest, *, kind: str = "", with_open: bool = True
) -> stored.Alerts:
    """Return alerts, newest first. In each, the verdicts that the filter asked for come first."""
    wanted = Filter(request.selection).refusing("Alerts", "statuses")
    hosts = {host.id: host for host in fleet.select(wanted, lambda: _users(fleet))}
    since = request.ended_since if request.HasField("ended_since") else None
    listed = stored.listed(fleet.database, since, hosts, kind=kind, with_open=with_open)

    def shown(ids: list[str]) -> Iterator[pb.Alert]:
        for alert in listed.with_keys(ids):
            host = hosts[alert.host_id]
            if _narrow(host.hidden(alert), host, wanted):
                yield alert

    alerts = stored.Alerts(listed.keys, shown, listed.batch_size)
    if not wanted.narrows_environments:
        return alerts
    return alerts.with_keys(alert.id for alert in alerts)


def _narrow(alert: pb.Alert, host: HostView, wanted: Filter) -> bool:
    """Put an alert's wanted verdicts first. Return False if the alert is not wanted."""
    if not wanted.narrows_environments or _concerns_gpu_users(alert, host, wanted):
        return True

    def is_wanted(verdict: Verdict) -> bool:
        return wanted.owner(verdict.owner) and wanted.software(verdict)

    alert.verdicts.sort(key=lambda verdict: not is_wanted(verdict))
    ran_there = not wanted.narrows_software and any(map(wanted.owner, alert.users))
    matching = list(filter(is_wanted, alert.verdicts))
    return ran_there or (bool(matching) and wanted.every_framework(matching))


def _concerns_gpu_users(alert: pb.Alert, host: HostView, wanted: Filter) -> bool:
    """Return True for a card or driver alert on a host with a wanted GPU environment."""
    if alert.kind not in (GPU_FAULT, GPU_MISSING, NEXT_BOOT):
        return False
    stacks = [shown.judged.stack for shown in wanted.owned(host)]
    on_gpu = [s for stack in stacks for s in stack.summaries if s.cause != "cpu-build"]
    matching = list(filter(wanted.software, on_gpu))
    return bool(matching) and wanted.every_framework(matching)


def _users(fleet: Fleet) -> set[str]:
    """Return the shown names of the GPUs' current users and of those in any stored alert."""
    names: set[str] = set()
    for alert in stored.listed(fleet.database, 0):
        names.update(alert.users, (verdict.owner for verdict in alert.verdicts))
    readings = (reading for host in paced(fleet.hosts()) for reading in host.readings())
    running = {user for reading in readings for user in reading.memory_bytes_by_user}
    return running | set(map(fleet.privacy.alias, names))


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
