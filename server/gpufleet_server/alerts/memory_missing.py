"""The alert for a host that has less memory than it had."""

from gpufleet_compat.diff.hardware import Memory, memory_changes
from gpufleet_compat.model.findings import Fix, finding
from gpufleet_proto.fleet_pb2 import Alert
from gpufleet_server.alerts.host_alerts import HostAlerts
from gpufleet_server.alerts.snapshot_change import SnapshotChange
from gpufleet_server.notify.alert_kinds import MEMORY_MISSING


def end_returned(alerts: HostAlerts, change: SnapshotChange) -> None:
    now = Memory.of(change.after.snapshot.host)
    for alert in alerts.open_alerts(MEMORY_MISSING):
        # The key is the memory that the host had.
        if now.usable and not Memory(*map(int, alert.pending[0])).exceeds(now):
            alerts.set_pending(alert, [])


def raise_new(alerts: HostAlerts, change: SnapshotChange) -> None:
    if not change.before:
        return
    before, after = change.before.snapshot.host, change.after.snapshot.host
    had, has = Memory.of(before), Memory.of(after)
    if not had.exceeds(has):
        return
    summary = "Its memory has fallen from {} to {}.".format(*had.texts(has))
    missing = finding(
        "degraded",
        "hardware-fault",
        summary,
        evidence=[],
        symptom="Jobs that used to fit are killed for lack of memory",
        fix=Fix(
            "Check the modules' seating, and the firmware's log for one that it has disabled. "
            "If the memory was taken out on purpose, an admin can accept this alert."
        ),
    )
    alert = Alert(
        kind=MEMORY_MISSING,
        summary=summary,
        findings=[missing],
        changes=memory_changes(before, after),
        started=int(change.time),
        simulated=after.simulated,
    )
    alerts.raise_alert(alert, [tuple(map(str, had))])
