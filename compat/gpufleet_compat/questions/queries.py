"""Server queries that need more than one plain RPC."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from google.protobuf.message import Message

from gpufleet_proto import fleet_pb2 as pb
from gpufleet_proto.errors import InputError, ServerError
from gpufleet_proto.rollout_text import MAX_FIXES
from gpufleet_proto.verdicts_pb2 import Verdict

# How many entries `history` and `find` list by default.
LIMIT = 20
AUDIT_LIMIT = 100

# Calls a FleetService method, and returns its replies: one, or all that it streams.
Ask = Callable[[str, Message], list[Any]]


def alerts(ask: Ask, selection: pb.Selection, since: int | None) -> list[pb.Alert]:
    return ask("ListAlerts", pb.ListAlertsRequest(selection=selection, ended_since=since))


def history(
    ask: Ask, selection: pb.Selection, since: int | None, limit: int
) -> list[pb.HistoryEntry]:
    request = pb.HistoryRequest(selection=selection, since=since, limit=limit)
    entries = ask("History", request)
    # In place: for /api/v1, they are in a file.
    entries.sort(key=lambda entry: -entry.time)
    return entries


def compare(
    ask: Ask, hosts: Sequence[str], start: int | None, end: int | None, against: str | None
) -> pb.Comparison:
    """Ask how a host differs from another, or from itself at an earlier time."""
    if len(hosts) != 1 or (start is None and not against):
        raise InputError("To compare, name one HOST and give --from TIME or --against OTHER.")
    before = pb.CompareRequest.Side(host=against or hosts[0], time=start)
    after = pb.CompareRequest.Side(host=hosts[0], time=end)
    comparison: pb.Comparison = ask("Compare", pb.CompareRequest(one=before, other=after))[0]
    return comparison


def hosts_and_verdicts(
    ask: Ask, selection: pb.Selection
) -> tuple[list[pb.HostSummary], list[Verdict]]:
    """Return the selected verdicts and their hosts, whatever each host's own status."""
    verdicts = ask("ListVerdicts", selection)
    scope = pb.Selection(hosts=selection.hosts, groups=selection.groups)
    host_ids = {verdict.host_id for verdict in verdicts}
    return [host for host in ask("ListHosts", scope) if host.id in host_ids], verdicts


class Plan(NamedTuple):
    summary: pb.PlanSummary
    status: str
    verdicts: list[Verdict]
    # None unless the safe driver branches were asked for.
    hosts: list[pb.HostPlan] | None
    # None unless a driver is installed for everyone.
    rollout: pb.Rollout | None = None

    def content(self) -> dict[str, object]:
        """Return what --json prints."""
        from gpufleet_compat.catalogue import nvidia

        content = {"summary": self.summary, "status": self.status, "verdicts": self.verdicts}
        if self.rollout is not None:
            return {**content, "rollout": self.rollout}
        if self.hosts is None:
            return content
        best, suited = nvidia.best_branch(host.safe_branches for host in self.hosts)
        return {**content, "hosts": self.hosts, "best_branch": best, "best_branch_hosts": suited}


def plan(
    ask: Ask, selection: pb.Selection, edit: pb.Edit, safe_drivers: bool, limit: int = 0
) -> Plan:
    """Ask what an edit would do. With `limit`, fetch only what a table that long shows."""
    from gpufleet_compat.what_if.summary import status_of

    request = pb.PlanRequest(
        selection=selection,
        edit=edit,
        safe_drivers=safe_drivers or not edit.ListFields(),
        brief=bool(limit),
        limit=limit,
        with_summary=True,
        with_rollout=True,
        max_fixes=max(MAX_FIXES, limit // 10) if limit else 0,
    )
    replies = ask("Plan", request)
    # An older server would have ignored part of the request.
    if not replies or not replies[-1].HasField("summary"):
        raise ServerError("The server is too old for this; upgrade it.")
    summary, hosts = replies[-1].summary, [reply for reply in replies if reply.host]
    verdicts = [verdict for host in hosts for verdict in host.verdicts]
    rollout = replies[-1].rollout if replies[-1].HasField("rollout") else None
    branches = hosts if request.safe_drivers else None
    return Plan(summary, status_of(summary), verdicts, branches, rollout)
