"""Stores agents' records of GPU time, each second of it once, and which cards each host had."""

import time
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, select

from gpufleet_common.usage_meter import DAY
from gpufleet_compat.host_gpu import id_of, name_of
from gpufleet_proto.agent_pb2 import UsageRecord
from gpufleet_proto.errors import InputError
from gpufleet_server.store import hosts as host_store
from gpufleet_server.store import snapshots, tables, usage_sums
from gpufleet_server.store.database import Database
from gpufleet_server.store.engines import padded
from gpufleet_server.store.hosts import HostRow, sanitise
from gpufleet_server.store.upserts import replace_rows
from gpufleet_server.store.usage_records import Remembered
from gpufleet_server.store.usage_tables import usage_hosts

UNKNOWN_MODEL = "(unknown)"

_HOSTS_PER_SWEEP = 100
_STATES = select(usage_hosts).where(usage_hosts.c.host_id.in_(bindparam("ids", expanding=True)))
_WITH_NEW_SNAPSHOTS = (
    select(tables.hosts.c.id)
    .outerjoin(usage_hosts)
    .where(tables.hosts.c.snapshot_id.is_distinct_from(usage_hosts.c.snapshot_id))
    .limit(_HOSTS_PER_SWEEP)
)

# A row of `usage_hosts`.
_State = dict[str, Any]


class Count(NamedTuple):
    host_id: str
    records: Sequence[UsageRecord]
    # None keeps the earlier one.
    receipt: str | None = None


def store(connection: Connection, counts: Sequence[Count]) -> list[str | InputError]:
    """Add what the records have more than before.

    Return for each count its host's earlier receipt, or why it was refused.
    """
    hosts = host_store.locked_each(connection, {count.host_id for count in counts})
    states, now = _current_states(connection, hosts.values()), time.time()
    remembered = Remembered(connection, [count[:2] for count in counts])
    added: dict[str, usage_sums.Sums] = {}
    results: list[str | InputError] = []
    for host_id, records, receipt in counts:
        try:
            if host_id not in hosts:
                raise InputError("The server's data was restored, and no longer has this host.")
            growth = remembered.merge(host_id, records)
        except InputError as error:
            results.append(error)
            continue
        state = states[host_id]
        models = {card: model for card, model, *_ in state["cards"]}
        # The demo lab alone has a past from before it joined.
        first = 0 if state["simulated"] else int(hosts[host_id].enrolled_at // DAY)
        today = max(int(now // DAY), first)
        for day, uuid, user, more in growth:
            # The agent's clock was wrong, and no server had told it the time.
            day = day if first <= day <= today else today
            key = day, models.get(sanitise(uuid), UNKNOWN_MODEL), sanitise(user)
            usage_sums.add_to(added.setdefault(host_id, {}), key, more)
            if day < state["counted_since"] // DAY:
                state["counted_since"] = day * DAY
        results.append(state["receipt"])
        state |= {"counted_at": now, "receipt": receipt or state["receipt"]}
    remembered.save()
    usage_sums.add(connection, added)
    replace_rows(connection, usage_hosts, list(states.values()))
    return results


def note_cards(database: Database) -> None:
    """Record the cards of hosts with a new Snapshot. One that sends no sums still has its cards."""
    with database.autocommit() as connection:
        host_ids = connection.scalars(_WITH_NEW_SNAPSHOTS).all()
    if host_ids:
        with database.writing() as connection:
            hosts = host_store.locked_each(connection, host_ids)
            states = _current_states(connection, hosts.values())
            replace_rows(connection, usage_hosts, list(states.values()))


def _current_states(connection: Connection, hosts: Collection[HostRow]) -> dict[str, _State]:
    """Return the locked hosts' rows of `usage_hosts`, brought up to their latest Snapshots."""
    start: _State = {"cards": [], "snapshot_id": None, "simulated": False, "receipt": ""}
    times = {"counted_since": time.time(), "counted_at": 0.0}
    states: dict[str, _State] = {h.id: {"host_id": h.id, **start, **times} for h in hosts}
    rows = connection.execute(_STATES, {"ids": padded(list(states))})
    states |= {row.host_id: row._asdict() for row in rows}
    behind = [h for h in hosts if h.snapshot_id not in (None, states[h.id]["snapshot_id"])]
    latest = snapshots.load_each(connection, [h.snapshot_id for h in behind]) if behind else {}
    for host in behind:
        state, stored = states[host.id], latest[host.snapshot_id]
        snapshot = stored.report.snapshot
        cards = {sanitise(gpu.uuid or id_of(gpu)): sanitise(name_of(gpu)) for gpu in snapshot.gpus}
        stays = _stays(state["cards"], cards, stored.taken_at if state["snapshot_id"] else 0)
        state |= {"cards": stays, "snapshot_id": stored.id, "simulated": snapshot.host.simulated}
    return states


def _stays(before: list[list[Any]], cards: dict[str, str], moment: float) -> list[list[Any]]:
    """End the stays of cards that have gone, and begin those of cards that have come."""
    arrived, stays = dict(cards), []
    for card, model, since, until in before:
        if until is None and card in arrived:
            stays.append([card, arrived.pop(card), since, None])
        else:
            stays.append([card, model, since, max(moment, since) if until is None else until])
    return stays + [[card, model, moment, None] for card, model in arrived.items()]
