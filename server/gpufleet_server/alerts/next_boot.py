"""All works now, but will not after a restart."""

from gpufleet_compat.diff.snapshots import NEXT_BOOT_FACTS, host_changes
from gpufleet_compat.what_if.next_boot import next_boot_risks
from gpufleet_proto.facts_pb2 import Driver, Probe, Snapshot
from gpufleet_proto.fleet_pb2 import Alert
from gpufleet_server.alerts.host_alerts import HostAlerts
from gpufleet_server.alerts.snapshot_change import SnapshotChange, time_of_change
from gpufleet_server.notify.alert_kinds import NEXT_BOOT

# In a pending key, after the kernel: the risk is that it has no module at all.
_NO_MODULE = "no module"
# Any other module that is unreadable is listed in modules.dep, and only modinfo has failed.
_LIST_IS_UNREAD = "has no modules.dep"


def end_averted(ledger: HostAlerts, step: SnapshotChange) -> None:
    now = step.after.snapshot
    for alert in ledger.open_alerts(NEXT_BOOT):
        if _can_be_judged(now, _NO_MODULE in alert.pending[0]) and not next_boot_risks(now):
            ledger.leave_pending(alert, [])


def raise_new(ledger: HostAlerts, step: SnapshotChange) -> None:
    now = step.after.snapshot
    risks = next_boot_risks(now)
    if not risks or ledger.open_alerts(NEXT_BOOT):
        return
    if step.before and next_boot_risks(step.before.snapshot):
        return
    changed = host_changes(step.before.snapshot, now) if step.before else []
    runs = [run for run in step.transactions if not run.environment]
    alert = Alert(
        kind=NEXT_BOOT,
        summary=risks[0].summary,
        findings=risks,
        changes=sorted(changed, key=lambda change: change.what not in NEXT_BOOT_FACTS),
        transactions=runs,
        started=time_of_change(ledger, step, runs),
        simulated=now.host.simulated,
    )
    is_absent = now.next_boot.module_probe.state == Probe.ABSENT
    ledger.raise_alert(alert, [(now.next_boot.kernel, _NO_MODULE if is_absent else "")])


def _can_be_judged(snapshot: Snapshot, any_module_will_do: bool) -> bool:
    """No risk is found while the driver is down or the module is unread, which proves nothing."""
    boot = snapshot.next_boot
    if snapshot.gpus_probe.state == Probe.ABSENT:
        return True
    was_read = boot.probe.state in (Probe.READ, Probe.ABSENT)
    works = snapshot.driver.nvml == Driver.ANSWERED and any(g.listed_by_nvml for g in snapshot.gpus)
    if boot.module_probe.state == Probe.UNREADABLE:
        was_read &= any_module_will_do and _LIST_IS_UNREAD not in boot.module_probe.detail
    return works and was_read
