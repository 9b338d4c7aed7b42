"""Answers about the fleet as it is now, or as it would be."""

from collections import Counter
from collections.abc import Iterator

from gpufleet_compat.changes import Judged, changed_verdicts
from gpufleet_compat.machine import name_of
from gpufleet_compat.next_boot import next_boot_risks
from gpufleet_compat.what_if import WhatIf, safe_branches
from gpufleet_proto import fleet_pb2 as pb
from gpufleet_proto.agent_pb2 import HeartbeatRequest
from gpufleet_server.alerts import queries
from gpufleet_server.fleet import Fleet, Member, is_selected


def hosts(fleet: Fleet, selection: pb.Selection) -> list[Member]:
    owners = pb.Selection(owners=selection.owners)
    return [
        member
        for member in fleet.select(selection)
        if not selection.statuses or member.status in selection.statuses
        if any(is_selected(verdict, owners) for verdict in member.judged.verdicts)
    ]


def host_summary(fleet: Fleet, member: Member) -> pb.HostSummary:
    row, snapshot = member.row, member.judged.snapshot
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
        driver_version=member.judged.verdicts[0].driver_version or None,
        driver=snapshot.driver,
        toolkits=snapshot.system.toolkits,
        environments=Counter(verdict.status for verdict in member.worst_verdicts()),
        not_scanned=snapshot.not_scanned,
        readings=HeartbeatRequest.FromString(row.readings or b"").readings
        if presence == "online"
        else [],
        next_boot=next_boot_risks(snapshot),
        agent_version=row.agent_version,
    )
    for gpu in summary.gpus:
        gpu.name = name_of(gpu)
    return summary


def alerts(fleet: Fleet, request: pb.ListAlertsRequest) -> Iterator[pb.Alert]:
    host_ids = {member.row.id for member in fleet.select(request.selection)}
    with fleet.database.reading() as connection:
        found = queries.listed(
            connection, request.ended_since if request.HasField("ended_since") else None
        )
    owners = request.selection.owners
    for alert in found:
        if alert.host_id in host_ids and (
            not owners or any(v.owner in owners for v in alert.verdicts)
        ):
            yield alert


def plans(fleet: Fleet, request: pb.PlanRequest) -> Iterator[pb.HostPlan]:
    what_if = WhatIf([request.edit]) if request.edit.ListFields() else None
    owners = request.selection.owners
    for member in fleet.select(request.selection):
        plan = pb.HostPlan(
            host=member.row.label, driver_version=member.judged.verdicts[0].driver_version or None
        )
        if what_if:
            after = Judged(what_if.applied_to(member.judged.snapshot))
            plan.applies = after.snapshot != member.judged.snapshot
            affected = changed_verdicts(member.judged, after)
            plan.verdicts.extend(
                member.labelled(v for v in affected if not owners or v.owner in owners)
            )
        elif member.judged.snapshot.gpus:
            plan.safe_branches.extend(safe_branches(member.judged))
        else:
            continue
        yield plan
