"""A stack that worked and now does not.

It is compared with the last facts under which it worked, and not with the previous Snapshot, so
"working, then unknown, then broken" counts. Both sides are judged by today's rules.
"""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from sqlalchemy import ColumnElement, bindparam, delete, insert, select, update

from gpufleet_compat.changes import Judged, VerdictKey, changes, key_of
from gpufleet_compat.rollback import rollback
from gpufleet_compat.vocabulary import FAILING, WORKING
from gpufleet_proto.facts_pb2 import Transaction
from gpufleet_proto.fleet_pb2 import Alert
from gpufleet_proto.verdicts_pb2 import Change, Verdict
from gpufleet_server.alerts.kinds import UPGRADE
from gpufleet_server.alerts.ledger import Key, Ledger
from gpufleet_server.alerts.transition import Transition
from gpufleet_server.member import labelled
from gpufleet_server.step import judged
from gpufleet_server.store import snapshots
from gpufleet_server.store.tables import last_working

# People uninstall a framework and then install another build of it. That is one upgrade.
GONE_FOR_GOOD_SECONDS = 3600

_BASELINES = select(last_working).where(last_working.c.host_id == bindparam("host"))


def review(ledger: Ledger, step: Transition) -> None:
    covered: set[VerdictKey] = set()
    for alert in ledger.open_alerts(UPGRADE):
        pending = [key for key in alert.pending if _still_fails(key, step.after)]
        covered |= {key_of(one) for key in pending for one in step.after.successors(key)}
        ledger.leave_pending(alert, pending)
    baselines = _update_baselines(ledger, step)
    if step.is_news:
        _raise_for_newly_broken(ledger, step, baselines, covered)


def forget(ledger: Ledger, keys: Iterable[Key]) -> None:
    """Accepted as abandoned: it raises nothing more unless it works again first."""
    for environment, framework, _ in keys:
        ledger.connection.execute(
            delete(last_working).where(*_row(ledger, (environment, framework)))
        )


def _still_fails(key: Key, now: Judged) -> bool:
    if successors := now.successors(key):
        return not any(verdict.status in WORKING for verdict in successors)
    return not now.lists_every_environment


def _row(ledger: Ledger, key: Key) -> list[ColumnElement[bool]]:
    columns = (last_working.c.environment, last_working.c.framework, last_working.c.gpu_id)
    parts = [column == part for column, part in zip(columns, key, strict=False)]
    return [last_working.c.host_id == ledger.host.id, *parts]


def _update_baselines(ledger: Ledger, step: Transition) -> dict[Key, int]:
    """The Snapshot under which each verdict that is not working last did."""
    execute = ledger.connection.execute
    working_now = {key_of(one) for one in step.after.verdicts if one.status in WORKING}
    baselines: dict[Key, int] = {}
    for row in execute(_BASELINES, {"host": ledger.host.id}).all():
        key: Key = (row.environment, row.framework, row.gpu_id)
        successors = step.after.successors(key)
        is_gone = not successors and step.after.lists_every_environment
        long_gone = row.gone_since and step.time - row.gone_since > GONE_FOR_GOOD_SECONDS
        if long_gone or any(key_of(one) in working_now for one in successors):
            execute(delete(last_working).where(*_row(ledger, key)))
            continue
        baselines[key] = row.snapshot_id
        if is_gone != bool(row.gone_since):
            execute(
                update(last_working)
                .where(*_row(ledger, key))
                .values(gone_since=step.time if is_gone else None)
            )
    lost: dict[Key, dict[str, Any]] = {}
    for verdict in step.before.verdicts if step.before else []:
        key = key_of(verdict)
        if verdict.status in WORKING and key not in working_now and "\0" not in "".join(key):
            is_gone = not step.after.successors(key) and step.after.lists_every_environment
            lost[key] = dict(zip(("environment", "framework", "gpu_id"), key, strict=True))
            lost[key]["gone_since"] = step.time if is_gone else None
            if key in baselines:
                execute(delete(last_working).where(*_row(ledger, key)))
            baselines[key] = step.before_id
    if lost:
        shared = {"host_id": ledger.host.id, "snapshot_id": step.before_id}
        execute(insert(last_working), [columns | shared for columns in lost.values()])
    return baselines


def _raise_for_newly_broken(
    ledger: Ledger, step: Transition, baselines: dict[Key, int], covered: set[VerdictKey]
) -> None:
    @cache
    def as_of(snapshot_id: int) -> Judged:
        if step.before and snapshot_id == step.before_id:
            return step.before
        return judged(snapshots.load(ledger.connection, snapshot_id))

    broken: dict[VerdictKey, Verdict] = {}
    paths_by_baseline: dict[int, set[str]] = {}
    for key, snapshot_id in baselines.items():
        for verdict in step.after.successors(key):
            is_new = verdict.status in FAILING and key_of(verdict) not in covered
            if is_new and (
                was := _status_that_it_lost(as_of(snapshot_id), key, verdict, step.after)
            ):
                (broken[key_of(verdict)],) = labelled(ledger.host, [verdict])
                broken[key_of(verdict)].was = was
                paths_by_baseline.setdefault(snapshot_id, set()).add(verdict.environment)
    if not broken:
        return
    found = {
        change.SerializeToString(): change
        for snapshot_id, paths in sorted(paths_by_baseline.items(), reverse=True)
        for change in changes(as_of(snapshot_id), step.after, paths)
    }
    changed = list(found.values())
    alert = Alert(
        kind=UPGRADE,
        summary=_summary(changed, list(broken.values())),
        changes=changed,
        verdicts=broken.values(),
        started=int(step.time),
        transactions=_concerning(step.transactions, {key[0] for key in broken}),
        rollback=rollback(changed, as_of(max(paths_by_baseline))),
        simulated=step.after.snapshot.host.simulated,
    )
    ledger.raise_alert(alert, broken)


def _status_that_it_lost(then: Judged, key: Key, now: Verdict, after: Judged) -> str | None:
    was = next((one.status for one in then.verdicts if key_of(one) == key), None)
    # Another GPU that was there all along did not take the place of the one that has gone.
    is_a_bystander = now.gpu_id != key[2] and any(one.gpu_id == now.gpu_id for one in then.verdicts)
    # That is the other kind of alert, and one event should not raise two.
    lost_its_gpu = now.findings[0].cause == "no-gpu" and after.lacks_gpu(then, key[2])
    return was if was in WORKING and not is_a_bystander and not lost_its_gpu else None


def _concerning(transactions: Sequence[Transaction], paths: set[str]) -> list[Transaction]:
    return [one for one in transactions if not one.environment or one.environment in paths]


def _summary(changed: list[Change], broken: list[Verdict]) -> str:
    count = len({verdict.environment for verdict in broken})
    what = f"{count} environments" if count > 1 else broken[0].environment_name or "the GPU"
    if not changed:
        return f"A change broke {what}."
    # The likeliest culprit is one that the finding itself speaks of.
    said = broken[0].findings[0].cause.partition("-")[0]
    first = next((change for change in changed if said in change.what), changed[0])
    # "cuda" and "cudnn" only say what the other changes did to the loader's choice.
    others = [one for one in changed if one is not first and one.what not in ("cuda", "cudnn")]
    more = f", and {len(others)} more" if others else ""
    return (
        f"A change broke {what}: "
        f"{first.what} {first.before or 'none'} to {first.after or 'none'}{more}."
    )
