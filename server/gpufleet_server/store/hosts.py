"""Hosts. A host is the identity given at enrolment; its name is only what it calls itself."""

import hashlib
import time
import uuid
from collections.abc import Collection, Mapping
from types import SimpleNamespace
from typing import Any

from sqlalchemy import Connection, bindparam, insert, select, update

from gpufleet_compat.model.environment_names import environment_name
from gpufleet_proto.agent_pb2 import Origin
from gpufleet_server.store.engines import padded
from gpufleet_server.store.tables import hosts

MAX_NAME_CHARACTERS = 253

HostRow = Any  # A row of `hosts`, whose columns SQLAlchemy cannot type.
IN_FLEET = (hosts.c.snapshot_id.is_not(None), hosts.c.retired_at.is_(None))
_BY_ID = select(hosts).where(hosts.c.id == bindparam("host"))
_LOCK = _BY_ID.with_for_update()
_IS_LISTED = hosts.c.id.in_(bindparam("ids", expanding=True))
_EACH = select(*hosts.c["id", "enrolled_at", "snapshot_id"]).where(_IS_LISTED)
# In one order, so that two transactions cannot deadlock.
_LOCK_EACH = _EACH.order_by(hosts.c.id.collate("C")).with_for_update()
_CHANGE = update(hosts).where(hosts.c.id == bindparam("host"))


def enrol(connection: Connection, name: str, origin: Origin, cloned_from: str | None = None) -> str:
    host_id = uuid.uuid4().hex
    connection.execute(
        insert(hosts).values(
            id=host_id,
            enrolled_at=time.time(),
            last_seen=time.time(),
            sequence=0,
            cloned_from=cloned_from,
            environment_labels={},
            last_running={},
            # It takes its name with its first report, so one that never reports holds none.
            name="",
            label=f"{sanitise(name)}~{host_id}",
            **origin_columns(origin),
        )
    )
    return host_id


def by_id(connection: Connection, host_id: str) -> HostRow:
    return connection.execute(_BY_ID, {"host": host_id}).one()


def locked(connection: Connection, host_id: str) -> HostRow:
    """Lock the row until the transaction ends. On SQLite the transaction itself is the lock."""
    return connection.execute(_LOCK, {"host": host_id}).one()


def locked_each(connection: Connection, host_ids: Collection[str]) -> dict[str, HostRow]:
    """Lock those that exist, and return their `id`, `enrolled_at` and `snapshot_id`."""
    query = _EACH if connection.dialect.name == "sqlite" else _LOCK_EACH
    return {row.id: row for row in connection.execute(query, {"ids": padded(list(host_ids))})}


def mark_seen(connection: Connection, host_ids: Collection[str]) -> None:
    ids = padded(list(locked_each(connection, host_ids)))
    connection.execute(update(hosts).where(_IS_LISTED), {"ids": ids, "last_seen": time.time()})


def change(connection: Connection, host_id: str, **columns: object) -> None:
    connection.execute(_CHANGE, {"host": host_id, **columns})


def changed(connection: Connection, host: HostRow, **columns: object) -> HostRow:
    """Update a locked host's row, and return it as it now is, but for its `revision`."""
    change(connection, host.id, **columns)
    return SimpleNamespace(**host._asdict() | columns)


def heartbeat_seconds(host: HostRow) -> float:
    """Return the host's heartbeat interval, or the agent's default until it has sent one."""
    return float(host.heartbeat_interval or 30)


def sanitise(text: str) -> str:
    """Truncate the text and drop NULs, which PostgreSQL cannot store."""
    return text.replace("\0", "")[:MAX_NAME_CHARACTERS]


def origin_columns(origin: Origin) -> dict[str, str | None]:
    return {
        "boot_id": sanitise(origin.boot_id),
        "hardware_id": sanitise(origin.hardware_id) or None,
        "agent_version": sanitise(origin.agent_version),
    }


def label_for(connection: Connection, host: HostRow, name: str) -> str:
    if name == host.name:
        return str(host.label)
    holder = holder_of(connection, name)
    return with_suffix(connection, name, host.id) if holder and holder.id != host.id else name


def holder_of(connection: Connection, label: str) -> HostRow | None:
    return connection.execute(select(hosts).where(hosts.c.label == label)).first()


def last_seen_with_name(connection: Connection, name: str) -> str | None:
    query = select(hosts.c.id).where(hosts.c.name == name, *IN_FLEET)
    latest: str | None = connection.scalar(query.order_by(hosts.c.last_seen.desc()).limit(1))
    return latest


def with_suffix(connection: Connection, name: str, host_id: str) -> str:
    short = f"{name}~{host_id[:6]}"
    holder = holder_of(connection, short)
    return f"{name}~{host_id}" if holder and holder.id != host_id else short


def environment_labels(given: Mapping[str, str], owners: Mapping[str, str]) -> dict[str, str]:
    """Return labels for the paths of `owners`: unique for each owner, and stable once given."""
    labels = {path: label for path, label in given.items() if path in owners}
    taken = {(owners[path], label) for path, label in labels.items()}
    for path in sorted(owners.keys() - labels.keys()):
        label = environment_name(path)
        if (owners[path], label) in taken:
            label += f"~{hashlib.sha256(path.encode()).hexdigest()[:6]}"
        labels[path] = label
        taken.add((owners[path], label))
    return labels
