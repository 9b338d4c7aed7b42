"""The alert rules that are evaluated on each new Snapshot."""

from gpufleet_server.alerts import (
    agent_silent,
    gpu_fault,
    gpu_missing,
    memory_missing,
    next_boot,
    upgrade,
    upgrade_pending,
)
from gpufleet_server.alerts.host_alerts import HostAlerts
from gpufleet_server.alerts.snapshot_change import SnapshotChange

# Rules that end alerts run first, so that "firing" is the last message of a report that both
# fixes and breaks something.
RULES = [
    agent_silent.end_reporting,
    gpu_fault.end_recovered,
    gpu_missing.end_returned,
    memory_missing.end_returned,
    upgrade_pending.end_fixed,
    next_boot.end_averted,
    gpu_fault.raise_new,
    gpu_missing.raise_new,
    memory_missing.raise_new,
    upgrade.raise_new,
    next_boot.raise_new,
]


def evaluate(alerts: HostAlerts, change: SnapshotChange) -> None:
    for rule in RULES:
        rule(alerts, change)
