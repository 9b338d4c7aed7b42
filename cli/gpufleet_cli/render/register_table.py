"""The register's columns in an export with a row for each host or card."""

import copy
from collections.abc import Mapping, Sequence

from gpufleet_cli.render import inventory
from gpufleet_cli.render.csv_text import escape_number
from gpufleet_cli.render.inventory import Table
from gpufleet_compat.model import hardware
from gpufleet_proto.facts_pb2 import Board, Gpu, Host
from gpufleet_proto.fleet_pb2 import HostSummary, RegisteredGpu, RegisteredHost

# An import takes the columns after this one for the admin's own.
_LAST = "serial_status"
_IDENTIFIERS = (
    "serial",
    "host_serial",
    "asset_tag",
    "host_asset_tag",
    "part_number",
    "bios_version",
)


def per_host(hosts: Sequence[HostSummary], register: Sequence[RegisteredHost]) -> Table:
    headings, rows = inventory.per_host(hosts)
    columns = {entry.id: entry.columns for entry in register}
    own = hardware.own_headings(register, of_cards=False)
    for row, host in zip(rows, hosts, strict=True):
        row += [*_host_cells(host.system).values(), *_own_cells(columns.get(host.id, {}), own)]
    return _with_own([*headings, *_host_cells(Host())], own), rows


def per_gpu(hosts: Sequence[HostSummary], register: Sequence[RegisteredHost]) -> Table:
    """Return a row for each card that a host has. One that has moved is listed where it is now."""
    cards = {entry.id: list(entry.gpus) for entry in register}
    own, rows = hardware.own_headings(register), []
    for host in hosts:
        # The cards as their driver last described them, which a broken one no longer does.
        held, known = cards.get(host.id, []), copy.deepcopy(host)
        del known.gpus[:]
        for card in held:
            known.gpus.append(card.facts)
            known.gpus[-1].name = card.name
        for card, row in zip(held, inventory.per_gpu([known])[1], strict=True):
            more = _card_cells(card, host.system).values()
            rows.append([*row, *more, *_own_cells(card.columns, own)])
    headings = [*inventory.per_gpu([])[0], *_card_cells(RegisteredGpu(), Host())]
    return _with_own(headings, own), rows


def with_digits_kept(table: Table) -> Table:
    """Protect the serials, tags and admin's own cells that a spreadsheet would take for numbers."""
    headings, rows = table
    last = headings.index(_LAST)
    wanted = [index > last or name in _IDENTIFIERS for index, name in enumerate(headings)]
    return headings, [
        [escape_number(cell) if is_id else cell for cell, is_id in zip(row, wanted, strict=True)]
        for row in rows
    ]


def _host_cells(host: Host) -> dict[str, str]:
    machine = host.machine
    return {
        "maker": machine.maker,
        "model": machine.model,
        "asset_tag": machine.asset_tag,
        "bios_version": machine.bios_version,
        "bios_date": machine.bios_date,
        "secure_boot": hardware.secure_boot(machine),
        "memory_modules": hardware.modules_text(host),
        "disks": hardware.disks_text(host),
        "serial": machine.serial,
        _LAST: hardware.serial_state(machine),
    }


def _card_cells(card: RegisteredGpu, host: Host) -> dict[str, str]:
    board = card.facts.board
    return {
        "host_model": hardware.make_and_model(host.machine),
        "host_serial": host.machine.serial,
        "host_asset_tag": host.machine.asset_tag,
        "part_number": board.part_number,
        "vbios": board.vbios,
        "pcie_link": hardware.link_text(card.pcie_generation, card.pcie_width),
        "pcie_max_link": hardware.link_text(board.pcie_max_generation, board.pcie_max_width),
        "mig_instances": _count(card.facts, "mig_instances"),
        "remapped_rows": _count(board, "remapped_rows"),
        "retired_pages": _count(board, "retired_pages"),
        "serial": card.serial,
        _LAST: hardware.serial_state(board),
    }


def _count(facts: Gpu | Board, name: str) -> str:
    return next((str(value) for field, value in facts.ListFields() if field.name == name), "")


def _own_cells(columns: Mapping[str, str], headings: list[str]) -> list[str]:
    return [columns.get(heading, "") for heading in headings]


def _with_own(headings: list[str], own: list[str]) -> list[str]:
    return [*headings, *(f"own_{name}" if name.lower() in headings else name for name in own)]
