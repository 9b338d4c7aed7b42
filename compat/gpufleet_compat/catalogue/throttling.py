"""NVML's reasons for holding a GPU's clocks down. Being idle, its first bit, is not one here."""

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
