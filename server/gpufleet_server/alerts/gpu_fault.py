"""The alert for a card or driver that has failed while running.

A heartbeat shows a fault as an XID or an uncorrected memory error, and a Snapshot as the GPU's
verdict. Both may show the same event, so a card is in at most one open alert.
"""

import copy
from collections.abc import Iterable, Sequence

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.diff.snapshots import JudgedSnapshot
from gpufleet_compat.host_gpu import id_of, name_of, present_gpus
from gpufleet_compat.model.findings import Fix, finding
from gpufleet_compat.model.status import WORKING, Cause
from gpufleet_proto.agent_pb2 import HeartbeatRequest
from gpufleet_proto.facts_pb2 import Driver, GpuReading, Snapshot, XidEvent
from gpufleet_proto.fleet_pb2 import Alert
from gpufleet_proto.verdicts_pb2 import Finding, Verdict
from gpufleet_server.alerts.host_alerts import HostAlerts, Key, OpenAlert
from gpufleet_server.alerts.readings import last_readings, new_ecc_errors, new_events, users_of
from gpufleet_server.alerts.snapshot_change import SnapshotChange
from gpufleet_server.notify.alert_kinds import GPU_FAULT, GPU_MISSING
from gpufleet_server.store import snapshots

# A pending key is (GPU id, _EVENT), which a restart ends, or (GPU id, _VERDICT, how many GPUs
# there were), which ends when the card or its replacement works.
_EVENT, _VERDICT = "event", "verdict"
_CAUSES: dict[str, Cause] = {"reset": "driver-stuck", "hardware": "hardware-fault"}


def faults_in(verdict: Verdict) -> list[Finding]:
    return [f for f in verdict.findings if f.status == "broken" and f.cause in _CAUSES.values()]


def end_recovered(alerts: HostAlerts, change: SnapshotChange) -> None:
    for alert in alerts.open_alerts(GPU_FAULT):
        pending = [key for key in alert.pending if not _has_recovered(key, change.after)]
        alerts.set_pending(alert, pending)


def _has_recovered(key: Key, judged: JudgedSnapshot) -> bool:
    if key[1] != _VERDICT:
        return False
    if verdict := judged.by_key.get(("", "", key[0])):
        return verdict.status in WORKING
    is_replaced = len(present_gpus(judged.snapshot)) >= int(key[2])
    return is_replaced and all(verdict.status in WORKING for verdict in judged.gpu_verdicts)


def raise_new(alerts: HostAlerts, change: SnapshotChange) -> None:
    """Raise one alert for all the cards that this Snapshot is the first to show as faulty."""
    snapshot = change.after.snapshot
    earlier = change.before.gpu_verdicts if change.before else []
    known = {verdict.gpu_id for verdict in earlier if faults_in(verdict)}
    faulty = [v for v in change.after.gpu_verdicts if faults_in(v) and v.gpu_id not in known]
    is_driver_fault = snapshot.driver.nvml != Driver.ANSWERED
    new: list[Finding] = []
    for verdict in faulty:
        findings = [with_gpu_id(fault, verdict.gpu_id) for fault in faults_in(verdict)]
        # A driver hangs for all cards, and most often because of the one that has a fault.
        alert = _alert_on(alerts, verdict.gpu_id)
        if not alert and is_driver_fault:
            alert = next(iter(alerts.open_alerts(GPU_FAULT)), None)
        if not alert:
            new += findings
            continue
        # The card's own state takes over from its event, so that a reset ends the alert.
        event = None if is_driver_fault else (verdict.gpu_id, _EVENT)
        pending = [key for key in alert.pending if key != event]
        _extend(alerts, alert, [*pending, _verdict_key(verdict.gpu_id, snapshot)], findings)
    if new:
        gpu_ids = list(dict.fromkeys(fault.gpu_id for fault in new))
        summary = new[0].summary if is_driver_fault else _summary(new)
        body = _alert(snapshot, summary, new, last_readings(alerts.host))
        body.started = int(change.time)
        alerts.raise_alert(body, [_verdict_key(gpu_id, snapshot) for gpu_id in gpu_ids])


def drop_recovered(alert: Alert, pending: Iterable[Key]) -> None:
    """Edit an open alert so that it names only the cards that are still faulty."""
    faulty = {"", *(key[0] for key in pending)}
    findings = [fault for fault in alert.findings if fault.gpu_id in faulty]
    if 0 < len(findings) < len(alert.findings):
        alert.summary = _summary(findings)
        del alert.findings[:]
        alert.findings.extend(findings)


def _summary(findings: Sequence[Finding]) -> str:
    """Return the first finding's summary, plus the ids of the cards that it does not name."""
    first = findings[0].summary
    gpu_ids = dict.fromkeys(fault.gpu_id for fault in findings if fault.gpu_id not in first)
    return f"{first.removesuffix('.')} ({', '.join(gpu_ids)})." if gpu_ids else first


def absorbs_loss(alerts: HostAlerts, gpu_id: str, count: int) -> bool:
    """Return True if a lost card has an open fault, and keep that open until `count` GPUs work."""
    if alert := _alert_on(alerts, gpu_id):
        others = [key for key in alert.pending if key[0] != gpu_id]
        alerts.set_pending(alert, [*others, (gpu_id, _VERDICT, str(count))])
    return bool(alert)


def evaluate_heartbeat(alerts: HostAlerts, beat: HeartbeatRequest) -> None:
    host = alerts.host
    if host.boot_id != beat.origin.boot_id:
        _end_events(alerts, None)
    events, ecc_errors = new_events(host, beat), new_ecc_errors(host, beat)
    if not (events or ecc_errors) or not host.snapshot_id:
        return
    snapshot = snapshots.load_without_environments(alerts.connection, host.snapshot_id).snapshot
    by_gpu: dict[str, list[tuple[Cause, str]]] = {}
    for reading in ecc_errors:
        text = f"Uncorrected ECC errors: {reading.uncorrected_ecc_errors}."
        by_gpu.setdefault(_gpu_id(snapshot, reading.uuid), []).append(("hardware-fault", text))
    for event in events:
        gpu_id = _gpu_id(snapshot, event.pci_address)
        if cause := _CAUSES.get(nvidia.xid_needs(event.xid, event.recovery_action)):
            by_gpu.setdefault(gpu_id, []).append((cause, _xid_text(event)))
        elif event.recovery_action == "none":
            # The card was reset, which does not undo a hardware fault in the same heartbeat.
            by_gpu[gpu_id] = [f for f in by_gpu.get(gpu_id, []) if f[0] == "hardware-fault"]
            _end_events(alerts, gpu_id)
    missing = {key[0] for alert in alerts.open_alerts(GPU_MISSING) for key in alert.pending}
    for gpu_id, reports in sorted(by_gpu.items()):
        if not reports or gpu_id in missing:
            continue
        fault = _event_finding(snapshot, gpu_id, reports)
        if not (alert := _alert_on(alerts, gpu_id)):
            readings = [*last_readings(host), *beat.readings]
            body = _alert(snapshot, fault.summary, [fault], readings)
            alerts.raise_alert(body, [(gpu_id, _EVENT)])
        elif snapshot.driver.nvml != Driver.ANSWERED:
            # The driver's recovery will not prove that this card has recovered.
            _extend(alerts, alert, [*alert.pending, (gpu_id, _EVENT)], [fault])


def _end_events(alerts: HostAlerts, gpu_id: str | None) -> None:
    """Drop the pending events of one card, or of all cards if `gpu_id` is None."""
    for alert in alerts.open_alerts(GPU_FAULT):
        pending = [key for key in alert.pending if key[1] != _EVENT or gpu_id not in (None, key[0])]
        alerts.set_pending(alert, pending)


def _alert_on(alerts: HostAlerts, gpu_id: str) -> OpenAlert | None:
    faults = alerts.open_alerts(GPU_FAULT)
    return next((a for a in faults if any(key[0] == gpu_id for key in a.pending)), None)


def _extend(
    alerts: HostAlerts, alert: OpenAlert, pending: list[Key], findings: list[Finding]
) -> None:
    listed = {(fault.gpu_id, fault.cause) for fault in alert.body.findings}
    alert.body.findings.extend(f for f in findings if (f.gpu_id, f.cause) not in listed)
    alerts.set_pending(alert, list(dict.fromkeys(pending)))


def _verdict_key(gpu_id: str, snapshot: Snapshot) -> Key:
    return gpu_id, _VERDICT, str(len(present_gpus(snapshot)))


def _alert(
    snapshot: Snapshot, summary: str, findings: list[Finding], readings: Iterable[GpuReading]
) -> Alert:
    gpu_ids = {fault.gpu_id for fault in findings}
    return Alert(
        kind=GPU_FAULT,
        summary=summary,
        findings=findings,
        users=users_of((gpu for gpu in snapshot.gpus if id_of(gpu) in gpu_ids), readings),
        simulated=snapshot.host.simulated,
    )


def _gpu_id(snapshot: Snapshot, identifier: str) -> str:
    """Return the GPU id for a UUID, or for a PCI address with no function digit."""
    cards = (
        g
        for g in snapshot.gpus
        if identifier and (g.uuid == identifier or g.pci_address.startswith(identifier))
    )
    return next(map(id_of, cards), identifier)


def _xid_text(event: XidEvent) -> str:
    _, meaning = nvidia.xid_meaning(event.xid) or ("", "see NVIDIA's catalogue")
    action = f" The driver's recovery action is: {event.recovery_action}."
    return f"XID {event.xid}: {meaning}.{action if event.recovery_action else ''}"


def _event_finding(snapshot: Snapshot, gpu_id: str, reports: list[tuple[Cause, str]]) -> Finding:
    names = (f"{name_of(gpu)} ({gpu_id})" for gpu in snapshot.gpus if id_of(gpu) == gpu_id)
    cause, first = next((r for r in reports if r[0] == "hardware-fault"), reports[0])
    state = "reports a hardware fault" if cause == "hardware-fault" else "needs a reset"
    fault = finding(
        "broken",
        cause,
        f"{next(names, f'The GPU at {gpu_id}')} {state}. {first}",
        evidence=[text for _, text in reports],
        symptom="Jobs on it die with CUDA errors, or give wrong results",
        fix=Fix(
            "Restart the machine. If it recurs, check the card's power, cooling and seating, "
            "or replace it."
        ),
    )
    return with_gpu_id(fault, gpu_id)


def with_gpu_id(original: Finding, gpu_id: str) -> Finding:
    """Return a copy of the finding with its `gpu_id` set."""
    named = copy.deepcopy(original)
    named.gpu_id = gpu_id
    return named
