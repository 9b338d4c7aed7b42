"""When an alert is raised and when it ends: one module for each kind."""

from collections.abc import Callable

from gpufleet_server.alerts import faults, missing_gpu, next_boot, upgrade
from gpufleet_server.alerts.ledger import Ledger
from gpufleet_server.alerts.transition import Transition

# Run on each new Snapshot. What ends comes first, so that a report which both mends and breaks
# something leaves "firing" as the last message.
REVIEWS: list[Callable[[Ledger, Transition], None]] = [
    faults.end_recovered,
    missing_gpu.end_returned,
    upgrade.end_mended,
    next_boot.end_averted,
    faults.raise_new,
    missing_gpu.raise_new,
    upgrade.raise_new,
    next_boot.raise_new,
]
