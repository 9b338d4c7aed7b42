"""Server queries that need more than one plain RPC."""

from typing import NamedTuple

from gpufleet._internal.rpc import ask
from gpufleet_proto import fleet_pb2 as pb
from gpufleet_proto.errors import ServerError
from gpufleet_proto.verdicts_pb2 import Verdict

# How many entries `history` and `find` list by default.
LIMIT = 20


def alerts(token: str | None, selection: pb.Selection, since: int | None) -> list[pb.Alert]:
    return ask(token, "ListAlerts", pb.ListAlertsRequest(selection=selection, ended_since=since))


def history(
    token: str | None, selection: pb.Selection, since: int | None, limit: int
) -> list[pb.HistoryEntry]:
    request = pb.HistoryRequest(selection=selection, since=since, limit=limit)
    return sorted(ask(token, "History", request), key=lambda entry: -entry.time)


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
    token: str | None, selection: pb.Selection, edit: pb.Edit, safe_drivers: bool, limit: int = 0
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
    )
    replies = ask(token, "Plan", request)
    # An older server would have ignored part of the request.
    if not replies or not replies[-1].HasField("summary"):
        raise ServerError("The server is too old for this; upgrade it.")
    summary, hosts = replies[-1].summary, [reply for reply in replies if reply.host]
    verdicts = [verdict for host in hosts for verdict in host.verdicts]
    rollout = replies[-1].rollout if replies[-1].HasField("rollout") else None
    branches = hosts if request.safe_drivers else None
    return Plan(summary, status_of(summary), verdicts, branches, rollout)
