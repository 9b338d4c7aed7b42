"""The alert for a change that has broken a stack, or a GPU's driver.

A verdict is compared with the last facts under which it worked, and not with the previous Snapshot,
so "working, then unknown, then broken" counts. Both sides are judged by today's rules.
"""

from collections.abc import Callable, Iterator
from functools import cache

from gpufleet_compat.diff.changes import (
    NEXT_BOOT_FACTS,
    environment_changes,
    host_changes,
)
from gpufleet_compat.diff.distributions import breaks_more
from gpufleet_compat.diff.snapshots import (
    JudgedSnapshot,
    VerdictKey,
    comparable,
    key_of,
    newly_broken_distributions,
)
from gpufleet_compat.model.launches import only_jobs_expired
from gpufleet_compat.model.status import FAILING, WORKING
from gpufleet_proto.verdicts_pb2 import Change, Verdict
from gpufleet_server.alerts import baselines
from gpufleet_server.alerts.gpu_fault import faults_in
from gpufleet_server.alerts.host_alerts import HostAlerts
from gpufleet_server.alerts.snapshot_change import SnapshotChange
from gpufleet_server.alerts.upgrade_body import Regression, alert_on
from gpufleet_server.alerts.upgrade_pending import (
    broken_marks,
    doubts,
    is_in_doubt,
    serves_the_host,
)
from gpufleet_server.notify.alert_kinds import UPGRADE


def raise_new(alerts: HostAlerts, change: SnapshotChange) -> None:
    last_working = baselines.update(alerts, change)
    if not change.before or not change.is_news:
        return
    before, after = change.before, change.after

    as_of = change.as_of

    @cache
    def seen_as_of(snapshot_id: int) -> JudgedSnapshot:
        return comparable(after, as_of(snapshot_id))

    is_uncovered = _uncovered_filter(alerts, after)
    regressions = {
        key_of(regression.verdict): regression
        for regression in _worked_and_now_fail(last_working, as_of, after, is_uncovered)
    }
    expired = {
        key
        for key, regression in regressions.items()
        if _merely_expired(regression, as_of, after)
        or _merely_revealed(regression.verdict, seen_as_of(regression.snapshot_id))
    }
    baselines.forget(alerts, expired)
    regressions = {key: regression for key, regression in regressions.items() if key not in expired}
    as_before: dict[VerdictKey, set[str]] = {}
    in_doubt = map(key_of, _were_in_doubt_and_now_fail(before, seen_as_of(change.before_id)))
    for key in (*in_doubt, *_now_fail_further(before, after)):
        earlier, verdict = before.by_key[key], after.by_key[key]
        if verdict.status == "broken" and is_uncovered(verdict):
            regressions.setdefault(key, Regression(verdict, earlier.status, change.before_id))
            as_before[key] = doubts(earlier) | broken_marks(earlier)
    for verdict in filter(is_uncovered, newly_broken_distributions(before, after)):
        regressions[key_of(verdict)] = Regression(verdict, "none", change.before_id)
    if regressions:
        in_order = [regressions[key] for key in after.by_key if key in regressions]
        alert, undo = alert_on(alerts, change, in_order)
        alerts.raise_alert(
            alert, [(*key, *sorted(as_before.get(key, ()))) for key in regressions], undo
        )


def _uncovered_filter(alerts: HostAlerts, judged: JudgedSnapshot) -> Callable[[Verdict], bool]:
    """Return a test that neither a verdict nor its GPU is in an alert: one event raises one."""
    covered = {
        key_of(verdict)
        for alert in alerts.open_alerts(UPGRADE)
        for key in alert.pending
        for verdict in judged.successors(key[:3])
    }
    covered_gpus = {
        verdict.gpu_id
        for verdict in judged.gpu_verdicts
        if faults_in(verdict) or (key_of(verdict) in covered and not serves_the_host(verdict))
    }
    return lambda verdict: key_of(verdict) not in covered and verdict.gpu_id not in covered_gpus


def _worked_and_now_fail(
    last_working: dict[VerdictKey, int],
    as_of: Callable[[int], JudgedSnapshot],
    after: JudgedSnapshot,
    is_uncovered: Callable[[Verdict], bool],
) -> Iterator[Regression]:
    @cache
    def is_missing(snapshot_id: int, gpu_id: str) -> bool:
        return after.lacks_gpu(as_of(snapshot_id), gpu_id)

    for key, snapshot_id in last_working.items():
        for verdict in after.successors(key):
            if verdict.status not in FAILING or not is_uncovered(verdict):
                continue
            then = as_of(snapshot_id)
            earlier = then.by_key.get(key)
            # Another GPU that was there all along did not take the place of one that has gone.
            is_a_bystander = verdict.gpu_id != key[2] and ("", "", verdict.gpu_id) in then.by_key
            # Nor did another environment of the same image.
            is_a_bystander |= verdict.environment != key[0] and key_of(verdict) in then.by_key
            # That raises gpu-missing instead.
            lost_its_gpu = verdict.gpu_id in (key[2], "") and is_missing(snapshot_id, key[2])
            if earlier and earlier.status in WORKING and not is_a_bystander and not lost_its_gpu:
                yield Regression(verdict, earlier.status, snapshot_id)


def _merely_expired(
    regression: Regression, as_of: Callable[[int], JudgedSnapshot], after: JudgedSnapshot
) -> bool:
    """Return True if it worked only with a past job's variables, which the agent has forgotten."""
    then, path = as_of(regression.snapshot_id), regression.verdict.environment
    if then.has_same_facts(after, path):
        return False
    old, new = then.environments.get(path), after.environments.get(path)
    if not old or not new or old.variable_sources == new.variable_sources:
        return False
    return only_jobs_expired(old, new) and not _running_system_changes(then, after)


def _merely_revealed(verdict: Verdict, seen: JudgedSnapshot) -> bool:
    """Return True if it fails only by facts that were not collected while it seemed to work."""
    return not any(same.status in FAILING for same in seen.successors(key_of(verdict)))


def _now_fail_further(before: JudgedSnapshot, after: JudgedSnapshot) -> Iterator[VerdictKey]:
    """Yield the verdicts in which one broken add-on would hide that something else has broken."""
    if before.snapshot.reads_distributions == after.snapshot.reads_distributions:
        for key, verdict in after.by_key.items():
            earlier = before.by_key.get(key) if verdict.status == "broken" else None
            if earlier and breaks_more(earlier, verdict) and not after.lacks_gpu(before, key[2]):
                yield key


def _were_in_doubt_and_now_fail(before: JudgedSnapshot, after: JudgedSnapshot) -> Iterator[Verdict]:
    """Yield `unknown` verdicts that a host or package change broke, not those just read better."""

    @cache
    def was_changed(path: str) -> bool:
        if before.has_same_facts(after, path):
            return bool(_running_system_changes(before, after))
        old, new = before.environments[path], after.environments[path]
        packages = {p.name for side in (old, new) for site in side.sites for p in site.packages}
        packages |= {p.name for side in (old, new) for p in side.conda_packages}
        listed = (one for side in (old, new) for site in side.sites for one in site.distributions)
        packages |= {distribution.package.name for distribution in listed}
        changed = environment_changes(before, path, after, path)
        return any(change.what in packages for change in changed) or any(
            change.what == "driver" for change in _running_system_changes(before, after)
        )

    for key, verdict in after.by_key.items():
        earlier = before.by_key.get(key) if verdict.status == "broken" else None
        if earlier and is_in_doubt(earlier, before) and not after.lacks_gpu(before, key[2]):
            if was_changed(verdict.environment):
                yield verdict


def _running_system_changes(before: JudgedSnapshot, after: JudgedSnapshot) -> list[Change]:
    changed = host_changes(before.snapshot, after.snapshot)
    return [change for change in changed if change.what not in NEXT_BOOT_FACTS]
