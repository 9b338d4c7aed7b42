"""One host: its GPUs and their readings, its environments, and what changed."""

from collections.abc import Iterator
from typing import Any

from flask import render_template

from gpufleet_compat.catalogue import nvidia, throttling
from gpufleet_proto.facts_pb2 import GpuReading
from gpufleet_proto.fleet_pb2 import ListAlertsRequest, Selection
from gpufleet_server.fleet.cache import Fleet
from gpufleet_server.fleet.filters import Filter
from gpufleet_server.fleet.host import Card, HostView
from gpufleet_server.queries import alerts, history, listings
from gpufleet_server.web import filters, query
from gpufleet_server.web.pages import environments

# The throttle reasons worth showing. A configured clock limit is not one.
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
    host = filters.host_named(fleet, query.required("name"))
    summary, selection = listings.host_summary(fleet, host), Selection(hosts=[host.row.id])
    readings = {reading.uuid: reading for reading in summary.readings}
    matches = environments.worst_first(listings.environment_matches([host], Filter(selection)))
    gpu_findings = [finding for verdict in host.gpu_verdicts(()) for finding in verdict.findings]
    return render_template(
        "host.html",
        host=summary,
        gpus=[
            (
                gpu,
                readings.get(card.uuid),
                [fault for fault in summary.faults if fault.gpu_id == card.gpu_id],
                list(_xids(host, card)),
            )
            for gpu, card in zip(summary.gpus, host.cards, strict=True)
        ],
        slowed_by=_slowed_by,
        rows=list(environments.rows_of(fleet, matches[: environments.PAGE_SIZE])),
        row_count=len(matches),
        findings=list({f.summary: f for f in [*summary.faults, *gpu_findings]}.values()),
        alerts=list(alerts.selected(fleet, ListAlertsRequest(selection=selection))),
        **timeline(fleet, host),
    )


def timeline(fleet: Fleet, host: HostView, path: str | None = None) -> dict[str, Any]:
    """Return the entries, and how many to ask for to see older ones."""
    limit = min(query.number("changes", history.DEFAULT_ENTRIES), history.MAX_ENTRIES)
    entries = history.entries_of(fleet, host, limit, path=path)
    has_older = len(entries) == limit < history.MAX_ENTRIES and not entries[-1].is_first_report
    return {
        "entries": entries,
        "more_changes": min(limit * 5, history.MAX_ENTRIES) if has_older else None,
    }


def _xids(host: HostView, card: Card) -> Iterator[tuple[int, int, float, str, str]]:
    """Yield a card's XID events, newest first, as (XID, count, last time, meaning, culprit)."""
    for uuid, xid, count, last in sorted(host.xids, key=lambda event: -event[3]):
        if uuid == card.uuid:
            culprit, meaning = nvidia.xid_meaning(xid) or ("", "")
            yield xid, count, last, meaning, _CULPRITS.get(culprit, "")


def _slowed_by(reading: GpuReading) -> list[str]:
    reasons = throttling.reasons(reading.throttle_reasons)
    return [_SLOWED_BY[reason] for reason in reasons if reason in _SLOWED_BY]
