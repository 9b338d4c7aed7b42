"""Every host, with what needs attention first."""

from collections import Counter
from typing import Any

from gpufleet_compat.vocabulary import rank
from gpufleet_proto.fleet_pb2 import HostSummary
from gpufleet_server import views
from gpufleet_server.fleet import Fleet
from gpufleet_server.member import Member
from gpufleet_server.web import query
from gpufleet_server.web.choices import choices

PAGE_SIZE = 50
PRESENCES = ("online", "silent", "off")


def show(fleet: Fleet) -> tuple[str, int]:
    return query.form_and_answer(
        "fleet.html", lambda: _listed(fleet), choices=choices(fleet), presences=PRESENCES
    )


def _listed(fleet: Fleet) -> dict[str, Any]:
    status, presence = query.status(), query.choice("presence", PRESENCES)
    members = views.hosts(fleet, query.selection(fleet))
    for word in query.search_words():
        members = [one for one in members if word in one.search_text]
    present = [(one, fleet.presence(one.row)) for one in members]
    present = [(one, its) for one, its in present if its == presence or not presence]
    chosen = [(one, its) for one, its in present if one.status == status or not status]
    chosen.sort(key=lambda pair: (rank(pair[0].status), pair[1] != "silent"))
    page = query.paged(chosen, PAGE_SIZE)
    return {
        "counts": Counter(one.status for one, _ in present),
        "presence_counts": Counter(its for _, its in present),
        "page": page,
        "hosts": [_row(fleet, member) for member, _ in page.rows],
    }


def _row(fleet: Fleet, member: Member) -> tuple[HostSummary, list[str], float | None]:
    """The host, the causes of its status, and how busy its GPUs are."""
    host = views.host_summary(fleet, member)
    worst = [] if host.status == "ok" else member.worst_verdicts() or member.verdicts()
    causes = dict.fromkeys(one.findings[0].cause for one in worst if one.status == host.status)
    loads = [one.utilisation_ratio for one in host.readings if one.HasField("utilisation_ratio")]
    return host, list(causes), sum(loads) / len(loads) if loads else None
