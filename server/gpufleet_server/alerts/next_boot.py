"""All works now, but will not after a restart."""

from gpufleet_compat.changes import NEXT_BOOT_FACTS, host_changes
from gpufleet_compat.next_boot import next_boot_risks
from gpufleet_proto.facts_pb2 import Driver, Probe, Snapshot
from gpufleet_proto.fleet_pb2 import Alert
from gpufleet_server.alerts.kinds import NEXT_BOOT
from gpufleet_server.alerts.ledger import Ledger
from gpufleet_server.alerts.transition import Transition, time_of_change


def end_averted(ledger: Ledger, step: Transition) -> None:
    if _can_be_judged(step.after.snapshot) and ledger.open_alerts(NEXT_BOOT):
        if not next_boot_risks(step.after.snapshot):
            ledger.end_all(NEXT_BOOT)


def raise_new(ledger: Ledger, step: Transition) -> None:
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
    ledger.raise_alert(alert, [(now.next_boot.kernel,)])


def _can_be_judged(snapshot: Snapshot) -> bool:
    """No risk is found while the driver is down or the module is unread, which proves nothing."""
    boot = snapshot.next_boot
    if snapshot.gpus_probe.state == Probe.ABSENT:
        return True
    was_read = boot.probe.state in (Probe.READ, Probe.ABSENT)
    works = snapshot.driver.nvml == Driver.ANSWERED and any(g.listed_by_nvml for g in snapshot.gpus)
    return works and was_read and boot.module_probe.state != Probe.UNREADABLE
