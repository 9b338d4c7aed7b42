"""The register: what the lab owns, where each card is, and where it has been."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

from sqlalchemy import select

from gpufleet_compat.host_gpu import capability_of, name_of
from gpufleet_proto import fleet_pb2 as pb
from gpufleet_proto.facts_pb2 import Gpu, GpuReading
from gpufleet_server.fleet.cache import Fleet
from gpufleet_server.fleet.filters import Filter
from gpufleet_server.fleet.host import HostView, natural_key
from gpufleet_server.runtime.pacing import paced
from gpufleet_server.store import own_columns, placements, snapshots, tables
from gpufleet_server.store.hosts import HostRow
from gpufleet_server.store.placements import Stay

RETIRED, REMOVED = "retired", "removed"

_NAMES_A_PERSON = re.compile(
    r"owner|user|used by|person|contact|assign|responsible|custodian|holder|mail|\bpi\b", re.I
)


class _Host(NamedTuple):
    """Its messages are parsed at each use, since those of a whole fleet take far more memory."""

    row: HostRow
    state: str
    # Gives its `system` and `gpus`.
    facts: Callable[[], pb.HostSummary]
    readings: Callable[[], list[GpuReading]] = list

    @property
    def name(self) -> str:
        """A retired host's label is freed for another, so it goes by its own name."""
        return str(self.row.name if self.state == RETIRED else self.row.label)


def entries(fleet: Fleet, request: pb.RegisterRequest) -> Iterator[pb.RegisteredHost]:
    """Yield the wanted hosts by name, retired ones last, each with its wanted cards."""
    wanted, search = Filter(request.selection), normalised(request.search)
    wanted.refusing("The register", "owners", "statuses", "software")
    chosen = {host.row.id for host in fleet.select(wanted)}
    with_past, is_narrowed = request.all or bool(search), bool(wanted.selection.ListFields())
    for entry in Register(fleet, with_retired=with_past and not is_narrowed).hosts():
        if entry.state != RETIRED and entry.id not in chosen:
            continue
        is_found = not search or _has(search, _host_texts(entry))
        gpus = [
            gpu
            for gpu in entry.gpus
            if with_past or gpu.state != REMOVED
            if wanted.gpu(gpu.name, capability_of(gpu.facts) or "")
            if is_found or _has(search, _gpu_texts(gpu))
        ]
        if is_found or gpus:
            del entry.gpus[:]
            entry.gpus.extend(gpus)
            yield entry


def normalised(text: str) -> str:
    """Return text as it is compared: in one case, with no spaces or hyphens."""
    return re.sub(r"[\s-]", "", text).casefold()


def _has(search: str, texts: list[str]) -> bool:
    return any(search in normalised(text) for text in texts)


def _host_texts(entry: pb.RegisteredHost) -> list[str]:
    machine = entry.system.machine
    model = f"{machine.maker} {machine.model}"
    return [entry.name, model, machine.serial, machine.asset_tag, *entry.columns.values()]


def _gpu_texts(gpu: pb.RegisteredGpu) -> list[str]:
    return [gpu.name, gpu.uuid, gpu.serial, gpu.facts.board.part_number, *gpu.columns.values()]


class Register:
    """The register as it is now."""

    def __init__(self, fleet: Fleet, *, with_retired: bool) -> None:
        self._fleet, views = fleet, fleet.hosts()
        self._users = fleet.users()
        self._hosts = {view.row.id: self._in_fleet(view) for view in paced(views, "Read {} hosts")}
        with fleet.database.read_snapshot() as connection:
            self._stays = placements.by_uuid(connection)
            self._columns = own_columns.by_subject(connection)
            query = select(tables.hosts).where(tables.hosts.c.retired_at.is_not(None))
            self._retired = {row.id: row for row in connection.execute(query)}
            for row in sorted(self._retired.values(), key=lambda row: natural_key(row.name)):
                if with_retired and row.snapshot_id:
                    report = snapshots.load_without_environments(connection, row.snapshot_id)
                    system = fleet.privacy.hidden(report.snapshot.host, self._users)
                    facts = pb.HostSummary(system=system, gpus=report.snapshot.gpus)
                    parse = partial(pb.HostSummary.FromString, facts.SerializeToString())
                    self._hosts[row.id] = _Host(row, RETIRED, parse)

    def _in_fleet(self, view: HostView) -> _Host:
        state = self._fleet.presence(view.row)
        return _Host(view.row, state, view.summary, view.readings if state == "online" else list)

    def hosts(self) -> Iterator[pb.RegisteredHost]:
        cards: dict[str, list[tuple[str, Stay]]] = {}
        held: dict[str, list[Stay]] = {}
        for uuid, stays in paced(self._stays.items(), "Read {} cards"):
            for stay in self._last_places(stays, self._history(stays)):
                if not stay.ended_at:
                    held.setdefault(stay.host_id, []).append(stay)
                if stay.host_id in self._hosts:
                    cards.setdefault(stay.host_id, []).append((uuid, stay))
        for host_id, host in self._hosts.items():
            gpus = [self._card(uuid, stay) for uuid, stay in cards.get(host_id, ())]
            gpus += self._without_history(host, held.get(host_id, []))
            entry = pb.RegisteredHost(
                id=host_id,
                name=host.name,
                state=host.state,
                last_seen=int(host.row.last_seen),
                system=host.facts().system,
                columns=self.shown(self._columns.get(own_columns.of_host(host_id), {})),
                gpus=sorted(gpus, key=lambda gpu: (gpu.state == REMOVED, gpu.facts.pci_address)),
            )
            entry.system.ClearField("cpu_flags")
            for gpu in entry.gpus:
                if gpu.state != REMOVED:
                    gpu.columns.update({**entry.columns, **gpu.columns})
            yield entry

    def shown(self, cells: Mapping[str, str]) -> dict[str, str]:
        """Return the admin's cells, with people's names hidden if the server hides users'."""
        privacy = self._fleet.privacy
        return {
            heading: privacy.alias(text)
            if _NAMES_A_PERSON.search(heading)
            else privacy.text(text, self._users)
            for heading, text in cells.items()
        }

    def _row(self, stay: Stay) -> HostRow:
        host = self._hosts.get(stay.host_id)
        return host.row if host else self._retired.get(stay.host_id)

    def _last_seen(self, stay: Stay) -> float:
        """Return when the host last vouched for the card."""
        if stay.ended_at or not (row := self._row(stay)):
            return stay.ended_at or stay.started_at
        host = self._hosts.get(stay.host_id)
        gpus = host.facts().gpus if host else [stay.card]
        is_listed = any(gpu.uuid == stay.card.uuid and gpu.listed_by_nvml for gpu in gpus)
        return float(row.last_seen if is_listed else stay.started_at)

    def _has_moved_on(self, stay: Stay, stays: list[Stay]) -> bool:
        """Return True if a host that cannot say so has lost the card to another."""
        host, seen = self._hosts.get(stay.host_id), self._last_seen(stay)
        if host and host.state == "online" and seen == host.row.last_seen:
            return False
        # A removal's time is only when it was noticed, which may be after the card's arrival here.
        return any(
            (other.started_at if other.ended_at else self._last_seen(other)) > seen
            for other in stays
        )

    def _history(self, stays: list[Stay]) -> list[pb.Placement]:
        history = []
        for stay in stays:
            row, until = self._row(stay), stay.ended_at
            if not until and self._has_moved_on(stay, stays):
                until = self._last_seen(stay)
            is_retired = stay.host_id in self._retired
            history.append(
                pb.Placement(
                    host=row and (row.name if is_retired else row.label),
                    host_id=stay.host_id,
                    pci_address=stay.card.pci_address,
                    since=int(stay.started_at),
                    until=int(until) if until else None,
                    host_is_retired=is_retired,
                )
            )
        return history

    @staticmethod
    def _last_places(stays: list[Stay], history: list[pb.Placement]) -> list[Stay]:
        """Return where the card is, or else where it was last, marked as ended."""
        now = [stay for stay, at in zip(stays, history, strict=True) if not at.HasField("until")]
        return now or [stays[-1]._replace(ended_at=history[-1].until)]

    def _card(self, uuid: str, stay: Stay) -> pb.RegisteredGpu:
        history = self._history(self._stays[uuid])
        host, card = self._hosts[stay.host_id], stay.card
        for earlier in self._stays[uuid]:
            card = placements.with_known_serial(card, earlier.card)
        gpu = _registered(card)
        gpu.columns.update(self.shown(self._columns.get(own_columns.of_gpu(uuid), {})))
        gpu.history.extend(sorted(history, key=lambda at: not at.HasField("until"))[::-1])
        if stay.ended_at:
            gpu.state = REMOVED
            return gpu
        if any(now.lost and placements.could_be(now, card) for now in host.facts().gpus):
            gpu.state = "lost"
        for reading in host.readings():
            if reading.uuid == uuid and reading.pcie_width:
                gpu.pcie_generation, gpu.pcie_width = reading.pcie_generation, reading.pcie_width
        return gpu

    def _without_history(self, host: _Host, held: list[Stay]) -> Iterator[pb.RegisteredGpu]:
        """Yield the cards that no driver has named here, such as one given to a virtual machine."""
        for gpu in host.facts().gpus:
            stays = self._stays.get(gpu.uuid, []) if gpu.uuid else held
            if not any(
                stay.host_id == host.row.id and placements.could_be(gpu, stay.card)
                for stay in stays
            ):
                # A UUID that is another host's came with a copy of its disk.
                unnamed = Gpu(name=gpu.name, pci_address=gpu.pci_address, lost=gpu.lost)
                yield _registered(unnamed if gpu.uuid and stays else gpu)


def _registered(gpu: Gpu) -> pb.RegisteredGpu:
    return pb.RegisteredGpu(
        name=name_of(gpu),
        uuid=gpu.uuid or None,
        serial=gpu.board.serial or None,
        state="lost" if gpu.lost else "installed",
        facts=gpu,
    )
