"""What open alerts are about."""

from sqlalchemy import Connection, select

from gpufleet_proto.fleet_pb2 import Alert
from gpufleet_proto.verdicts_pb2 import Finding
from gpufleet_server.alerts import gpu_fault
from gpufleet_server.notify.alert_kinds import GPU_FAULT, GPU_MISSING
from gpufleet_server.store.tables import alerts


def alerted_hosts(connection: Connection) -> set[str]:
    return set(connection.scalars(select(alerts.c.host_id).where(alerts.c.ended_at.is_(None))))


def pending_by_host(connection: Connection, kind: str) -> dict[str, list[list[str]]]:
    query = select(alerts.c.host_id, alerts.c.pending).where(
        alerts.c.ended_at.is_(None), alerts.c.kind == kind
    )
    pending: dict[str, list[list[str]]] = {}
    for host_id, keys in connection.execute(query):
        pending.setdefault(host_id, []).extend(keys)
    return pending


def card_faults(connection: Connection) -> dict[str, list[Finding]]:
    """Return the findings of open alerts on cards by host id, each with its card's `gpu_id`."""
    query = select(alerts.c.host_id, alerts.c.pending, alerts.c.body).where(
        alerts.c.ended_at.is_(None), alerts.c.kind.in_((GPU_FAULT, GPU_MISSING))
    )
    faults: dict[str, list[Finding]] = {}
    for host_id, pending, body in connection.execute(query.order_by(alerts.c.started_at)):
        findings = Alert.FromString(body).findings
        for gpu_id in dict.fromkeys(key[0] for key in pending):
            # A finding that names no card is about all of the alert's.
            for finding in findings:
                if finding.gpu_id in ("", gpu_id):
                    faults.setdefault(host_id, []).append(gpu_fault.with_gpu_id(finding, gpu_id))
    return faults
