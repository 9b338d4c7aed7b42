"""Every host, with what needs attention first. It reads no Snapshot and writes out no verdict."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from gpufleet_compat.vocabulary import rank
from gpufleet_server import views
from gpufleet_server.fleet import Fleet
from gpufleet_server.member import Member
from gpufleet_server.selection import PRESENCES
from gpufleet_server.web import filters, query
from gpufleet_server.web.choices import choices

PAGE_SIZE = 50


class Row(NamedTuple):
    member: Member
    presence: str
    causes: list[str]
    alert_kinds: list[str]
    # The mean over its GPUs.
    load: float | None
    is_asleep: bool


def show(fleet: Fleet) -> tuple[str, int]:
    everyone = fleet.members()
    offered = choices(everyone)
    return query.form_and_answer(
        "fleet.html",
        lambda: _listed(fleet, everyone, offered["gpus"]),
        choices=offered,
        presences=PRESENCES,
    )


def _listed(fleet: Fleet, everyone: Sequence[Member], models: list[str]) -> dict[str, Any]:
    status, wanted_presence = filters.status(), query.choice("presence", PRESENCES)
    selection = filters.selection(fleet)
    # Each look at the fleet asks the database about every host.
    selected = views.hosts(fleet, selection) if selection.ListFields() else everyone
    members = list(filter(filters.gpu_test(models), selected))
    for word in filters.search_words():
        members = [one for one in members if _mentions(one, word)]
    presence = {one: fleet.presence(one.row) for one in members}
    if wanted_presence:
        members = [one for one in members if presence[one] == wanted_presence]
    kinds = views.open_alert_kinds(fleet)
    alerted = {one for one in members if one.row.id in kinds} if kinds else set()

    def urgency(one: Member) -> tuple[bool, bool, int]:
        # A host whose card is failing or gone can have nothing but sound verdicts.
        is_quiet = one not in alerted and presence[one] != "silent"
        return one.status != "broken", is_quiet, rank(one.status)

    chosen = [one for one in members if one.status == status or not status]
    page = query.paged(sorted(chosen, key=urgency), PAGE_SIZE)
    return {
        "counts": Counter(one.status for one in members),
        "presence_counts": Counter(presence[one] for one in members),
        "alerted_count": len(alerted),
        "page": page,
        "rows": [_row(one, presence[one], kinds.get(one.row.id, [])) for one in page.rows],
    }


def _mentions(member: Member, word: str) -> bool:
    if word in member.search_text:
        return True
    return not member.environments and any(word in cause for cause in _causes(member))


def _causes(member: Member) -> list[str]:
    worst = (one for placed in member.outline.judged for one in placed.stack.worst)
    return sorted({one.cause for one in worst if one.cause and one.status == member.status})


def _row(member: Member, presence: str, alert_kinds: list[str]) -> Row:
    readings = member.readings() if presence == "online" else []
    loads = [one.utilisation_ratio for one in readings if one.HasField("utilisation_ratio")]
    load = sum(loads) / len(loads) if loads else None
    is_asleep = any(one.asleep for one in readings)
    return Row(member, presence, _causes(member), alert_kinds, load, is_asleep)
