"""The hardware id that distinguishes a host from its clone, and the detection of WSL."""

import hashlib
import struct
import uuid

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpufleet_agent.hardware.host import hardware_id, read_host, smbios
from tests.support.trees import write, write_all

BOARD = "4c4c4544-0042-3510-8052-b4c04f564433"


def add_network_card(root, name, address, under="pci0000:00/0000:00:1f.6", **more):
    interface = root / "sys/class/net" / name
    write_all(interface, {"address": f"{address}\n", "addr_assign_type": "0\n", **more})
    (root / "sys/devices" / under).mkdir(parents=True, exist_ok=True)
    (interface / "device").symlink_to(root / "sys/devices" / under)


def test_a_real_uuid_gives_the_id_that_servers_have_stored(tmp_path):
    write(tmp_path / "sys/class/dmi/id/product_uuid", f"{BOARD}\n")
    add_network_card(tmp_path, "eno1", "02:00:00:00:00:01")
    assert hardware_id(str(tmp_path)) == hashlib.sha256(BOARD.encode()).hexdigest()[:32]


@pytest.mark.parametrize(
    "placeholder",
    [
        "00000000-0000-0000-0000-000000000000",
        "FFFFFFFF-FFFF-FFFF-FFFF-FFFFFFFFFFFF",
        "03000200-0400-0500-0006-000700080009",
        "00020003-0004-0005-0006-000700080009",
        "12345678-1234-5678-90ab-cddeefaabbcc",
    ],
)
def test_a_uuid_that_many_boards_share_gives_no_id(tmp_path, placeholder):
    write(tmp_path / "sys/class/dmi/id/product_uuid", f"{placeholder}\n")
    assert hardware_id(str(tmp_path)) is None


def test_without_a_uuid_only_built_in_cards_count(tmp_path):
    add_network_card(tmp_path, "eno1", "02:00:00:00:00:01")
    alone = hardware_id(str(tmp_path))
    add_network_card(tmp_path, "enx0", "02:00:00:00:00:02", "pci0000:00/usb2/2-1/2-1:1.0")
    add_network_card(tmp_path, "ens1", "02:00:00:00:00:03", "pci0000:00/dock")
    write(tmp_path / "sys/devices/pci0000:00/dock/removable", "removable\n")
    add_network_card(tmp_path, "wlan0", "02:00:00:00:00:04", phy80211="")
    add_network_card(tmp_path, "eth9", "02:00:00:00:00:05", addr_assign_type="1\n")
    write(tmp_path / "sys/class/net/docker0/address", "02:00:00:00:00:06\n")
    assert alone == hardware_id(str(tmp_path)) is not None
    write(tmp_path / "sys/class/net/eno1/address", "02:00:00:00:00:07\n")
    assert hardware_id(str(tmp_path)) != alone


@pytest.mark.parametrize(
    "mark", [{"proc/sys/kernel/osrelease": "6.6.87.2-microsoft-standard-WSL2"}, {"dev/dxg": ""}]
)
def test_wsl_is_told_from_linux_and_has_no_lasting_address(tmp_path, mark):
    write(tmp_path / "proc/sys/kernel/osrelease", "6.8.0-45-generic")
    add_network_card(tmp_path, "eth0", "00:15:5d:00:00:01")
    assert read_host(str(tmp_path)).os == "linux"
    write_all(tmp_path, mark)
    assert (read_host(str(tmp_path)).os, hardware_id(str(tmp_path))) == ("wsl", None)


def test_the_firmwares_table_is_spelt_as_linux_spells_it():
    bios = struct.pack("<BBH", 0, 6, 0) + b"\0\0" + b"A maker\0" + b"1.0\0\0"
    stored = bytes.fromhex("44454c4c420010358052b4c04f564433")
    table = bios + struct.pack("<BBH4x", 1, 27, 1) + stored + b"\6\0\0" + b"\0\0"
    assert smbios.uuid_in(table, (3, 2)) == BOARD
    assert smbios.uuid_in(table, (2, 5)) == "44454c4c-4200-1035-8052-b4c04f564433"


@given(st.binary(max_size=200))
def test_any_table_gives_a_uuid_or_nothing(table):
    board = smbios.uuid_in(b"\1\x1b" + table, (3, 0)) or smbios.uuid_in(table, (3, 0))
    assert not board or uuid.UUID(board).bytes_le in table
