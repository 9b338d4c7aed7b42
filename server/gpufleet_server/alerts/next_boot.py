"""The alert for a host that works now, but will not after a restart."""

from gpufleet_compat.diff.changes import NEXT_BOOT_FACTS, host_changes
from gpufleet_proto.facts_pb2 import Driver, Probe, Snapshot
from gpufleet_proto.fleet_pb2 import Alert
from gpufleet_server.alerts.host_alerts import HostAlerts
from gpufleet_server.alerts.snapshot_change import SnapshotChange
from gpufleet_server.notify.alert_kinds import NEXT_BOOT

# In a pending key, after the kernel: the risk is that it has no module at all.
_NO_MODULE = "no module"


def end_averted(alerts: HostAlerts, change: SnapshotChange) -> None:
    snapshot = change.after.snapshot
    for alert in alerts.open_alerts(NEXT_BOOT):
        had_no_module = _NO_MODULE in alert.pending[0]
        if _can_be_judged(snapshot, had_no_module) and not change.next_boot_risks:
            alerts.set_pending(alert, [])


def raise_new(alerts: HostAlerts, change: SnapshotChange) -> None:
    snapshot = change.after.snapshot
    risks = change.next_boot_risks
    if not change.puts_next_boot_at_risk or alerts.open_alerts(NEXT_BOOT):
        return
    changed = host_changes(change.before.snapshot, snapshot) if change.before else []
    runs = [run for run in change.transactions if not run.environment]
    alert = Alert(
        kind=NEXT_BOOT,
        summary=risks[0].summary,
        findings=risks,
        changes=sorted(changed, key=lambda fact: fact.what not in NEXT_BOOT_FACTS),
        transactions=runs,
        started=change.time_of(runs),
        simulated=snapshot.host.simulated,
    )
    is_absent = snapshot.next_boot.module_probe.state == Probe.ABSENT
    alerts.raise_alert(alert, [(snapshot.next_boot.kernel, _NO_MODULE if is_absent else "")])


def _can_be_judged(snapshot: Snapshot, any_module_will_do: bool) -> bool:
    """Return False if the driver is down or the module is unread: that would hide any risk."""
    boot = snapshot.next_boot
    if snapshot.gpus_probe.state == Probe.ABSENT:
        return True
    was_read = boot.probe.state in (Probe.READ, Probe.ABSENT)
    works = snapshot.driver.nvml == Driver.ANSWERED and any(g.listed_by_nvml for g in snapshot.gpus)
    if boot.module_probe.state == Probe.UNREADABLE:
        was_read &= any_module_will_do and boot.module_is_listed
    return works and was_read
