"""Alerts that are open, or that ended lately."""

import time
from collections.abc import Sequence
from typing import Any

from gpufleet_proto.fleet_pb2 import Alert, ListAlertsRequest, Selection
from gpufleet_server.alerts import outlines
from gpufleet_server.fleet.cache import Fleet
from gpufleet_server.fleet.filters import Filter
from gpufleet_server.fleet.host import HostView
from gpufleet_server.notify.alert_kinds import KINDS
from gpufleet_server.queries import alerts, listings
from gpufleet_server.web import filters, query
from gpufleet_server.web.search import Search

PAGE_SIZE = 20
ENDED_DAYS = 30

_FILTERS = [key for key in filters.KEYS if key != "status"]
# The parameters that a link from another list carries over.
KEYS = (*_FILTERS, "q")


def show(fleet: Fleet) -> tuple[str, int]:
    hosts = fleet.hosts()
    return query.form_and_answer(
        "alerts.html",
        lambda: _listed(fleet, hosts),
        choices=filters.choices_among(hosts),
        kinds=KINDS,
        days=ENDED_DAYS,
    )


def matching(
    fleet: Fleet, hosts: Sequence[HostView], kind: str = "", *, ended: bool = False
) -> Sequence[Alert]:
    """Return the open or else the ended alerts that the URL's filters and search let through."""
    since = int(time.time()) - ENDED_DAYS * 86400 if ended else None
    request = ListAlertsRequest(selection=filters.selection(*_FILTERS), ended_since=since)
    found = alerts.selected(fleet, request, kind=kind, with_open=not ended)
    if not query.text("q"):
        return found
    search = Search(fleet, outlines.kinds_of(outlines.of_hosts(fleet.database, hosts)))
    by_id = {m.host.id: m for m in listings.host_matches(fleet, hosts, Filter(Selection()))}
    return found.with_keys(
        a.id for a in found if a.host_id in by_id and search.finds_alert(a, by_id[a.host_id])
    )


def _listed(fleet: Fleet, hosts: Sequence[HostView]) -> dict[str, Any]:
    query.only(*KEYS, "kind", "state", "page")
    ended = query.choice("state", ("open", "ended")) == "ended"
    found = matching(fleet, hosts, query.choice("kind", KINDS), ended=ended)
    return {"page": query.paged(found, PAGE_SIZE), "ended": ended}
