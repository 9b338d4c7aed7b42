"""Which host has held each card, and when. Cards are known by UUID: not all have a serial."""

from collections.abc import Mapping
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, insert, select, update

from gpufleet_proto.facts_pb2 import Driver, Gpu, Probe, Snapshot
from gpufleet_server.store.tables import placements

_OPEN = select(placements.c.id, placements.c.card).where(
    placements.c.host_id == bindparam("host"), placements.c.ended_at.is_(None)
)
_CHANGE = update(placements).where(placements.c.id == bindparam("row"))
_ADD = insert(placements)


class Stay(NamedTuple):
    host_id: str
    started_at: float
    ended_at: float | None
    card: Gpu


def record(connection: Connection, host_id: str, snapshot: Snapshot, time: float) -> None:
    """Bring a host's placements up to date with its new Snapshot. Call it under the host's lock."""
    rows = connection.execute(_OPEN, {"host": host_id}).all()
    stored = [(row.id, Gpu.FromString(row.card)) for row in rows]
    held = cards_held({card.uuid: card for _, card in stored}, snapshot)
    for row_id, card in stored:
        if (now := held.pop(card.uuid, None)) is None:
            connection.execute(_CHANGE, {"row": row_id, "ended_at": time})
        elif now != card:
            connection.execute(_CHANGE, {"row": row_id, "card": now.SerializeToString()})
    for card in held.values():
        row = {"host_id": host_id, "started_at": time, "card": card.SerializeToString()}
        connection.execute(_ADD, row)


def shows_same_cards(before: Snapshot, after: Snapshot) -> bool:
    """Return True if recording `after` would change nothing that recording `before` has left."""
    then, now = ((s.gpus, s.gpus_probe, s.driver.nvml, s.host.os) for s in (before, after))
    return then == now


def cards_held(earlier: Mapping[str, Gpu], snapshot: Snapshot) -> dict[str, Gpu]:
    """Return a host's cards by UUID, given those it had. One that is merely unread stays."""
    held = {uuid: card for uuid, card in earlier.items() if _may_be_there(card, snapshot)}
    for gpu in snapshot.gpus:
        # An unlisted card's UUID is only remembered, and memory is copied with a disk image.
        if gpu.uuid and gpu.listed_by_nvml:
            held[gpu.uuid] = with_known_serial(gpu, earlier.get(gpu.uuid))
    return held


def with_known_serial(gpu: Gpu, known: Gpu | None) -> Gpu:
    """Return a copy of the card, with the serial that was read before if it has none now."""
    card = Gpu()
    card.CopyFrom(gpu)
    if known and known.board.serial and not card.board.serial:
        card.board.serial = known.board.serial
        card.board.serial_probe.CopyFrom(known.board.serial_probe)
    return card


def could_be(gpu: Gpu, known: Gpu) -> bool:
    """Return True if `gpu` has the known card's UUID or, having none, its slot and chip."""
    if gpu.uuid:
        return gpu.uuid == known.uuid
    chips = {gpu.pci_device_id, known.pci_device_id} - {0}
    return len(chips) < 2 and gpu.pci_address in ("", known.pci_address)


def _may_be_there(card: Gpu, snapshot: Snapshot) -> bool:
    # Where the bus cannot be seen, as in WSL, only a working driver shows that a card has gone.
    sees_cards = snapshot.driver.nvml == Driver.ANSWERED or snapshot.host.os != "wsl"
    was_read = sees_cards and snapshot.gpus_probe.state in (Probe.READ, Probe.ABSENT)
    return not was_read or any(could_be(gpu, card) for gpu in snapshot.gpus)


def by_uuid(connection: Connection) -> dict[str, list[Stay]]:
    """Return every card's placements, oldest first."""
    stays: dict[str, list[Stay]] = {}
    for row in connection.execute(select(placements).order_by(*placements.c["started_at", "id"])):
        stay = Stay(row.host_id, row.started_at, row.ended_at, Gpu.FromString(row.card))
        stays.setdefault(stay.card.uuid, []).append(stay)
    return stays
