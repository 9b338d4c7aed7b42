"""Registry hive files, such as NTUSER.DAT, which Wine cannot write."""

import struct

SEGMENT_BYTES = 16344


def hive(tree, listing="lh", finished=True):
    """Return a hive's bytes. A dict is a key; a string is a value, expandable if it holds `%`."""
    cells = bytearray(b"hbin".ljust(32, b"\0"))

    def cell(content):
        offset, size = len(cells), (len(content) + 11) // 8 * 8
        cells.extend((struct.pack("<i", -size) + content).ljust(size, b"\0"))
        return offset

    def numbers(values):
        return struct.pack(f"<{len(values)}I", *values)

    def stored(name):
        return (name.encode(), True) if name.isascii() else (name.encode("utf-16-le"), False)

    def value(name, text):
        data = f"{text}\0".encode("utf-16-le")
        size, (name, is_narrow) = len(data), stored(name)
        if size <= 4:
            size, location = size | 1 << 31, int.from_bytes(data, "little")
        elif size <= SEGMENT_BYTES:
            location = cell(data)
        else:
            parts = [cell(data[at : at + SEGMENT_BYTES]) for at in range(0, size, SEGMENT_BYTES)]
            location = cell(struct.pack("<2sHI", b"db", len(parts), cell(numbers(parts))))
        kind = 2 if "%" in text else 1
        return cell(
            struct.pack("<2sHIIIH2x", b"vk", len(name), size, location, kind, is_narrow) + name
        )

    def listed(kind, offsets):
        if kind == "ri":
            offsets = [listed("li", [entry]) for entry in offsets]
        entries = [n for entry in offsets for n in (entry, 0)] if kind in ("lf", "lh") else offsets
        return cell(struct.pack("<2sH", kind.encode(), len(offsets)) + numbers(entries))

    def key(name, content):
        subkeys = [key(*item) for item in content.items() if isinstance(item[1], dict)]
        values = [value(*item) for item in content.items() if isinstance(item[1], str)]
        name, is_narrow = stored(name)
        lists = (len(subkeys), listed(listing, subkeys), len(values), cell(numbers(values)))
        header = struct.pack("<2sH16xI4xI4xII28xH2x", b"nk", 0x20 * is_narrow, *lists, len(name))
        return cell(header + name)

    header = struct.pack("<4sII24xI", b"regf", 2, 2 if finished else 1, key("ROOT", tree))
    return header.ljust(4096, b"\0") + cells
