"""One host: its GPUs and their readings, its environments, and what changed."""

from flask import render_template

from gpufleet_compat.vocabulary import rank
from gpufleet_proto.facts_pb2 import GpuReading
from gpufleet_proto.fleet_pb2 import HistoryRequest, ListAlertsRequest, Selection
from gpufleet_server import history, views
from gpufleet_server.fleet import Fleet
from gpufleet_server.web import query

# NVML's bits for what holds a busy GPU back. Being idle, or set to a clock, is no news.
_SLOWED_BY = {
    0x04: "its power limit",
    0x08: "a hardware slowdown",
    0x20: "heat",
    0x40: "heat",
    0x80: "its power supply",
}


def show(fleet: Fleet) -> str:
    member = query.host_named(fleet, query.required("name"))
    limit = min(query.number("changes", history.DEFAULT_ENTRIES), history.MAX_ENTRIES)
    host, this = views.host_summary(fleet, member), Selection(hosts=[member.row.id])
    readings = {one.uuid: one for one in host.readings}
    entries = list(history.entries(fleet, HistoryRequest(selection=this, limit=limit)))
    has_older = len(entries) == limit < history.MAX_ENTRIES and not entries[-1].is_first_report
    verdicts = sorted(member.worst_verdicts(), key=lambda one: rank(one.status))
    # With no environment, the verdicts are on the GPUs and their driver.
    bare = [] if verdicts else member.verdicts()
    return render_template(
        "host.html",
        host=host,
        gpus=[(gpu, readings.get(gpu.uuid)) for gpu in host.gpus],
        slowed_by=_slowed_by,
        verdicts=verdicts,
        findings=list({found.summary: found for one in bare for found in one.findings}.values()),
        alerts=list(views.alerts(fleet, ListAlertsRequest(selection=this))),
        entries=entries,
        more_changes=min(limit * 5, history.MAX_ENTRIES) if has_older else None,
    )


def _slowed_by(reading: GpuReading) -> list[str]:
    reasons = (words for bit, words in _SLOWED_BY.items() if reading.throttle_reasons & bit)
    return list(dict.fromkeys(reasons))
