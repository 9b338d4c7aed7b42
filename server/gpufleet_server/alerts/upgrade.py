"""The alert for a change that has broken a stack, or a GPU's driver.

A verdict is compared with the last facts under which it worked, and not with the previous Snapshot,
so "working, then unknown, then broken" counts. Both sides are judged by today's rules.

A pending key is a verdict's key. If the verdict was `unknown` just before the change, the causes of
that doubt follow, since undoing the change leads back to them and not to `ok`. Likewise the add-ons
that were broken already follow, each as "broken:NAME".
"""

from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

from gpufleet_compat.diff.distributions import breaks_more, broken_addons
from gpufleet_compat.diff.rollback import rollback
from gpufleet_compat.diff.snapshots import (
    DERIVED,
    NEXT_BOOT_FACTS,
    JudgedSnapshot,
    VerdictKey,
    changes,
    comparable,
    environment_changes,
    host_changes,
    key_of,
    newly_broken_distributions,
)
from gpufleet_compat.model.launches import only_jobs_expired
from gpufleet_compat.model.status import FAILING, WORKING
from gpufleet_proto.facts_pb2 import Probe
from gpufleet_proto.fleet_pb2 import Alert
from gpufleet_proto.verdicts_pb2 import Change, Verdict
from gpufleet_server.alerts import baselines
from gpufleet_server.alerts.gpu_fault import faults_in
from gpufleet_server.alerts.host_alerts import HostAlerts, Key
from gpufleet_server.alerts.present_state import note_present_state
from gpufleet_server.alerts.snapshot_change import SnapshotChange
from gpufleet_server.fleet.host import with_host_labels
from gpufleet_server.notify.alert_kinds import UPGRADE
from gpufleet_server.store import snapshots
from gpufleet_server.verdict_cache.cache import CachedJudgedSnapshot

_BROKEN = "broken:"


class _Regression(NamedTuple):
    verdict: Verdict
    was: str
    # The Snapshot that it is compared with.
    snapshot_id: int


def end_fixed(alerts: HostAlerts, change: SnapshotChange) -> None:
    for alert in alerts.open_alerts(UPGRADE):
        keys = (_with_addons_first_seen(key, change) for key in alert.pending)
        pending = [key for key in keys if not _is_fixed(key, change.after)]
        # With its environments gone, only the GPU's verdict says why the alert is still open.
        listed = {verdict.environment for verdict in alert.body.verdicts}
        if listed.isdisjoint(key[0] for key in pending):
            on_gpus = (new for key in pending for new in change.after.successors(key[:3]))
            alert.body.verdicts.extend(with_host_labels(alerts.host, on_gpus))
        note_present_state(alert.body, change.after)
        alerts.set_pending(alert, pending)


def _with_addons_first_seen(key: Key, change: SnapshotChange) -> Key:
    """Add the broken add-ons that a newer agent has revealed. The alert was not about them."""
    if not change.before or change.before.snapshot.reads_distributions:
        return key
    if not change.after.snapshot.reads_distributions:
        return key
    revealed = {mark for new in change.after.successors(key[:3]) for mark in _faults(new)}
    return (*key, *sorted(revealed - {_BROKEN}))


def _faults(verdict: Verdict) -> set[str]:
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
        or (_is_in_doubt(verdict, judged) and _doubts(verdict) <= as_before)
        or (verdict.status == "broken" and _faults(verdict) <= as_before)
        for verdict in successors
    )


def _is_in_doubt(verdict: Verdict, judged_in: JudgedSnapshot) -> bool:
    """Return True if the verdict is `unknown` though its environment was read and GPU works."""
    if verdict.status != "unknown" or not verdict.framework:
        return False
    environment = judged_in.environments[verdict.environment]
    builds = (build for site in environment.sites for build in site.builds)
    return (
        judged_in.was_read(verdict.environment)
        and all(build.probe.state != Probe.UNREADABLE for build in builds)
        and _serves_the_host(judged_in.by_key["", "", verdict.gpu_id])
    )


def _serves_the_host(on_gpu: Verdict) -> bool:
    """Return True if a GPU works, if perhaps not for containers."""
    return all(f.status in WORKING or f.cause == "container-runtime" for f in on_gpu.findings)


def _doubts(verdict: Verdict) -> set[str]:
    return {finding.cause for finding in verdict.findings if finding.status == "unknown"}


def raise_new(alerts: HostAlerts, change: SnapshotChange) -> None:
    last_working = baselines.update(alerts, change)
    if not change.before or not change.is_news:
        return
    before, after = change.before, change.after

    @cache
    def as_of(snapshot_id: int) -> JudgedSnapshot:
        if snapshot_id == change.before_id:
            return before
        return CachedJudgedSnapshot(snapshots.load(alerts.connection, snapshot_id).report.snapshot)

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
            regressions.setdefault(key, _Regression(verdict, earlier.status, change.before_id))
            as_before[key] = _doubts(earlier) | _faults(earlier)
    for verdict in filter(is_uncovered, newly_broken_distributions(before, after)):
        regressions[key_of(verdict)] = _Regression(verdict, "none", change.before_id)
    if regressions:
        in_order = [regressions[key] for key in after.by_key if key in regressions]
        alert, undo = _alert(alerts, change, in_order, as_of)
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
        if faults_in(verdict) or (key_of(verdict) in covered and not _serves_the_host(verdict))
    }
    return lambda verdict: key_of(verdict) not in covered and verdict.gpu_id not in covered_gpus


def _worked_and_now_fail(
    last_working: dict[VerdictKey, int],
    as_of: Callable[[int], JudgedSnapshot],
    after: JudgedSnapshot,
    is_uncovered: Callable[[Verdict], bool],
) -> Iterator[_Regression]:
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
                yield _Regression(verdict, earlier.status, snapshot_id)


def _merely_expired(
    regression: _Regression, as_of: Callable[[int], JudgedSnapshot], after: JudgedSnapshot
) -> bool:
    """Return True if it worked only with a past job's variables, which the agent has forgotten."""
    then, path = as_of(regression.snapshot_id), regression.verdict.environment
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
        old, new = before.environments[path], after.environments[path]
        if old == new:
            return bool(_running_system_changes(before, after))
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
        if earlier and _is_in_doubt(earlier, before) and not after.lacks_gpu(before, key[2]):
            if was_changed(verdict.environment):
                yield verdict


def _running_system_changes(before: JudgedSnapshot, after: JudgedSnapshot) -> list[Change]:
    changed = host_changes(before.snapshot, after.snapshot)
    return [change for change in changed if change.what not in NEXT_BOOT_FACTS]


def _alert(
    alerts: HostAlerts,
    change: SnapshotChange,
    regressions: list[_Regression],
    as_of: Callable[[int], JudgedSnapshot],
) -> tuple[Alert, dict[str, list[str]]]:
    """Return the alert, and its undo commands by environment."""
    paths_by_baseline: dict[int, set[str]] = {}
    for verdict, _, snapshot_id in regressions:
        paths_by_baseline.setdefault(snapshot_id, set()).add(verdict.environment)
    by_content: dict[bytes, Change] = {}
    undo: dict[str, list[str]] = {}
    for snapshot_id, paths in sorted(paths_by_baseline.items(), reverse=True):
        diff = changes(as_of(snapshot_id), change.after, paths)
        by_content |= {c.SerializeToString(): c for c in diff if c.what not in NEXT_BOOT_FACTS}
        undo = rollback(diff, as_of(snapshot_id)) | undo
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


def _without_repeated_gpu_verdicts(regressions: list[_Regression]) -> list[_Regression]:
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
    gpu = "the GPU for containers" if all(map(_serves_the_host, broken)) else "the GPU"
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
