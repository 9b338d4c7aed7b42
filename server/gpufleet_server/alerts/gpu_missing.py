"""The alert for a GPU that has gone, with no other in its place."""

from gpufleet_compat.diff.changes import host_changes
from gpufleet_compat.host_gpu import id_of, name_of, present_gpus
from gpufleet_compat.model.findings import Fix, finding
from gpufleet_proto.facts_pb2 import Driver, Gpu, Probe
from gpufleet_proto.fleet_pb2 import Alert
from gpufleet_proto.verdicts_pb2 import Finding
from gpufleet_server.alerts import gpu_fault, listing, readings
from gpufleet_server.alerts.host_alerts import AlertContext, HostAlerts
from gpufleet_server.alerts.present_state import note_present_state
from gpufleet_server.alerts.snapshot_change import SnapshotChange
from gpufleet_server.fleet.cache import Fleet
from gpufleet_server.fleet.host import with_host_labels
from gpufleet_server.notify.alert_kinds import GPU_MISSING

# In any other state the driver cannot detect that a card has fallen off the bus.
_CARDS_ARE_KNOWN = (Driver.ANSWERED, Driver.LIBRARY_NOT_FOUND, Driver.DRIVER_NOT_LOADED)


def end_returned(alerts: HostAlerts, change: SnapshotChange) -> None:
    snapshot = change.after.snapshot
    was_read = (
        snapshot.driver.nvml in _CARDS_ARE_KNOWN and snapshot.gpus_probe.state != Probe.UNREADABLE
    )
    count = len(present_gpus(snapshot)) if was_read else 0
    for alert in alerts.open_alerts(GPU_MISSING):
        note_present_state(alert.body, change)
        # The key holds how many there were, so that a replacement fixes it too.
        alerts.set_pending(alert, [key for key in alert.pending if count < int(key[1])])


def raise_new(alerts: HostAlerts, change: SnapshotChange) -> None:
    if not change.before:
        return
    earlier, present = present_gpus(change.before.snapshot), present_gpus(change.after.snapshot)
    known = {key[0] for alert in alerts.open_alerts(GPU_MISSING) for key in alert.pending}
    gone = {
        id_of(gpu): gpu
        for gpu in earlier
        if change.after.lacks_gpu(change.before, id_of(gpu)) and id_of(gpu) not in known
        if not gpu_fault.absorbs_loss(alerts, id_of(gpu), len(earlier))
    }
    if not gone:
        return
    evidence = f"The host had {len(earlier)} and now has {len(present)}."
    failing = [
        verdict
        for verdict in change.after.verdicts
        if verdict.gpu_id in ("", *gone)
        if verdict.findings and verdict.findings[0].cause == "no-gpu"
    ]
    names = ", ".join(map(_title, gone.values()))
    alert = Alert(
        kind=GPU_MISSING,
        summary=f"{names} is gone." if len(gone) == 1 else f"{names} are gone.",
        findings=[_gone_finding(gpu, evidence) for gpu in gone.values()],
        changes=host_changes(change.before.snapshot, change.after.snapshot),
        verdicts=with_host_labels(alerts.host, failing),
        users=readings.users_of(gone.values(), readings.last_readings(alerts.host)),
        started=int(change.time),
        simulated=change.after.snapshot.host.simulated,
    )
    keys = [(gpu_id, str(len(earlier)), gpu.uuid) for gpu_id, gpu in gone.items()]
    alerts.raise_alert(alert, keys)


def _title(gpu: Gpu) -> str:
    return f"{name_of(gpu)} ({id_of(gpu)})"


def _gone_finding(gpu: Gpu, evidence: str) -> Finding:
    missing = finding(
        "broken",
        "no-gpu",
        f"{_title(gpu)} is gone.",
        evidence=[evidence],
        symptom="nvidia-smi lists fewer GPUs, and jobs fail or run on the CPU",
        fix=Fix(
            "Switch the machine off and on, and check the card's power and seating. "
            "If it was taken out on purpose, an admin can accept this alert."
        ),
    )
    return gpu_fault.with_gpu_id(missing, id_of(gpu))


def sweep(fleet: Fleet, alert_context: AlertContext) -> None:
    """End the alert for each missing card that another host has reported since: it was moved."""
    with fleet.database.reading() as connection:
        missing = listing.pending_by_host(connection, GPU_MISSING)
    in_fleet = fleet.hosts() if missing else []
    holders = [(card.uuid, host.row) for host in in_fleet for card in host.cards]
    for host_id, keys in missing.items():
        uuids = {uuid for key in keys for uuid in key[2:] if uuid}
        others = [(uuid, row) for uuid, row in holders if uuid in uuids and row.id != host_id]
        if not others:
            continue
        with fleet.database.writing() as connection:
            alerts = alert_context.lock(connection, host_id)
            for alert in alerts.open_alerts(GPU_MISSING):
                # Ignore a host that had the card earlier, and this machine's other OS.
                moved = {
                    uuid
                    for uuid, row in others
                    if row.last_seen > alert.raised_at
                    if not row.hardware_id or row.hardware_id != alerts.host.hardware_id
                }
                pending = [key for key in alert.pending if moved.isdisjoint(key[2:])]
                alerts.set_pending(alert, pending, "moved")
