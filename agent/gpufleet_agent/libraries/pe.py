"""The few parts of a PE file that Windows' loader reads, without trusting any size in it."""

import struct
from bisect import bisect_left
from typing import BinaryIO

from gpufleet_agent.libraries.binary import Binary, damaged, foreign

EXPORTS, IMPORTS, _RESOURCES, _DELAY_IMPORTS = 0, 1, 2, 13
_X86_64, _PE32_PLUS = 0x8664, 0x20B
_VERSION_RESOURCE = 16
_FIXED_FILE_INFO = struct.pack("<I", 0xFEEF04BD)
_IS_FOLDER = 1 << 31

_MAX_SECTIONS = 96
_MAX_IMPORTS = 512
_MAX_RESOURCE_ENTRIES = 256
_MAX_NAME_BYTES = 260


class Pe(Binary):
    """A PE file for x86-64. Raises OSError for any other or damaged file."""

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file)
        if self._bytes(0, 2) != b"MZ":
            raise damaged("not a PE file")
        start = self._word(0x3C)
        fields = struct.unpack("<4sHH12xH2xH", self._bytes(start, 26))
        signature, machine, count, header_bytes, magic = fields
        if signature != b"PE\0\0":
            raise damaged("not a PE file")
        if (machine, magic) != (_X86_64, _PE32_PLUS):
            raise foreign()
        if count > _MAX_SECTIONS:
            raise damaged("its section table is damaged")
        header = start + 24
        directories = self._bytes(header + 112, min(self._word(header + 108), 16) * 8)
        self._directories = dict(enumerate(struct.iter_unpack("<II", directories)))
        table = self._bytes(header + header_bytes, count * 40)
        self._sections: list[tuple[int, ...]] = list(struct.iter_unpack("<12xIII16x", table))
        if any(size and offset + size > self._size for _, size, offset in self._sections):
            raise damaged("it is cut short")

    def imports(self) -> list[str]:
        return self._dll_names(IMPORTS, "<12xI4x")

    def delay_imports(self) -> list[str]:
        return self._dll_names(_DELAY_IMPORTS, "<4xI24x")

    def file_version(self) -> tuple[int, ...] | None:
        """Return the four numbers of the version resource."""
        root = self._directory(_RESOURCES)
        entry = self._resource(root, _VERSION_RESOURCE) if root else None
        for _ in ("name", "language"):
            if entry is None or not entry & _IS_FOLDER:
                return None
            entry = self._resource(root + entry - _IS_FOLDER)
        if entry is None or entry & _IS_FOLDER:
            return None
        info = self._up_to(self._number(root + entry, 4), 128).partition(_FIXED_FILE_INFO)[2]
        if len(info) < 12:
            return None
        minor, major, build, patch = struct.unpack_from("<4xHHHH", info)
        return major, minor, patch, build

    def function(self, name: str, limit: int = 4096) -> bytes | None:
        """Return the machine code of an exported function, and whatever follows it."""
        address = self._export_address(name.encode())
        return None if address is None else self._up_to(address, limit)

    def _export_address(self, name: bytes) -> int | None:
        table = self._directory(EXPORTS)
        if not table:
            return None
        count, functions, names, ordinals = struct.unpack("<24xIIII", self._exactly(table, 40))

        def name_at(index: int) -> bytes:
            start = self._up_to(self._number(names + index * 4, 4), len(name) + 1)
            return start.partition(b"\0")[0]

        index = bisect_left(range(min(count, 1 << 16)), name, key=name_at)
        if index >= count or name_at(index) != name:
            return None
        ordinal = self._number(ordinals + index * 2, 2)
        return self._number(functions + ordinal * 4, 4)

    def _dll_names(self, directory: int, layout: str) -> list[str]:
        table, size = self._directory(directory), struct.calcsize(layout)
        names: list[str] = []
        while table:
            (address,) = struct.unpack(layout, self._exactly(table + len(names) * size, size))
            if not address:
                break
            if len(names) == _MAX_IMPORTS:
                raise damaged("its list of imports has no end")
            names.append(self._name(address, _MAX_NAME_BYTES).decode("latin-1"))
        return names

    def _resource(self, folder: int, wanted: int | None = None) -> int | None:
        """Return the offset in the entry with id `wanted`, or by default in the first entry."""
        count = sum(struct.unpack("<12xHH", self._exactly(folder, 16)))
        if not count:
            return None
        entries = self._exactly(folder + 16, min(count, _MAX_RESOURCE_ENTRIES) * 8)
        pairs = struct.iter_unpack("<II", entries)
        return next((target for name, target in pairs if wanted in (None, name)), None)

    def _directory(self, index: int) -> int:
        return int(self._directories.get(index, (0, 0))[0])

    def _name(self, address: int, limit: int) -> bytes:
        """Return the string at `address`, truncated to `limit`."""
        text, end, _ = self._up_to(address, _MAX_NAME_BYTES).partition(b"\0")
        return text if end else self._up_to(address, limit).partition(b"\0")[0]

    def _number(self, address: int, size: int) -> int:
        return int.from_bytes(self._exactly(address, size), "little")

    def _exactly(self, address: int, count: int) -> bytes:
        content = self._up_to(address, count)
        if len(content) < count:
            raise damaged("a table in it is cut short")
        return content

    def _up_to(self, address: int, count: int) -> bytes:
        for start, size, offset in self._sections:
            if start <= address < start + size:
                return self._bytes(offset + address - start, min(count, start + size - address))
        raise damaged("a table in it lies outside its sections")
