"""Alerts that are open, or that ended lately."""

import time
from typing import Any

from gpufleet_proto.fleet_pb2 import Alert, ListAlertsRequest, Selection
from gpufleet_server.fleet.cache import Fleet
from gpufleet_server.fleet.filters import Filter
from gpufleet_server.notify.alert_kinds import KINDS
from gpufleet_server.queries import listings
from gpufleet_server.web import filters, query
from gpufleet_server.web.search import Search

PAGE_SIZE = 20
ENDED_DAYS = 30

_FILTERS = [key for key in filters.KEYS if key != "status"]
# The parameters that a link from another list carries over.
KEYS = (*_FILTERS, "q")


def show(fleet: Fleet) -> tuple[str, int]:
    return query.form_and_answer(
        "alerts.html",
        lambda: _listed(fleet),
        choices=filters.choices(fleet),
        kinds=KINDS,
        days=ENDED_DAYS,
    )


def matching(fleet: Fleet, search: Search, ended_since: int | None = None) -> list[Alert]:
    """Return the alerts that the URL's filters and search let through."""
    request = ListAlertsRequest(selection=filters.selection(*_FILTERS), ended_since=ended_since)
    alerts = list(listings.alerts(fleet, request))
    if not search.words:
        return alerts
    all_hosts = listings.hosts_of_any_status(fleet, Filter(Selection()))
    hosts = {match.host.row.id: match for match in all_hosts}
    return [a for a in alerts if a.host_id in hosts and search.finds_alert(a, hosts[a.host_id])]


def _listed(fleet: Fleet) -> dict[str, Any]:
    query.only(*KEYS, "kind", "state", "page")
    kind = query.choice("kind", KINDS)
    ended = query.choice("state", ("open", "ended")) == "ended"
    since = int(time.time()) - ENDED_DAYS * 86400 if ended else None
    alerts = [
        alert
        for alert in matching(fleet, Search(fleet, listings.open_alert_kinds(fleet)), since)
        if (alert.state == "resolved") == ended and kind in ("", alert.kind)
    ]
    return {"page": query.paged(alerts, PAGE_SIZE), "ended": ended}
