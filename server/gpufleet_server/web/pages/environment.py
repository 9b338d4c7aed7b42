"""One environment, as a chain from the GPU to the framework."""

from collections.abc import Iterator

from flask import render_template
from werkzeug.exceptions import NotFound

from gpufleet_proto.errors import InputError
from gpufleet_proto.fleet_pb2 import HistoryEntry, HistoryRequest, Selection
from gpufleet_server import history
from gpufleet_server.fleet import Fleet
from gpufleet_server.member import Member
from gpufleet_server.web import chain, query, wording


def show(fleet: Fleet) -> str:
    member = query.host_named(fleet, query.required("host"))
    name, owner = query.required("name"), query.text("owner")
    named = [one for one in member.verdicts() if one.environment_name == name]
    # An owner is needed only to tell namesakes apart.
    verdicts = [one for one in named if one.owner == owner] or ([] if owner else named)
    if not verdicts:
        whose = f" of '{owner}'" if owner else ""
        raise NotFound(
            f"'{member.row.label}' has no environment '{name}'{whose}. It may have been deleted."
        )
    if len({one.owner for one in verdicts}) > 1:
        raise InputError(f"Several people have an environment '{name}' there. Add 'owner='.")
    chains = [(one, gpus, chain.links_of(one, gpus)) for one, gpus in wording.alike(verdicts)]
    worst = chains[0][0]
    return render_template(
        "environment.html",
        worst=worst,
        facts=member.judged.environments.get(worst.environment),
        chains=chains,
        link_of=chain.link_of,
        presence=fleet.presence(member.row),
        last_seen=member.row.last_seen,
        entries=list(_changes(fleet, member, {one.environment for one in verdicts})),
    )


def _changes(fleet: Fleet, member: Member, paths: set[str]) -> Iterator[HistoryEntry]:
    """Of the host's latest changes, those to the host itself or to this environment."""
    ours = {"", *paths}
    for entry in history.entries(fleet, HistoryRequest(selection=Selection(hosts=[member.row.id]))):
        part = HistoryEntry(
            time=entry.time,
            changes=[one for one in entry.changes if one.environment in ours],
            verdicts=[one for one in entry.verdicts if one.environment in paths],
            transactions=[one for one in entry.transactions if one.environment in ours],
        )
        if part.changes or part.verdicts:
            yield part
