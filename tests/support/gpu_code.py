"""C source that gives a library the fatbin headers of GPU code."""

import struct


def kernels_for(*capabilities):
    entries = b"".join(
        struct.pack("<HHIQ12xI32x", 2, 0x101, 64, 8, capability) + bytes(8)
        for capability in capabilities
    )
    fatbin = struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entries)) + entries
    section = '__attribute__((section(".nv_fatbin"), aligned(8)))'
    return f"{section} const unsigned char kernels[] = {{{','.join(map(str, fatbin))}}};"
