"""One host: its GPUs and their readings, its environments, and what changed."""

from collections.abc import Iterator

from flask import render_template

from gpufleet_compat import nvidia, throttling
from gpufleet_proto.facts_pb2 import GpuReading
from gpufleet_proto.fleet_pb2 import HistoryRequest, ListAlertsRequest, Selection
from gpufleet_server import history, views
from gpufleet_server.fleet import Fleet
from gpufleet_server.member import Card, Member
from gpufleet_server.web import filters, query

# What holds a busy GPU back. Being set to a clock is no news.
_SLOWED_BY = {
    "power-cap": "its power limit",
    "hardware-slowdown": "a hardware slowdown",
    "thermal": "heat",
    "power-brake": "its power supply",
}
_CULPRITS = {
    "hardware": "usually the hardware",
    "driver-or-hardware": "the driver or the hardware",
    "program": "usually the program's own fault",
}


def show(fleet: Fleet) -> str:
    member = filters.host_named(fleet, query.required("name"))
    limit = min(query.number("changes", history.DEFAULT_ENTRIES), history.MAX_ENTRIES)
    host, this = views.host_summary(fleet, member), Selection(hosts=[member.row.id])
    readings = {one.uuid: one for one in host.readings}
    entries = list(history.entries(fleet, HistoryRequest(selection=this, limit=limit)))
    has_older = len(entries) == limit < history.MAX_ENTRIES and not entries[-1].is_first_report
    verdicts = member.worst_verdicts()
    # With no environment, the verdicts are on the GPUs and their driver.
    bare = [] if verdicts else member.verdicts()
    return render_template(
        "host.html",
        host=host,
        gpus=[
            (gpu, readings.get(card.uuid), list(_xids(member, card)))
            for gpu, card in zip(host.gpus, member.cards, strict=True)
        ],
        slowed_by=_slowed_by,
        verdicts=verdicts,
        findings=list({found.summary: found for one in bare for found in one.findings}.values()),
        alerts=list(views.alerts(fleet, ListAlertsRequest(selection=this))),
        entries=entries,
        more_changes=min(limit * 5, history.MAX_ENTRIES) if has_older else None,
    )


def _xids(member: Member, card: Card) -> Iterator[tuple[int, int, float, str, str]]:
    """Newest first: each XID, how often and when it last came, what it means, and whose fault."""
    for uuid, xid, count, last in sorted(member.xids, key=lambda one: -one[3]):
        if uuid == card.uuid:
            culprit, meaning = nvidia.xid_meaning(xid) or ("", "")
            yield xid, count, last, meaning, _CULPRITS.get(culprit, "")


def _slowed_by(reading: GpuReading) -> list[str]:
    reasons = throttling.reasons(reading.throttle_reasons)
    return [_SLOWED_BY[reason] for reason in reasons if reason in _SLOWED_BY]
