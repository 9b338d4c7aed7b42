"""Alerts that are open, or that ended lately."""

import time
from typing import Any

from gpufleet_proto.fleet_pb2 import ListAlertsRequest
from gpufleet_server import views
from gpufleet_server.alerts.kinds import KINDS
from gpufleet_server.fleet import Fleet
from gpufleet_server.web import filters, query
from gpufleet_server.web.choices import choices

PAGE_SIZE = 20
ENDED_DAYS = 30


def show(fleet: Fleet) -> tuple[str, int]:
    return query.form_and_answer(
        "alerts.html",
        lambda: _listed(fleet),
        choices=choices(fleet.members()),
        kinds=KINDS,
        days=ENDED_DAYS,
    )


def _listed(fleet: Fleet) -> dict[str, Any]:
    kind = query.choice("kind", KINDS)
    ended = query.choice("state", ("open", "ended")) == "ended"
    request = ListAlertsRequest(
        selection=filters.selection(fleet),
        ended_since=int(time.time()) - ENDED_DAYS * 86400 if ended else None,
    )
    found = [
        one
        for one in views.alerts(fleet, request)
        if (one.state == "resolved") == ended and (one.kind == kind or not kind)
    ]
    return {"page": query.paged(found, PAGE_SIZE), "ended": ended}
