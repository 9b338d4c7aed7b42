"""Finds which host is calling. Cloning a disk copies its credential to another machine.

Say ws-01 is imaged onto a second machine. That one calls with ws-01's credential, but from other
hardware and with none of ws-01's GPUs. It becomes a host of its own, and each reply offers it a
credential of its own. Until it uses that one, which an older agent never does, it is found again
by its boot id or its hardware id. Nothing that it reports is ever stored as ws-01's.
"""

import logging
import time
from collections.abc import Set
from typing import NamedTuple

from sqlalchemy import Connection, delete, func, select

from gpufleet_proto.agent_pb2 import EnrolReply, Origin
from gpufleet_proto.errors import InputError
from gpufleet_proto.facts_pb2 import Snapshot
from gpufleet_proto.text import printable
from gpufleet_server.store import audit, credentials, snapshots, tables
from gpufleet_server.store import hosts as host_store
from gpufleet_server.store.credentials import Caller
from gpufleet_server.store.database import Database
from gpufleet_server.store.hosts import HostRow, sanitise
from gpufleet_server.store.tables import hosts

MAX_CLONES = 2000

log = logging.getLogger(__name__)


class ResolvedHost(NamedTuple):
    host: HostRow
    # The credential offered to a clone.
    identity: EnrolReply | None = None


def resolve_host(
    database: Database, caller: Caller, origin: Origin, gpus: Set[str]
) -> ResolvedHost:
    """Return the calling host, which may be a clone. `gpus` are the UUIDs its driver lists now."""
    if caller.uses == 0:
        with database.writing() as connection:
            credentials.use(connection, caller.id)
    if is_same_boot(caller.host, origin):
        return ResolvedHost(caller.host)
    with database.writing() as connection:
        host = host_store.locked(connection, caller.host.id)
        clone = _known_clone(connection, host, origin)
        if not clone and not _is_another_machine(connection, host, origin, gpus):
            # Its board may be new.
            hardware_id = sanitise(origin.hardware_id) or host.hardware_id
            return ResolvedHost(host_store.changed(connection, host, hardware_id=hardware_id))
        clone = clone or _new_clone(connection, host, origin)
        offered = tables.credentials.c.host_id == clone.id
        connection.execute(delete(tables.credentials).where(offered))
        secret = credentials.issue(connection, "agent", clone.id, uses=0)
        return ResolvedHost(clone, EnrolReply(host_id=clone.id, credential=secret))


def resolve_host_for_goodbye(database: Database, host: HostRow, origin: Origin) -> HostRow | None:
    """Return the host that is saying goodbye, or None for a clone that never called before."""
    with database.reading() as connection:
        clone = None if is_same_boot(host, origin) else _known_clone(connection, host, origin)
    return clone or (None if _has_other_hardware(host, origin) else host)


def is_same_boot(host: HostRow, origin: Origin) -> bool:
    return host.boot_id == sanitise(origin.boot_id) and not _has_other_hardware(host, origin)


def listed_gpus(snapshot: Snapshot) -> set[str]:
    """Return the UUIDs that NVML lists now. A clone also remembers its original's GPUs."""
    return {gpu.uuid for gpu in snapshot.gpus if gpu.listed_by_nvml and gpu.uuid}


def label_for_new_host(connection: Connection, host: HostRow, name: str, os: str) -> str:
    """Return a new host's label. A reinstalled machine takes its name from its former host."""
    former = host_store.holder_of(connection, name)
    if former and former.snapshot_id and host.hardware_id and not host.cloned_from:
        is_same_machine = former.hardware_id == host.hardware_id and former.boot_id != host.boot_id
        has_stopped = former.goodbye or not _is_running(former)
        last_snapshot = snapshots.load_without_environments(connection, former.snapshot_id).snapshot
        if is_same_machine and has_stopped and last_snapshot.host.os == os:
            aside = host_store.with_suffix(connection, name, former.id)
            host_store.change(connection, former.id, label=aside)
    return host_store.label_for(connection, host, name)


def runs_another_system(connection: Connection, host: HostRow) -> bool:
    """Return True if the machine has since called as another host (dual boot or reinstall)."""
    later = select(hosts.c.id).where(
        hosts.c.hardware_id == host.hardware_id,
        hosts.c.boot_id != host.boot_id,
        hosts.c.last_seen > host.last_seen,
        hosts.c.cloned_from.is_(None),
    )
    return bool(host.hardware_id and not host.cloned_from and connection.scalar(later.limit(1)))


def _has_other_hardware(host: HostRow, origin: Origin) -> bool:
    return bool(host.hardware_id) and sanitise(origin.hardware_id) not in ("", host.hardware_id)


def _is_running(host: HostRow) -> bool:
    """Return True if the host has not shut down, and called too recently for a change of cards."""
    age = time.time() - host.last_seen
    return not host.goodbye and age < 1.5 * host_store.heartbeat_seconds(host)


def _known_clone(connection: Connection, host: HostRow, origin: Origin) -> HostRow | None:
    """Return the calling clone, unless it has used its own credential and so needs that now."""
    is_caller = hosts.c.boot_id == sanitise(origin.boot_id)
    if _has_other_hardware(host, origin):
        is_caller = hosts.c.hardware_id == sanitise(origin.hardware_id)
    offer = tables.credentials.c
    still_offered = select(offer.host_id).where(offer.uses == 0, offer.revoked_at.is_(None))
    query = select(hosts).where(
        hosts.c.cloned_from == host.id, is_caller, hosts.c.id.in_(still_offered)
    )
    return connection.execute(query).first()


def _is_another_machine(
    connection: Connection, host: HostRow, origin: Origin, gpus: Set[str]
) -> bool:
    if not host.snapshot_id:
        return _has_other_hardware(host, origin)
    last = snapshots.load_without_environments(connection, host.snapshot_id)
    known = {gpu.uuid for gpu in last.snapshot.gpus if gpu.uuid}
    if _has_other_hardware(host, origin):
        return not known & gpus
    # Virtual machines and cheap boards can share a hardware id, or have none.
    is_new_boot = origin.boot_id != last.origin.boot_id
    return is_new_boot and _is_running(host) and bool(known and gpus) and not known & gpus


def _new_clone(connection: Connection, original: HostRow, origin: Origin) -> HostRow:
    clones = select(func.count()).where(hosts.c.cloned_from == original.id)
    if connection.execute(clones).scalar_one() >= MAX_CLONES:
        raise InputError(
            f"A host may have {MAX_CLONES:,} clones. Delete this one's state folder and join anew."
        )
    clone_id = host_store.enrol(connection, original.name, origin, cloned_from=original.id)
    audit.record(connection, f"the credential of {original.label}", "clone", f"host {clone_id}")
    log.info("A copy of %s runs on another machine, and is now a host", printable(original.label))
    return host_store.locked(connection, clone_id)
