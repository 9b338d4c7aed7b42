"""The demo lab's register: makers and serials, cards that change places, and the admin's CSV."""

import random
from contextlib import closing
from pathlib import Path

from gpufleet._internal.rpc import ask
from gpufleet_agent.daemon.reporter import Reporter
from gpufleet_agent.daemon.state import State
from gpufleet_agent.daemon.timed_snapshot import TimedSnapshot
from gpufleet_cli.demo import gpus, roles
from gpufleet_cli.demo.hosts import simulated_host
from gpufleet_compat.described.facts.synthetic import READ
from gpufleet_proto.agent_pb2 import HeartbeatRequest, Token
from gpufleet_proto.facts_pb2 import Board, Machine, Probe, Snapshot
from gpufleet_proto.fleet_pb2 import ImportColumnsRequest, RetireHostRequest

# The last was built from parts, and its firmware has no serial.
_COMPUTERS = [
    ("Dell Inc.", "Precision 5860 Tower"),
    ("HP", "HP Z4 G5 Workstation"),
    ("LENOVO", "ThinkStation P620"),
    ("ASUSTeK COMPUTER INC.", "ProArt X570-CREATOR"),
]
_SPECIAL_COMPUTERS = {
    roles.LAPTOP: ("Dell Inc.", "XPS 15 9530"),
    roles.FAILING_MEMORY: ("Supermicro", "AS -4124GS-TNR"),
}
_ABSENT = Probe(state=Probe.ABSENT)
# These two have the same model of card.
_SWAP = {
    roles.HARMLESS_UPGRADE: roles.UNREADABLE_ENVIRONMENT,
    roles.UNREADABLE_ENVIRONMENT: roles.HARMLESS_UPGRADE,
}
_SWAP_SECONDS, _LOST_MODULE_SECONDS = 45, 200
_LOSES_A_MODULE = roles.NARROW_SLOT
_RETIRED = "demo-00"


def registered_host(number: int) -> Snapshot:
    """Return a simulated host with the register's facts."""
    snapshot, rng = simulated_host(number), random.Random(-number)
    maker, model = _SPECIAL_COMPUTERS.get(number, _COMPUTERS[number % len(_COMPUTERS)])
    has_serial = (maker, model) != _COMPUTERS[-1]
    machine = Machine(
        maker=maker,
        model=model,
        serial_probe=READ if has_serial else _ABSENT,
        serial="".join(rng.choices("23456789CDFGHJKLMNPX", k=7)) if has_serial else None,
        asset_tag=f"{4200 + number:06}" if has_serial else None,
        bios_version=f"2.{rng.randint(1, 9)}.0",
        bios_date=f"2024-0{rng.randint(1, 9)}-18",
        secure_boot=number % 3 == 0,
    )
    for slot in "ABCD":
        machine.memory_modules.add(slot=f"DIMM_{slot}1", size_bytes=snapshot.host.memory_bytes // 4)
    snapshot.host.machine.CopyFrom(machine)
    for gpu in snapshot.gpus:
        card = gpus.BY_NAME[gpu.name]
        board = Board(
            serial_probe=READ if card.has_ecc else _ABSENT,
            vbios=f"94.02.{rng.randint(16, 99)}.00.01",
            pcie_max_generation=card.pcie_generation,
            pcie_max_width=8 if card.is_mobile else 16,
        )
        if card.has_ecc:
            board.serial, board.part_number = (
                f"032{rng.randrange(10**10):010}",
                "900-21001-0000-000",
            )
            board.remapped_rows = 3 * (number == roles.FAILING_MEMORY and gpu == snapshot.gpus[0])
        gpu.board.CopyFrom(board)
    return snapshot


def with_parts_changed(snapshot: Snapshot, number: int, seconds: float) -> Snapshot:
    """Return the host with the parts that it has `seconds` after the lab's start."""
    changed = Snapshot()
    changed.CopyFrom(snapshot)
    if number in _SWAP and seconds > _SWAP_SECONDS:
        changed.gpus[0].CopyFrom(registered_host(_SWAP[number]).gpus[0])
    if number == _LOSES_A_MODULE and seconds > _LOST_MODULE_SECONDS:
        changed.host.memory_bytes -= changed.host.machine.memory_modules.pop().size_bytes
    return changed


def retire_a_host(join: Token, admin: str, folder: Path) -> None:
    """Before the lab's first start, retire the host that used to have one of its cards."""
    if folder.exists():
        return
    snapshot = registered_host(roles.BUGGY_JOB)
    snapshot.host.CopyFrom(registered_host(0).host)
    del snapshot.environments[:], snapshot.gpus[1:]
    with (
        closing(State(folder / "0")) as state,
        closing(Reporter(state, "simulated", None, join)) as reporter,
    ):
        reporter.enrol_if_new(_RETIRED)
        reporter.send(TimedSnapshot(snapshot), HeartbeatRequest())
        ask(admin, "RetireHost", RetireHostRequest(host=state.identity.host_id))


def import_columns(count: int, admin: str) -> None:
    rows = [
        f"{roles.name_of(n)},B{101 + n % 4},user{n % 12 + 1:02},{2022 + n % 3}-0{n % 9 + 1}-15,"
        f"{2025 + n % 3}-0{n % 9 + 1}-14"
        for n in range(1, count + 1)
    ]
    text = "\n".join(["host,room,owner,bought,warranty ends", *rows])
    ask(admin, "ImportColumns", ImportColumnsRequest(csv=text, save=True, file_name="demo.csv"))
