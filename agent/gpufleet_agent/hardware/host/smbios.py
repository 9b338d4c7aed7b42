"""Reads the firmware's SMBIOS table: the main board's UUID, the maker's strings and the memory."""

from collections.abc import Iterator
from typing import NamedTuple

from gpufleet_agent.hardware.host.machine import meaningful
from gpufleet_proto.facts_pb2 import MemoryModule

_BIOS, _SYSTEM, _BOARD, _CHASSIS, _MEMORY_ARRAY, _MEMORY_DEVICE, _END = 0, 1, 2, 3, 16, 17, 127
# Video, flash, non-volatile and cache memory.
_OTHER_USES = (4, 5, 6, 7)
# By the name of its file in Linux's /sys/class/dmi/id, each string's structure and offset.
STRINGS = {
    "bios_version": (_BIOS, 5),
    "bios_date": (_BIOS, 8),
    "sys_vendor": (_SYSTEM, 4),
    "product_name": (_SYSTEM, 5),
    "product_version": (_SYSTEM, 6),
    "product_serial": (_SYSTEM, 7),
    "board_vendor": (_BOARD, 4),
    "board_name": (_BOARD, 5),
    "board_serial": (_BOARD, 7),
    "board_asset_tag": (_BOARD, 8),
    "chassis_serial": (_CHASSIS, 7),
    "chassis_asset_tag": (_CHASSIS, 8),
}
# What firmware holds until a maker fills it in. Only the second half is the same in both byte
# orders.
_PLACEHOLDER_ENDS = (
    "0000-000000000000",
    "ffff-ffffffffffff",
    "fefe-fefefefefefe",
    "0006-000700080009",
    "90ab-cddeefaabbcc",
    "8020-80c04f202020",
)


class _Structure(NamedTuple):
    kind: int
    fields: bytes
    strings: list[bytes]

    def number(self, offset: int, size: int) -> int:
        """Return a field, or 0 if the structure is of a version that lacks it."""
        return int.from_bytes(self.fields[offset : offset + size], "little")

    def text(self, offset: int) -> str:
        index = self.number(offset, 1) - 1
        return (
            self.strings[index].decode(errors="replace") if 0 <= index < len(self.strings) else ""
        )


def is_placeholder(board_uuid: str) -> bool:
    return board_uuid.lower().endswith(_PLACEHOLDER_ENDS)


def uuid_in(table: bytes, version: tuple[int, int]) -> str:
    """Return the UUID in an SMBIOS table, formatted as Linux does, or an empty string."""
    import uuid  # Only Windows comes here, and it is slow to import.

    for structure in _structures(table):
        raw = structure.fields[8:24]
        if structure.kind == _SYSTEM and len(raw) == 16:
            return str(uuid.UUID(bytes_le=raw) if version >= (2, 6) else uuid.UUID(bytes=raw))
    return ""


def strings_in(table: bytes) -> dict[str, str]:
    """Return the strings that describe the computer, by Linux's names for them."""
    strings: dict[str, str] = {}
    for structure in _structures(table):
        for name, (kind, offset) in STRINGS.items():
            if structure.kind == kind:
                strings.setdefault(name, structure.text(offset))
    return strings


def memory_modules_in(table: bytes) -> list[MemoryModule]:
    """Return the modules of the main memory, or none unless the size of each is known."""
    structures = list(_structures(table))
    # Flash and video memory are listed too, in arrays with another use.
    others = {
        array.number(2, 2)
        for array in structures
        if array.kind == _MEMORY_ARRAY and array.number(5, 1) in _OTHER_USES
    }
    slots = [s for s in structures if s.kind == _MEMORY_DEVICE and s.number(4, 2) not in others]
    # Some boards number the slots of each bank from 0.
    needs_bank = len({slot.text(0x10) for slot in slots}) < len(slots)
    modules = []
    for slot in slots:
        if (size := _size_of(slot)) is None:
            return []
        if size:
            name = f"{slot.text(0x11)} {slot.text(0x10)}" if needs_bank else slot.text(0x10)
            modules.append(
                MemoryModule(
                    slot=meaningful(name),
                    size_bytes=size,
                    part_number=meaningful(slot.text(0x1A)),
                    serial=meaningful(slot.text(0x18)),
                )
            )
    return modules


def _size_of(slot: _Structure) -> int | None:
    size = slot.number(0x0C, 2)
    if size == 0xFFFF:
        return None
    if size == 0x7FFF:
        return (slot.number(0x1C, 4) & 0x7FFFFFFF) << 20 or None
    return (size & 0x7FFF) << (10 if size & 0x8000 else 20)


def _structures(table: bytes) -> Iterator[_Structure]:
    start = 0
    while start + 4 <= len(table):
        kind, length = table[start : start + 2]
        # Strings follow each structure, up to an empty one.
        end = table.find(b"\0\0", start + length)
        strings = table[start + length : end].split(b"\0") if end >= 0 else []
        yield _Structure(kind, table[start : start + length], strings)
        if kind == _END or length < 4 or end < 0:
            return
        start = end + 2
