"""ECC counts that last while the driver shuts a card down and starts it again."""

from gpufleet_agent.hardware.nvml import NvmlAnswer


class EccCounts:
    """Makes up for lost counts from a card's lifetime counts, which it keeps itself.

    Without persistence mode the driver's counts go with the card's last program, which is often
    the one that an error has just ended.
    """

    def __init__(self) -> None:
        # By UUID and field: the lifetime's errors that came before the counts began.
        self._earlier: dict[tuple[str, str], int] = {}

    def correct(self, answer: NvmlAnswer) -> None:
        for reading in answer.readings:
            for field, lifetime in answer.lifetime_ecc_errors.get(reading.uuid, {}).items():
                if lifetime is not None and reading.HasField(field):
                    counted, key = getattr(reading, field), (reading.uuid, field)
                    # An admin can clear the lifetime's count.
                    earlier = min(self._earlier.get(key, lifetime), max(lifetime - counted, 0))
                    self._earlier[key] = earlier
                    setattr(reading, field, max(counted, lifetime - earlier))
