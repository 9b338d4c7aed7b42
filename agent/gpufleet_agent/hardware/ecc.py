"""Keeps ECC counts across the driver's shutting a card down and starting it again."""

from gpufleet_agent.hardware.nvml import NvmlAnswer


class EccCounts:
    """Restores lost ECC counts from the lifetime counts that a card stores itself.

    Without persistence mode the driver resets its counts when the card's last program exits, which
    is often the program that an error has just ended.
    """

    def __init__(self) -> None:
        # By UUID and field: the lifetime errors from before the current counts began.
        self._baselines: dict[tuple[str, str], int] = {}

    def correct(self, answer: NvmlAnswer) -> None:
        for reading in answer.readings:
            for field, lifetime in answer.lifetime_ecc_errors.get(reading.uuid, {}).items():
                if lifetime is not None and reading.HasField(field):
                    counted, key = getattr(reading, field), (reading.uuid, field)
                    # An admin can clear the lifetime's count.
                    baseline = min(self._baselines.get(key, lifetime), max(lifetime - counted, 0))
                    self._baselines[key] = baseline
                    setattr(reading, field, max(counted, lifetime - baseline))
