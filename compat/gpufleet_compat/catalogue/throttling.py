"""NVML's reasons for throttling a GPU's clocks. Its first bit, idle, is left out."""

_REASONS = {
    "application-clocks": 0x2,
    "power-cap": 0x4,
    "hardware-slowdown": 0x8,
    "sync-boost": 0x10,
    "thermal": 0x20 | 0x40,
    "power-brake": 0x80,
    "display-clocks": 0x100,
}


def reasons(mask: int) -> list[str]:
    return [reason for reason, bits in _REASONS.items() if mask & bits]
