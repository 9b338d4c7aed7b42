"""A change that has broken a stack, or a GPU's driver.

A verdict is compared with the last facts under which it worked, and not with the previous Snapshot,
so "working, then unknown, then broken" counts. Both sides are judged by today's rules.

A pending key is a verdict's key. If the verdict was `unknown` just before the change, the causes of
that doubt follow, since undoing the change leads back to them and not to `ok`.
"""

from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

from gpufleet_compat.diff.rollback import rollback
from gpufleet_compat.diff.snapshots import (
    DERIVED,
    NEXT_BOOT_FACTS,
    JudgedSnapshot,
    VerdictKey,
    changes,
    environment_changes,
    host_changes,
    key_of,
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
from gpufleet_server.fleet.host import labelled
from gpufleet_server.notify.alert_kinds import UPGRADE
from gpufleet_server.store import snapshots
from gpufleet_server.verdict_cache.cache import CachedJudgedSnapshot


class _Casualty(NamedTuple):
    verdict: Verdict
    was: str
    # The Snapshot that it is compared with.
    snapshot_id: int


def end_fixed(alerts: HostAlerts, change: SnapshotChange) -> None:
    for alert in alerts.open_alerts(UPGRADE):
        pending = [key for key in alert.pending if not _is_fixed(key, change.after)]
        # With its environments gone, only the GPU's verdict says why the alert is still open.
        listed = {verdict.environment for verdict in alert.body.verdicts}
        if listed.isdisjoint(key[0] for key in pending):
            on_gpus = (now for key in pending for now in change.after.successors(key[:3]))
            alert.body.verdicts.extend(labelled(alerts.host, on_gpus))
        note_present_state(alert.body, change.after)
        alerts.set_pending(alert, pending)


def _is_fixed(key: Key, now: JudgedSnapshot) -> bool:
    """It takes evidence: what could not be read was not fixed."""
    key, doubts = key[:3], set(key[3:])
    successors = now.successors(key)
    if not successors:
        return now.is_gone(key)
    if key not in now.by_key and now.snapshot.gpus_probe.state == Probe.UNREADABLE:
        return False
    return any(
        verdict.status in WORKING or (_is_in_doubt(verdict, now) and _doubts(verdict) <= doubts)
        for verdict in successors
    )


def _is_in_doubt(verdict: Verdict, judged_in: JudgedSnapshot) -> bool:
    """Whether it is `unknown` although its environment was read and its GPU works."""
    if verdict.status != "unknown" or not verdict.framework:
        return False
    environment = judged_in.environments[verdict.environment]
    builds = (build for site in environment.sites for build in site.builds)
    return (
        judged_in.was_read(verdict.environment)
        and all(build.probe.state != Probe.UNREADABLE for build in builds)
        and judged_in.by_key["", "", verdict.gpu_id].status in WORKING
    )


def _doubts(verdict: Verdict) -> set[str]:
    return {found.cause for found in verdict.findings if found.status == "unknown"}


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

    is_news = _news_test(alerts, after)
    casualties = {
        key_of(casualty.verdict): casualty
        for casualty in _worked_and_now_fail(last_working, as_of, after, is_news)
    }
    expired = {key for key, found in casualties.items() if _merely_expired(found, as_of, after)}
    baselines.forget(alerts, expired)
    casualties = {key: found for key, found in casualties.items() if key not in expired}
    doubts: dict[VerdictKey, set[str]] = {}
    for verdict in filter(is_news, _were_in_doubt_and_now_fail(before, after)):
        casualties.setdefault(key_of(verdict), _Casualty(verdict, "unknown", change.before_id))
        doubts[key_of(verdict)] = _doubts(before.by_key[key_of(verdict)])
    if casualties:
        in_order = [casualties[key] for key in after.by_key if key in casualties]
        alert, undo = _alert(alerts, change, in_order, as_of)
        alerts.raise_alert(
            alert, [(*key, *sorted(doubts.get(key, ()))) for key in casualties], undo
        )


def _news_test(alerts: HostAlerts, now: JudgedSnapshot) -> Callable[[Verdict], bool]:
    """One event raises one alert. What fails on a GPU that has its own waits until that ends."""
    covered = {
        key_of(verdict)
        for alert in alerts.open_alerts(UPGRADE)
        for key in alert.pending
        for verdict in now.successors(key[:3])
    }
    taken = {v.gpu_id for v in now.gpu_verdicts if faults_in(v) or key_of(v) in covered}
    return lambda verdict: key_of(verdict) not in covered and verdict.gpu_id not in taken


def _worked_and_now_fail(
    last_working: dict[VerdictKey, int],
    as_of: Callable[[int], JudgedSnapshot],
    after: JudgedSnapshot,
    is_news: Callable[[Verdict], bool],
) -> Iterator[_Casualty]:
    @cache
    def is_missing(snapshot_id: int, gpu_id: str) -> bool:
        return after.lacks_gpu(as_of(snapshot_id), gpu_id)

    for key, snapshot_id in last_working.items():
        for verdict in after.successors(key):
            if verdict.status not in FAILING or not is_news(verdict):
                continue
            then = as_of(snapshot_id)
            earlier = then.by_key.get(key)
            # Another GPU that was there all along did not take the place of one that has gone.
            is_a_bystander = verdict.gpu_id != key[2] and ("", "", verdict.gpu_id) in then.by_key
            # That is another kind of alert.
            lost_its_gpu = verdict.gpu_id in (key[2], "") and is_missing(snapshot_id, key[2])
            if earlier and earlier.status in WORKING and not is_a_bystander and not lost_its_gpu:
                yield _Casualty(verdict, earlier.status, snapshot_id)


def _merely_expired(
    casualty: _Casualty, as_of: Callable[[int], JudgedSnapshot], after: JudgedSnapshot
) -> bool:
    """It worked only as a past job ran it, and the agent has since forgotten that job."""
    then, path = as_of(casualty.snapshot_id), casualty.verdict.environment
    old, new = then.environments.get(path), after.environments.get(path)
    if not old or not new or old.variable_sources == new.variable_sources:
        return False
    return only_jobs_expired(old, new) and not _of_the_running_system(then, after)


def _were_in_doubt_and_now_fail(before: JudgedSnapshot, after: JudgedSnapshot) -> Iterator[Verdict]:
    """Those broken by a change to the host or their packages, and not merely better read."""

    @cache
    def was_changed(path: str) -> bool:
        old, new = before.environments[path], after.environments[path]
        if old == new:
            return bool(_of_the_running_system(before, after))
        packages = {p.name for side in (old, new) for site in side.sites for p in site.packages}
        packages |= {p.name for side in (old, new) for p in side.conda_packages}
        found = environment_changes(before, path, after, path)
        return any(change.what in packages for change in found) or any(
            change.what == "driver" for change in _of_the_running_system(before, after)
        )

    for key, verdict in after.by_key.items():
        earlier = before.by_key.get(key) if verdict.status == "broken" else None
        if earlier and _is_in_doubt(earlier, before) and not after.lacks_gpu(before, key[2]):
            if was_changed(verdict.environment):
                yield verdict


def _of_the_running_system(before: JudgedSnapshot, after: JudgedSnapshot) -> list[Change]:
    found = host_changes(before.snapshot, after.snapshot)
    return [change for change in found if change.what not in NEXT_BOOT_FACTS]


def _alert(
    alerts: HostAlerts,
    change: SnapshotChange,
    casualties: list[_Casualty],
    as_of: Callable[[int], JudgedSnapshot],
) -> tuple[Alert, dict[str, list[str]]]:
    """The alert, and its undo commands by environment."""
    paths_by_baseline: dict[int, set[str]] = {}
    for casualty in casualties:
        paths_by_baseline.setdefault(casualty.snapshot_id, set()).add(casualty.verdict.environment)
    by_content: dict[bytes, Change] = {}
    undo: dict[str, list[str]] = {}
    for snapshot_id, paths in sorted(paths_by_baseline.items(), reverse=True):
        found = changes(as_of(snapshot_id), change.after, paths)
        by_content |= {c.SerializeToString(): c for c in found if c.what not in NEXT_BOOT_FACTS}
        undo = rollback(found, as_of(snapshot_id)) | undo
    changed = list(by_content.values())
    listed = _less_repeated_gpu_verdicts(casualties)
    verdicts = labelled(alerts.host, [casualty.verdict for casualty in listed])
    for verdict, casualty in zip(verdicts, listed, strict=True):
        verdict.was = casualty.was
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


def _less_repeated_gpu_verdicts(casualties: list[_Casualty]) -> list[_Casualty]:
    """A GPU's own verdict is listed only if no environment's says the same."""
    said = {
        (casualty.verdict.gpu_id, found.summary)
        for casualty in casualties
        if casualty.verdict.environment
        for found in casualty.verdict.findings
    }
    return [
        casualty
        for casualty in casualties
        if (verdict := casualty.verdict).environment
        or (verdict.gpu_id, verdict.findings[0].summary) not in said
    ]


def _summary(changed: list[Change], broken: list[Verdict]) -> str:
    names = {v.environment: v.environment_name for v in broken if v.environment}
    what = f"{len(names)} environments" if len(names) > 1 else next(iter(names.values()), "the GPU")
    if not changed:
        return f"A change broke {what}."
    first, *rest = changed
    others = [change for change in rest if change.what not in DERIVED]
    more = f", and {len(others)} more" if others else ""
    return (
        f"A change broke {what}: "
        f"{first.what} {first.before or 'none'} to {first.after or 'none'}{more}."
    )
