"""Answers about the fleet as it is now."""

from collections.abc import Iterator

from gpufleet_compat.machine import name_of
from gpufleet_compat.next_boot import next_boot_risks
from gpufleet_proto import fleet_pb2 as pb
from gpufleet_proto.verdicts_pb2 import Verdict
from gpufleet_server.alerts import queries
from gpufleet_server.fleet import Fleet
from gpufleet_server.member import EnvironmentRow, Member
from gpufleet_server.selection import Filter


def hosts(fleet: Fleet, selection: pb.Selection) -> list[Member]:
    """With an owner or a range of software, the status is that of such an environment."""
    members = fleet.select(wanted := Filter(selection))
    if not wanted.owners and not wanted.narrows_software:
        return [member for member in members if wanted.status(member.status)]
    if wanted.owners:
        members = [member for member in members if not wanted.owners.isdisjoint(member.owners)]
    return [member for member in members if any(map(wanted.environment, member.environments))]


def environments(fleet: Fleet, selection: pb.Selection) -> list[tuple[Member, EnvironmentRow]]:
    wanted = Filter(selection)
    return [
        (member, one)
        for member in fleet.select(wanted)
        for one in member.environments
        if wanted.environment(one)
    ]


def verdicts(fleet: Fleet, selection: pb.Selection) -> Iterator[Verdict]:
    """Those in use first. Each is only written out when its turn comes."""
    wanted = Filter(selection)
    found = [
        ((-member.row.last_running.get(one.path, 0), -(one.last_changed or 0)), member, one)
        for member in fleet.select(wanted)
        for one in member.outline.judged
        if wanted.owner(fleet.privacy.alias(one.owner))
        if any(wanted.status(brief.status) and wanted.software(brief) for brief in one.stack.briefs)
    ]
    for _, member, placed in sorted(found, key=lambda each: (each[0], each[2].path)):
        for one in member.of(placed):
            if wanted.status(one.status) and wanted.software(one):
                if wanted.gpu(one.gpu, one.compute_capability):
                    yield one


def host_summary(fleet: Fleet, member: Member) -> pb.HostSummary:
    row, snapshot = member.row, member.machine()
    presence = fleet.presence(row)
    summary = pb.HostSummary(
        id=row.id,
        name=row.label,
        status=member.status,
        presence=presence,
        last_seen=int(row.last_seen),
        groups=member.groups,
        system=snapshot.host,
        gpus=snapshot.gpus,
        driver_version=member.driver_version or None,
        driver=snapshot.driver,
        toolkits=snapshot.system.toolkits,
        environments=member.environment_counts,
        not_scanned=snapshot.not_scanned,
        readings=member.readings() if presence == "online" else [],
        next_boot=next_boot_risks(snapshot),
        agent_version=row.agent_version,
    )
    for gpu in summary.gpus:
        gpu.name = name_of(gpu)
    return summary


def alerts(fleet: Fleet, request: pb.ListAlertsRequest) -> Iterator[pb.Alert]:
    members = {member.row.id: member for member in fleet.select(Filter(request.selection))}
    since = request.ended_since if request.HasField("ended_since") else None
    with fleet.database.reading() as connection:
        found = queries.listed(connection, since, members)
    owners = request.selection.owners
    for alert in found:
        members[alert.host_id].hidden(alert)
        if not owners or any(one.owner in owners for one in alert.verdicts):
            yield alert


def open_alert_kinds(fleet: Fleet) -> dict[str, list[str]]:
    """By host id."""
    kinds: dict[str, list[str]] = {}
    with fleet.database.reading() as connection:
        for host_id, kind in sorted(queries.open_kinds(connection)):
            kinds.setdefault(host_id, []).append(kind)
    return kinds
