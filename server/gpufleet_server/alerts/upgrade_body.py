"""What an upgrade alert says: the changes, what they broke, and how to undo them."""

from typing import NamedTuple

from gpufleet_compat.diff.changes import (
    DERIVED,
    NEXT_BOOT_FACTS,
    changes,
)
from gpufleet_compat.diff.rollback import rollback
from gpufleet_proto.fleet_pb2 import Alert
from gpufleet_proto.verdicts_pb2 import Change, Verdict
from gpufleet_server.alerts.host_alerts import HostAlerts
from gpufleet_server.alerts.snapshot_change import SnapshotChange
from gpufleet_server.alerts.upgrade_pending import (
    serves_the_host,
)
from gpufleet_server.fleet.host import with_host_labels
from gpufleet_server.notify.alert_kinds import UPGRADE


class Regression(NamedTuple):
    verdict: Verdict
    was: str
    # The Snapshot that it is compared with.
    snapshot_id: int


def alert_on(
    alerts: HostAlerts, change: SnapshotChange, regressions: list[Regression]
) -> tuple[Alert, dict[str, list[str]]]:
    """Return the alert, and its undo commands by environment."""
    paths_by_baseline: dict[int, set[str]] = {}
    for verdict, _, snapshot_id in regressions:
        paths_by_baseline.setdefault(snapshot_id, set()).add(verdict.environment)
    by_content: dict[bytes, Change] = {}
    undo: dict[str, list[str]] = {}
    for snapshot_id, paths in sorted(paths_by_baseline.items(), reverse=True):
        then = change.as_of(snapshot_id)
        diff = changes(then, change.after, paths)
        by_content |= {c.SerializeToString(): c for c in diff if c.what not in NEXT_BOOT_FACTS}
        to_undo = [c for c in diff if not then.has_same_facts(change.after, c.environment)]
        undo = rollback(to_undo, then) | undo
    changed = list(by_content.values())
    listed = _without_repeated_gpu_verdicts(regressions)
    verdicts = with_host_labels(alerts.host, [regression.verdict for regression in listed])
    for verdict, regression in zip(verdicts, listed, strict=True):
        verdict.was = regression.was
    paths = {"", *(verdict.environment for verdict in verdicts)}
    runs = [run for run in change.transactions if run.environment in paths]
    culprits = [run for run in runs if changed and run.environment == changed[0].environment]
    alert = Alert(
        kind=UPGRADE,
        summary=_summary(changed, verdicts),
        changes=changed,
        verdicts=verdicts,
        started=change.time_of(culprits),
        transactions=runs,
        simulated=change.after.snapshot.host.simulated,
    )
    return alert, undo


def _without_repeated_gpu_verdicts(regressions: list[Regression]) -> list[Regression]:
    """Drop a GPU's own verdict if an environment's has the same finding."""
    reported = {
        (regression.verdict.gpu_id, finding.summary)
        for regression in regressions
        if regression.verdict.environment
        for finding in regression.verdict.findings
    }
    return [
        regression
        for regression in regressions
        if (verdict := regression.verdict).environment
        or (verdict.gpu_id, verdict.findings[0].summary) not in reported
    ]


def _summary(changed: list[Change], broken: list[Verdict]) -> str:
    names = {v.environment: v.environment_name for v in broken if v.environment}
    gpu = "the GPU for containers" if all(map(serves_the_host, broken)) else "the GPU"
    what = f"{len(names)} environments" if len(names) > 1 else next(iter(names.values()), gpu)
    if not changed:
        return f"A change broke {what}."
    first, *rest = changed
    others = [change for change in rest if change.what not in DERIVED]
    more = f", and {len(others)} more" if others else ""
    return (
        f"A change broke {what}: "
        f"{first.what} {first.before or 'none'} to {first.after or 'none'}{more}."
    )
