"""What the agent reads for the register: firmware strings, memory modules and cards' boards."""

import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpufleet_agent.hardware.gpus import read_gpus
from gpufleet_agent.hardware.host import read_host, smbios
from gpufleet_agent.hardware.host.machine import machine_of, meaningful
from gpufleet_proto.facts_pb2 import Board, Probe
from tools.stand_in import UNKNOWN_ERROR, Card

DELL = {
    "sys_vendor": "Dell Inc.",
    "product_name": "Precision 5860 Tower",
    "product_serial": "7XK2LM3",
    "chassis_asset_tag": "004217",
    "bios_version": "2.4.0",
    "bios_date": "03/18/2024",
}
SECURE_BOOT = "sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"


def structure(kind, length, numbers=(), texts=(), handle=0):
    fields = bytearray(struct.pack("<BBH", kind, length, handle).ljust(length, b"\0"))
    for offset, layout, value in numbers:
        struct.pack_into(f"<{layout}", fields, offset, value)
    for number, (offset, _) in enumerate(texts, 1):
        fields[offset] = number
    return bytes(fields) + b"\0".join(text.encode() for _, text in texts) + b"\0\0"


def slot(name, size, bank="BANK 0", extended=0, array=0):
    numbers = [(4, "H", array), (0x0C, "H", size), (0x1C, "I", extended)]
    return structure(17, 0x28, numbers, [(0x10, name), (0x11, bank), (0x18, "00000000")])


def machine_in(root, files):
    for path, content in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(content)
    return read_host(str(root)).machine


def in_sys(strings):
    return {f"sys/class/dmi/id/{name}": f"{text}\n".encode() for name, text in strings.items()}


def test_linuxs_files_and_the_table_that_windows_reads_describe_a_machine_alike(tmp_path):
    table = (
        structure(0, 0x18, texts=[(5, "2.4.0"), (8, "03/18/2024")])
        + structure(1, 0x1B, texts=[(4, "Dell Inc."), (5, "Precision 5860 Tower"), (7, "7XK2LM3")])
        + structure(3, 0x15, texts=[(8, "004217")])
    )
    machine = machine_in(tmp_path, in_sys(DELL))
    assert machine == machine_of(smbios.strings_in(table))
    assert (machine.maker, machine.serial, machine.asset_tag) == ("Dell Inc.", "7XK2LM3", "004217")
    assert (machine.bios_version, machine.bios_date) == ("2.4.0", "2024-03-18")


@pytest.mark.parametrize(
    "text",
    [
        *("To Be Filled By O.E.M.", "Default string", "System Serial Number", "System Version"),
        *("System manufacturer", "System Product Name", "Chassis Serial Number", "Not Specified"),
        *("Type2 - Board Serial Number", "Base Board Asset Tag", "Asset-1234567890", "N/A", "0"),
        *("No Asset Information", "No Asset Tag", "0123456789", "123456789", "SerNum0", "   "),
        *("0000000000", "FFFFFFFF", "xxxxxxxx", "..", "O.E.M.", "None", "\ufffd\ufffd", "[N/A]"),
    ],
)
def test_a_placeholder_is_no_value(text):
    assert meaningful(text) is None


@pytest.mark.parametrize("text", ["0324718012345", "System76", "F4", "1.0", "X570", "NA12", "联想"])
def test_a_real_value_is_kept(text):
    assert meaningful(f" {text}\n") == text


def test_a_machine_built_from_parts_is_known_by_its_board():
    blank = dict.fromkeys(["sys_vendor", "product_name", "product_serial"], "Default string")
    machine = machine_of(blank | {"board_vendor": "ASRock", "board_name": "X570 Taichi"})
    assert (machine.maker, machine.model) == ("ASRock", "X570 Taichi")
    assert machine.serial_probe.state == Probe.ABSENT


def test_a_serial_that_cannot_be_read_is_not_absent(tmp_path):
    assert read_host(str(tmp_path)).machine.serial_probe.state == Probe.UNREADABLE
    (tmp_path / "sys/class/dmi/id/product_serial").mkdir(parents=True)
    machine = machine_in(tmp_path, in_sys({"sys_vendor": "HP"}))
    assert (machine.maker, machine.serial_probe.state) == ("HP", Probe.UNREADABLE)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({SECURE_BOOT: b"\6\0\0\0\1"}, True),
        ({SECURE_BOOT: b"\6\0\0\0\0"}, False),
        ({"sys/firmware/dmi/tables/DMI": b""}, False),
        ({"sys/firmware/dmi/tables/DMI": b"", "sys/firmware/efi/systab": b""}, None),
        ({}, None),
    ],
)
def test_secure_boot_is_on_off_or_not_known(tmp_path, files, expected):
    machine = machine_in(tmp_path, files)
    assert (machine.secure_boot if machine.HasField("secure_boot") else None) is expected


def test_memory_modules_leave_out_empty_slots_and_flash(tmp_path):
    table = (
        slot("DIMM 0", 16384, "A")
        + slot("DIMM 1", 0, "A")
        + slot("DIMM 0", 0x7FFF, "B", extended=65536)
        + structure(16, 0x17, [(5, "B", 5)], handle=9)
        + slot("ROM", 0x8000 | 4096, array=9)
    )
    modules = machine_in(tmp_path, {"sys/firmware/dmi/tables/DMI": table}).memory_modules
    assert [(m.slot, m.size_bytes >> 30, m.serial) for m in modules] == [
        ("A DIMM 0", 16, ""),
        ("B DIMM 0", 64, ""),
    ]
    assert smbios.memory_modules_in(table + slot("DIMM 2", 0xFFFF)) == []


@given(st.sampled_from([0, 1, 2, 3, 16, 17]), st.binary(max_size=200))
def test_any_table_can_be_read(kind, rest):
    table = bytes([kind]) + rest
    assert machine_of(smbios.strings_in(table)).serial_probe.state
    assert all(module.size_bytes for module in smbios.memory_modules_in(table))


@pytest.fixture
def cards(station, monkeypatch, tmp_path):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(station.driver.folder))

    def read(*cards):
        station.driver.set_state("580.95.05", cards)
        return read_gpus(str(tmp_path)).gpus

    return read


def test_a_cards_board_and_why_it_has_no_serial(cards):
    texts = {"serial": "0324718012345", "part_number": "900-2G500-0000-000", "vbios": "88.00.48"}
    tesla, geforce, failing, ampere = cards(
        Card(texts=texts, values={"retired_pages": 3, "pcie_max_width": 16}),
        Card(slot=2),
        Card(slot=3, texts=texts, values={"serial_error": UNKNOWN_ERROR}),
        Card(slot=4, values={"remapped_rows": 2}),
    )
    read = Probe(state=Probe.READ)
    assert tesla.board == Board(serial_probe=read, retired_pages=3, pcie_max_width=16, **texts)
    assert geforce.board == Board(serial_probe=Probe(state=Probe.ABSENT))
    assert (failing.board.serial_probe.state, failing.nvml_error) == (Probe.UNREADABLE, 0)
    assert (ampere.board.remapped_rows, ampere.row_remap_failed) == (2, False)


def test_a_link_that_slows_at_idle_changes_no_fact(cards):
    best = {"pcie_max_generation": 4, "pcie_max_width": 16}
    busy = cards(Card(values=best | {"pcie_generation": 4, "pcie_width": 16}))
    assert busy == cards(Card(values=best | {"pcie_generation": 1, "pcie_width": 8}))
