"""Baselines: for each verdict that is not working, the last Snapshot in which it worked."""

from collections.abc import Iterable

from sqlalchemy import Connection, bindparam, delete, insert, select

from gpufleet_compat.diff.snapshots import VerdictKey
from gpufleet_compat.model.status import WORKING
from gpufleet_server.alerts.host_alerts import HostAlerts, Key
from gpufleet_server.alerts.snapshot_change import SnapshotChange
from gpufleet_server.store.tables import last_working

# People uninstall a framework and then install another build of it. That is one upgrade.
GONE_FOR_GOOD_SECONDS = 3600

_KEY = ("environment", "framework", "gpu_id")
_OF_HOST = select(last_working).where(last_working.c.host_id == bindparam("host_id"))
_ADD = insert(last_working)
_DELETE_STACK = delete(last_working).where(
    *(last_working.c[name] == bindparam(name) for name in ("host_id", "environment", "framework"))
)
_DELETE = _DELETE_STACK.where(last_working.c.gpu_id == bindparam("gpu_id"))


def of_host(connection: Connection, host_id: str) -> dict[VerdictKey, tuple[int, float | None]]:
    """Return each baseline's Snapshot id, and since when its verdict has been gone."""
    return {
        (row.environment, row.framework, row.gpu_id): (row.snapshot_id, row.gone_since)
        for row in connection.execute(_OF_HOST, {"host_id": host_id})
    }


def update(alerts: HostAlerts, change: SnapshotChange) -> dict[VerdictKey, int]:
    """Update the stored baselines for this Snapshot, and return their Snapshot ids."""
    after, host = change.after, {"host_id": alerts.host.id}
    stored = of_host(alerts.connection, alerts.host.id)
    wanted: dict[VerdictKey, tuple[int, float | None]] = {}
    for key, (snapshot_id, gone_since) in stored.items():
        long_gone = gone_since and change.time - gone_since > GONE_FOR_GOOD_SECONDS
        if change.leaves_alone(key[0]):
            wanted[key] = stored[key]
        elif not long_gone and not any(v.status in WORKING for v in after.successors(key)):
            wanted[key] = snapshot_id, (gone_since or change.time) if after.is_gone(key) else None
    earlier = change.before.by_key if change.before else {}
    for key, verdict in earlier.items():
        works = key in after.by_key and after.by_key[key].status in WORKING
        if verdict.status in WORKING and not works and "\0" not in "".join(key):
            wanted[key] = change.before_id, change.time if after.is_gone(key) else None
    if outdated := [key for key in stored if stored[key] != wanted.get(key)]:
        alerts.connection.execute(_DELETE, [host | _columns(key) for key in outdated])
    new = [
        {**host, **_columns(key), "snapshot_id": snapshot_id, "gone_since": gone_since}
        for key, (snapshot_id, gone_since) in wanted.items()
        if stored.get(key) != wanted[key]
    ]
    if new:
        alerts.connection.execute(_ADD, new)
    return {key: snapshot_id for key, (snapshot_id, _) in wanted.items()}


def forget(alerts: HostAlerts, keys: Iterable[Key]) -> None:
    """Delete these stacks' baselines on all GPUs, so that they raise nothing until they work."""
    stacks = [
        {"host_id": alerts.host.id, "environment": environment, "framework": framework}
        for environment, framework in {key[:2] for key in keys}
    ]
    if stacks:
        alerts.connection.execute(_DELETE_STACK, stacks)


def _columns(key: VerdictKey) -> dict[str, str]:
    return dict(zip(_KEY, key, strict=True))
