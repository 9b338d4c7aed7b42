"""One environment, as a chain from the GPU to the framework."""

from collections.abc import Iterator

from flask import g, render_template
from werkzeug.exceptions import NotFound

from gpufleet_proto.errors import InputError
from gpufleet_proto.fleet_pb2 import HistoryEntry, HistoryRequest, ListAlertsRequest, Selection
from gpufleet_server import history, views
from gpufleet_server.alerts.kinds import GPU_FAULT, GPU_MISSING
from gpufleet_server.fleet import Fleet
from gpufleet_server.member import Member
from gpufleet_server.stacks.outline import Placed
from gpufleet_server.web import chain, filters, query, wording


def show(fleet: Fleet) -> str:
    member = filters.host_named(fleet, query.required("host"))
    placed = _placed(member, query.required("name"), query.text("owner"))
    verdicts = wording.alike(member.of(placed))
    worst, this = verdicts[0][0], Selection(hosts=[member.row.id])
    return render_template(
        "environment.html",
        worst=worst,
        facts=placed.stack.shape and placed.stack.shape.environment(),
        chains=[(one, gpus, chain.links_of(one, gpus)) for one, gpus in verdicts],
        link_of=chain.link_of,
        presence=fleet.presence(member.row),
        last_seen=member.row.last_seen,
        # A sound chain is no use on a card that is failing.
        faults=[
            one
            for one in views.alerts(fleet, ListAlertsRequest(selection=this))
            if one.kind in (GPU_FAULT, GPU_MISSING)
        ],
        entries=list(_changes(fleet, this, worst.environment)),
    )


def _placed(member: Member, name: str, owner: str) -> Placed:
    shown = [(member.shown(one), one) for one in member.outline.judged if one.path]
    by_owner = {its_owner: one for (_, its_name, its_owner), one in shown if its_name == name}
    if owner in by_owner:
        return by_owner[owner]
    if owner or not by_owner:
        whose = f" of '{owner}'" if owner else ""
        g.host = member.row.label
        raise NotFound(f"'{g.host}' has no environment '{name}'{whose}. It may have been deleted.")
    if len(by_owner) > 1:
        raise InputError(f"Several people have an environment '{name}' there. Add 'owner='.")
    return by_owner.popitem()[1]


def _changes(fleet: Fleet, host: Selection, path: str) -> Iterator[HistoryEntry]:
    """Of the host's latest changes, those to the host itself or to this environment."""
    ours = {"", path}
    for entry in history.entries(fleet, HistoryRequest(selection=host)):
        part = HistoryEntry(
            time=entry.time,
            changes=[one for one in entry.changes if one.environment in ours],
            verdicts=[one for one in entry.verdicts if one.environment == path],
            transactions=[one for one in entry.transactions if one.environment in ours],
        )
        if part.changes or part.verdicts:
            yield part
