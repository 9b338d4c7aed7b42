"""What a card's power management is doing."""

from enum import Enum


class Power(Enum):
    ALWAYS_ON = "always on"
    # Awake, but it powers down when it is left alone.
    MAY_SLEEP = "may sleep"
    ASLEEP = "asleep"
