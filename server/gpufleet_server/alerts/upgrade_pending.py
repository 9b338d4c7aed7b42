"""What an upgrade alert waits for, and when that is fixed.

A pending key is a verdict's key. If the verdict was `unknown` just before the change, the causes of
that doubt follow, since undoing the change leads back to them and not to `ok`. Likewise the add-ons
that were broken already follow, each as "broken:NAME".
"""

from gpufleet_compat.diff.distributions import broken_addons
from gpufleet_compat.diff.snapshots import (
    JudgedSnapshot,
)
from gpufleet_compat.model.status import WORKING
from gpufleet_proto.facts_pb2 import Probe
from gpufleet_proto.verdicts_pb2 import Verdict
from gpufleet_server.alerts.host_alerts import HostAlerts, Key
from gpufleet_server.alerts.present_state import note_present_state
from gpufleet_server.alerts.snapshot_change import SnapshotChange
from gpufleet_server.fleet.host import with_host_labels
from gpufleet_server.notify.alert_kinds import UPGRADE

_BROKEN = "broken:"


def end_fixed(alerts: HostAlerts, change: SnapshotChange) -> None:
    for alert in alerts.open_alerts(UPGRADE):
        keys = (_with_addons_first_seen(key, change) for key in alert.pending)
        pending = [
            key for key in keys if change.leaves_alone(key[0]) or not _is_fixed(key, change.after)
        ]
        # With its environments gone, only the GPU's verdict says why the alert is still open.
        listed = {verdict.environment for verdict in alert.body.verdicts}
        if listed.isdisjoint(key[0] for key in pending):
            on_gpus = (new for key in pending for new in change.after.successors(key[:3]))
            alert.body.verdicts.extend(with_host_labels(alerts.host, on_gpus))
        note_present_state(alert.body, change)
        alerts.set_pending(alert, pending)


def _with_addons_first_seen(key: Key, change: SnapshotChange) -> Key:
    """Add the broken add-ons that a newer agent has revealed. The alert was not about them."""
    if not change.before or change.before.snapshot.reads_distributions:
        return key
    if not change.after.snapshot.reads_distributions:
        return key
    revealed = {mark for new in change.after.successors(key[:3]) for mark in broken_marks(new)}
    return (*key, *sorted(revealed - {_BROKEN}))


def broken_marks(verdict: Verdict) -> set[str]:
    return {_BROKEN + name for name in broken_addons(verdict)}


def _is_fixed(key: Key, judged: JudgedSnapshot) -> bool:
    """Return True only on evidence of a fix or removal. What could not be read is not fixed."""
    key, as_before = key[:3], set(key[3:])
    successors = judged.successors(key)
    if not successors:
        return judged.is_gone(key)
    if key not in judged.by_key and judged.snapshot.gpus_probe.state == Probe.UNREADABLE:
        return False
    return any(
        verdict.status in WORKING
        or (is_in_doubt(verdict, judged) and doubts(verdict) <= as_before)
        or (verdict.status == "broken" and broken_marks(verdict) <= as_before)
        for verdict in successors
    )


def is_in_doubt(verdict: Verdict, judged_in: JudgedSnapshot) -> bool:
    """Return True if the verdict is `unknown` though its environment was read and GPU works."""
    if verdict.status != "unknown" or not verdict.framework:
        return False
    environment = judged_in.environments[verdict.environment]
    builds = (build for site in environment.sites for build in site.builds)
    return (
        judged_in.was_read(verdict.environment)
        and all(build.probe.state != Probe.UNREADABLE for build in builds)
        and serves_the_host(judged_in.by_key["", "", verdict.gpu_id])
    )


def serves_the_host(on_gpu: Verdict) -> bool:
    """Return True if a GPU works, if perhaps not for containers."""
    return all(f.status in WORKING or f.cause == "container-runtime" for f in on_gpu.findings)


def doubts(verdict: Verdict) -> set[str]:
    return {finding.cause for finding in verdict.findings if finding.status == "unknown"}
