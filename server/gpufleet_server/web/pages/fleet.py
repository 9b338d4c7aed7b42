"""The fleet's status, and every host, with what needs attention first. It reads no Snapshot."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from flask import url_for

from gpufleet_compat.catalogue.driver_support import support_of
from gpufleet_compat.model.status import WORST_FIRST, rank
from gpufleet_proto import status_text
from gpufleet_server.alerts import outlines
from gpufleet_server.fleet.cache import Fleet
from gpufleet_server.fleet.filters import Filter
from gpufleet_server.fleet.host import HostView
from gpufleet_server.queries import listings
from gpufleet_server.queries.listings import HostMatch
from gpufleet_server.status import report
from gpufleet_server.web import filters, query
from gpufleet_server.web.pages import alerts
from gpufleet_server.web.search import Search

PAGE_SIZE = 50


class Row(NamedTuple):
    host: HostView
    status: str
    presence: str
    causes: list[str]
    # The statuses of the matching environments, if the filters narrow environments.
    chosen_statuses: list[str]
    # The mean over its GPUs.
    load: float | None
    is_asleep: bool


def show(fleet: Fleet) -> tuple[str, int]:
    hosts = fleet.hosts()
    return query.form_and_answer(
        "fleet.html", lambda: _listed(fleet, hosts), choices=filters.choices_among(hosts)
    )


def _listed(fleet: Fleet, every_host: Sequence[HostView]) -> dict[str, Any]:
    query.only(*filters.KEYS, "q", "page")
    wanted = Filter(filters.selection(*filters.KEYS))
    hosts = fleet.select(wanted, among=every_host)
    open_alerts = outlines.of_hosts(fleet.database, hosts)
    kinds = outlines.kinds_of(open_alerts)
    search = Search(fleet, kinds)
    matches = search.hosts(listings.host_matches(fleet, hosts, wanted))
    presences = {match.host: fleet.presence(match.host.row) for match in matches}
    loud = {host for host, own in open_alerts.items() if not all(one.silenced for one in own)}
    ranks: dict[str, int] = {status: rank(status) for status in WORST_FIRST}

    def urgency(match: HostMatch) -> tuple[bool, bool, int]:
        is_quiet = match.host not in loud and presences[match.host] != "silent"
        return match.status != "broken", is_quiet, ranks[match.status]

    chosen = [m for m in matches if wanted.any_status(m.statuses)] if wanted.statuses else matches
    page = query.paged(sorted(chosen, key=urgency), PAGE_SIZE)
    if wanted.narrows_environments or search.words:
        alerted_count = len({alert.host_id for alert in alerts.matching(fleet, every_host)})
    else:
        alerted_count = len(open_alerts)
    link_parameters: dict[str, Any] = {key: query.texts(key) for key in alerts.KEYS}
    # The other filters choose hosts or environments by what is wrong with them.
    has_status = query.values().keys() <= {"group"}
    return {
        "status": report.status_of(fleet, hosts, open_alerts) if has_status else None,
        "status_text": status_text,
        "support_of": support_of,
        "total": len(matches),
        "counts": Counter(status for match in matches for status in match.statuses),
        "by_environment": wanted.narrows_environments,
        "presence_counts": Counter(presences.values()),
        "alerted_count": alerted_count,
        "alerts_link": url_for("alerts", **link_parameters),
        "alert_kinds": kinds,
        "page": page,
        "rows": [_row(match, presences[match.host], wanted) for match in page.rows],
    }


def _causes(match: HostMatch) -> list[str]:
    worst = (summary for judged in match.host.verdicts.listed for summary in judged.stack.worst)
    causes = {s.cause for s in worst if s.cause and s.status == match.status}
    return sorted(causes.union(fault.cause for fault in match.alerted))


def _row(match: HostMatch, presence: str, wanted: Filter) -> Row:
    readings = match.host.readings() if presence == "online" else []
    loads = [r.utilisation_ratio for r in readings if r.HasField("utilisation_ratio")]
    chosen: list[str] = [word for word in WORST_FIRST if word in match.statuses]
    status = match.shown_status(wanted)
    return Row(
        host=match.host,
        status=status,
        presence=presence,
        causes=_causes(match) if status == match.status else [],
        chosen_statuses=chosen if wanted.narrows_environments else [],
        load=sum(loads) / len(loads) if loads else None,
        is_asleep=any(r.asleep for r in readings),
    )
