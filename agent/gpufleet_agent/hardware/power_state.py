"""A card's power state."""

from enum import Enum


class Power(Enum):
    ALWAYS_ON = "always on"
    # Awake, but it powers down when it is left alone.
    MAY_SLEEP = "may sleep"
    ASLEEP = "asleep"
    # The driver has shut it down, as it does without persistence mode when the last program leaves.
    STOPPED = "stopped"
    # The system does not show whether the driver has started it.
    UNKNOWN = "unknown"
