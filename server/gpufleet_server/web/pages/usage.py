"""GPU-hours over a period: a chart, and a table by user, host, group or model."""

import shlex
from typing import Any

from gpufleet_common.usage_meter import UNKNOWN_USER
from gpufleet_proto.fleet_pb2 import UsageReply, UsageRequest
from gpufleet_server.fleet.cache import Fleet
from gpufleet_server.usage.report import SUBJECTS, usage
from gpufleet_server.web import filters, query, usage_chart

PAGE_SIZE = 50

_PERIOD = ("since", "until", "month")
_FILTERS = ("host", "group", "gpu")


def show(fleet: Fleet) -> tuple[str, int]:
    return query.form_and_answer(
        "usage.html", lambda: _answer(fleet), choices=filters.choices(fleet), subjects=SUBJECTS
    )


def _answer(fleet: Fleet) -> dict[str, Any]:
    query.only("by", *_PERIOD, "user", *_FILTERS, "page")
    since, until, month = map(query.text, _PERIOD)
    request = UsageRequest(
        selection=filters.selection(*_FILTERS),
        by=query.text("by"),
        since=since,
        until=until,
        month=month,
        with_timeline=True,
    )
    request.selection.owners.extend(query.texts("user"))
    reply = usage(fleet, request)
    page = query.paged(reply.usage, PAGE_SIZE)
    longest = max(map(usage_chart.hours_of, page.rows), default=0)
    return {
        "reply": reply,
        "chart": usage_chart.chart_of(reply.timeline),
        "states": usage_chart.STATES,
        "whole": usage_chart.hours_of(reply.total),
        "page": page,
        "rows": [(row, usage_chart.parts_of(row, longest)) for row in page.rows],
        "unknown_user": UNKNOWN_USER,
        "command": _command(reply),
    }


def _command(reply: UsageReply) -> str:
    """Return the command that saves this very table."""
    words = ["--by", reply.by, "--since", reply.since, "--until", reply.until]
    for name in ("user", *_FILTERS):
        words += [word for text in query.texts(name) for word in (f"--{name}", text)]
    return shlex.join(["gpufleet", "usage", *words, "-o", "usage.csv"])
