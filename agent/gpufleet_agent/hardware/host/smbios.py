"""The main board's UUID, as the firmware gives it."""

import struct

_SYSTEM_INFORMATION, _END = 1, 127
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


def is_placeholder(board_uuid: str) -> bool:
    return board_uuid.lower().endswith(_PLACEHOLDER_ENDS)


def uuid_in(table: bytes, version: tuple[int, int]) -> str:
    """Return the UUID in an SMBIOS table, formatted as Linux does, or an empty string."""
    import uuid  # Only Windows comes here, and it is slow to import.

    start = 0
    while start + 4 <= len(table):
        kind, length = struct.unpack_from("BB", table, start)
        raw = table[start + 8 : start + 24]
        if kind == _SYSTEM_INFORMATION and length >= 24 and len(raw) == 16:
            return str(uuid.UUID(bytes_le=raw) if version >= (2, 6) else uuid.UUID(bytes=raw))
        # Strings follow each structure, up to an empty one.
        strings_end = table.find(b"\0\0", start + length)
        if kind == _END or length < 4 or strings_end < 0:
            break
        start = strings_end + 2
    return ""
