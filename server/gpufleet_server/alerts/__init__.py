"""When an alert is raised and when it ends: one module for each kind."""

from collections.abc import Callable

from gpufleet_server.alerts import gpu_fault, gpu_missing, next_boot, upgrade
from gpufleet_server.alerts.host_alerts import HostAlerts
from gpufleet_server.alerts.snapshot_change import SnapshotChange

# Run on each new Snapshot. What ends comes first, so that a report which both mends and breaks
# something leaves "firing" as the last message.
REVIEWS: list[Callable[[HostAlerts, SnapshotChange], None]] = [
    gpu_fault.end_recovered,
    gpu_missing.end_returned,
    upgrade.end_fixed,
    next_boot.end_averted,
    gpu_fault.raise_new,
    gpu_missing.raise_new,
    upgrade.raise_new,
    next_boot.raise_new,
]
