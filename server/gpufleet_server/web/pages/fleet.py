"""Every host, with what needs attention first. It reads no Snapshot and writes out no verdict."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from gpufleet_compat.vocabulary import rank
from gpufleet_server import views
from gpufleet_server.fleet import Fleet
from gpufleet_server.member import Member
from gpufleet_server.pacing import paced
from gpufleet_server.selection import PRESENCES
from gpufleet_server.web import filters, query
from gpufleet_server.web.choices import choices

PAGE_SIZE = 50

# A status, a presence, and whether an alert is open.
_Standing = tuple[str, str, bool]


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
    # Each look at the fleet takes a query.
    selected = views.hosts(fleet, selection) if selection.ListFields() else everyone
    members = list(filter(filters.gpu_test(models), selected))
    for word in filters.search_words():
        members = [one for one in members if _mentions(one, word)]
    kinds = views.open_alert_kinds(fleet)
    groups: defaultdict[_Standing, list[Member]] = defaultdict(list)
    for one in paced(members):
        row = one.entry.row
        if wanted_presence in ("", presence := fleet.presence(row)):
            groups[one.status, presence, row.id in kinds].append(one)
    counts: Counter[str] = Counter()
    presence_counts: Counter[str] = Counter()
    by_urgency: defaultdict[tuple[bool, bool, int], list[Member]] = defaultdict(list)
    for (its_status, presence, is_alerted), some in groups.items():
        counts[its_status] += len(some)
        presence_counts[presence] += len(some)
        if status in ("", its_status):
            # A host whose card is failing or gone can have nothing but sound verdicts.
            is_quiet = not is_alerted and presence != "silent"
            by_urgency[its_status != "broken", is_quiet, rank(its_status)] += some
    by_name = attrgetter("label")
    chosen = [one for _, some in sorted(by_urgency.items()) for one in sorted(some, key=by_name)]
    page = query.paged(chosen, PAGE_SIZE)
    return {
        "counts": counts,
        "presence_counts": presence_counts,
        "alerted_count": sum(len(some) for (*_, is_alerted), some in groups.items() if is_alerted),
        "page": page,
        "rows": [_row(fleet, one, kinds.get(one.row.id, [])) for one in page.rows],
    }


def _mentions(member: Member, word: str) -> bool:
    if word in member.search_text:
        return True
    return not member.environments and any(word in cause for cause in _causes(member))


def _causes(member: Member) -> list[str]:
    worst = (one for placed in member.outline.judged for one in placed.stack.worst)
    return sorted({one.cause for one in worst if one.cause and one.status == member.status})


def _row(fleet: Fleet, member: Member, alert_kinds: list[str]) -> Row:
    presence = fleet.presence(member.row)
    readings = member.readings() if presence == "online" else []
    loads = [one.utilisation_ratio for one in readings if one.HasField("utilisation_ratio")]
    load = sum(loads) / len(loads) if loads else None
    is_asleep = any(one.asleep for one in readings)
    return Row(member, presence, _causes(member), alert_kinds, load, is_asleep)
