"""What the status, the page and the metrics need of open alerts, read again only after a change."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple
from weakref import WeakKeyDictionary

from sqlalchemy import select

from gpufleet_compat.model.findings import advice_of
from gpufleet_proto.fleet_pb2 import Alert
from gpufleet_server.alerts import stored
from gpufleet_server.fleet.host import HostView
from gpufleet_server.notify import silences
from gpufleet_server.store.database import Database
from gpufleet_server.store.tables import alerts

_OPEN = (
    select(*alerts.c["host_id", "id", "revision"])
    .where(alerts.c.ended_at.is_(None))
    .order_by(alerts.c.started_at.desc())
)


class Outline(NamedTuple):
    kind: str
    summary: str
    silenced: bool
    has_rollback: bool
    environments: tuple[str, ...]
    # The cause and `gpu_id` of its own findings, and of each verdict's worst.
    causes: tuple[tuple[str, str], ...]
    # Of the first of those findings.
    finding: str
    advice: str


# Each host's outlines, newest first. A host with no open alert is left out.
Outlines = Mapping[HostView, tuple[Outline, ...]]

# With each host's outlines, the silences and the alerts' ids and revisions that they were made of.
_known: WeakKeyDictionary[HostView, tuple[object, tuple[Outline, ...]]] = WeakKeyDictionary()


def of_hosts(database: Database, hosts: Iterable[HostView]) -> Outlines:
    revisions: dict[str, dict[str, int]] = {}
    with database.reading() as connection:
        in_force = [silence.id for silence in silences.active(connection)]
        for host_id, alert_id, revision in connection.execute(_OPEN).all():
            revisions.setdefault(host_id, {})[alert_id] = revision
    outlines, stale = {}, dict[str, HostView]()
    for host in hosts if revisions else ():
        if own := revisions.get(host.id):
            made_of, known = _known.get(host, (None, ()))
            if made_of == (in_force, own):
                outlines[host] = known
            else:
                stale[host.id], outlines[host] = host, ()
    for alert in stored.with_ids(database, [key for one in stale for key in revisions[one]]):
        host = stale[alert.host_id]
        outlines[host] += (_outline(host.hidden(alert)),)
    for host_id, host in stale.items():
        _known[host] = (in_force, revisions[host_id]), outlines[host]
    return outlines


def kinds_of(outlines: Outlines) -> dict[str, dict[str, bool]]:
    """Return, by host id and kind, whether every such open alert is silenced."""
    by_host: dict[str, dict[str, bool]] = {}
    for host, own in outlines.items():
        kinds = by_host[host.id] = {}
        for outline in sorted(own):
            kinds[outline.kind] = kinds.get(outline.kind, True) and outline.silenced
    return by_host


def _outline(alert: Alert) -> Outline:
    findings = [*alert.findings, *(f for verdict in alert.verdicts for f in verdict.findings[:1])]
    return Outline(
        alert.kind,
        alert.summary,
        alert.silenced,
        has_rollback=bool(alert.rollback),
        environments=tuple({verdict.environment for verdict in alert.verdicts}),
        causes=tuple({(finding.cause, finding.gpu_id) for finding in findings}),
        finding=findings[0].summary if findings else "",
        advice=advice_of(findings[0]) if findings else "",
    )
