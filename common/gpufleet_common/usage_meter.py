"""Turns GPUs' readings into daily sums. Agents use it, and the server for agents that do not."""

import os
from collections.abc import Iterable, Mapping

from gpufleet_proto.agent_pb2 import UsageRecord
from gpufleet_proto.facts_pb2 import GpuReading

DAY = 86400
# A desktop keeps a GPU a few per cent busy.
MAX_IDLE_RATIO = 0.1
# Sums are sent, and stored, after this many heartbeats.
BEATS_PER_COUNT = 10
# How many days of records an agent keeps, and how many it sends in one call.
KEPT_DAYS = 35
MAX_RECORDS = 100
MAX_SUMS = 1000
# In a reading and in the sums, those who could not be named.
OTHER_USERS = "(others)"
UNKNOWN_USER = "(unknown)"
FIELDS = ("busy_seconds", "held_seconds", "free_seconds", "joules", "unmetered_seconds")

_BUSY, _HELD, _FREE, _JOULES, _UNMETERED = range(len(FIELDS))
_MAX_WATTS = 10_000
# A clock that is set back makes a day longer.
_MAX_SECONDS = 31 * DAY
_LAST_DAY = 100_000
# A desktop holds less than the first, and on Linux hardly ever as much as the second.
_DESKTOP_BYTES, _JOB_BYTES = 256 << 20, 1 << 30


class Meter:
    """Counts into one record until the day changes or the record is full."""

    def __init__(self) -> None:
        self._finished: list[UsageRecord] = []
        self._sums: dict[tuple[str, str], list[float]] = {}
        self._run, self._day = "", -1
        self.has_changed = False

    def add(self, readings: Iterable[GpuReading], end: float, seconds: float) -> None:
        """Count these readings for the `seconds` before the time `end`."""
        day, into_day = divmod(min(max(end, DAY), _LAST_DAY * DAY), DAY)
        parts = ((int(day) - 1, min(seconds - into_day, DAY)), (int(day), min(seconds, into_day)))
        cards = {reading.uuid: reading for reading in readings}
        for day, part in parts:
            if part > 0:
                for reading in cards.values():
                    self._count(reading, day, part)

    def changed_records(self) -> list[UsageRecord]:
        """Return the records that have grown since the last call."""
        if self.has_changed:
            self._finish()
        records, self._finished, self.has_changed = self._finished, [], False
        return records

    def _finish(self) -> None:
        if self._sums:
            record = UsageRecord(run=self._run, day=self._day)
            for (uuid, user), sums in self._sums.items():
                record.sums.add(uuid=uuid, user=user, **dict(zip(FIELDS, sums, strict=True)))
            self._finished.append(record)

    def _count(self, reading: GpuReading, day: int, seconds: float) -> None:
        if (state := _state(reading)) is None:
            return
        has_power = reading.HasField("power_watts") and 0 <= reading.power_watts <= _MAX_WATTS
        for user, share in ({"": 1.0} if state == _FREE else _shares(reading)).items():
            if day != self._day or len(self._sums) >= MAX_SUMS:
                self._finish()
                self._run, self._day, self._sums = os.urandom(8).hex(), day, {}
            sums = self._sums.setdefault((reading.uuid, user), [0.0] * len(FIELDS))
            sums[state] += share * seconds
            if has_power:
                sums[_JOULES] += share * seconds * reading.power_watts
            elif not reading.asleep:
                sums[_UNMETERED] += share * seconds
        self.has_changed = True


def longest_gap(heartbeat_seconds: float) -> float:
    """Return the most seconds that one reading may stand for. A longer gap was not observed."""
    return 3 * heartbeat_seconds + 5


def is_valid(record: UsageRecord) -> bool:
    return (
        0 < len(record.run) <= 64
        and record.run.isprintable()
        and record.day <= _LAST_DAY
        and len(record.sums) <= MAX_SUMS
        and all(
            0 <= getattr(sums, name) <= _MAX_SECONDS * (_MAX_WATTS if name == "joules" else 1)
            for sums in record.sums
            for name in FIELDS
        )
    )


def _state(reading: GpuReading) -> int | None:
    """Return the index of the sum that a reading counts towards, or None if it does not tell."""
    if reading.asleep:
        return _FREE
    if reading.utilisation_ratio > MAX_IDLE_RATIO:
        return _BUSY
    has_load = reading.HasField("utilisation_ratio")
    if reading.compute_processes:
        # With MIG there is no load to read, and a job must not be called idle on a guess.
        return _HELD if has_load else _BUSY
    if reading.HasField("compute_processes"):
        return _FREE
    if not has_load:
        return None
    is_held = max(reading.memory_bytes_by_user.values(), default=0) >= _JOB_BYTES
    return _HELD if is_held else _FREE


def _shares(reading: GpuReading) -> Mapping[str, float]:
    """Split a GPU among its users by the memory that they hold, leaving out their desktops."""
    held = sorted(reading.memory_bytes_by_user.items(), key=lambda pair: (-pair[1], pair[0]))
    held = held[: reading.compute_processes or None]
    held = [pair for pair in held if pair[1] >= _DESKTOP_BYTES] or held
    if not (total := sum(size for _, size in held)):
        return {UNKNOWN_USER: 1.0}
    shares: dict[str, float] = {}
    for user, size in held:
        name = UNKNOWN_USER if user in ("", OTHER_USERS) else user
        shares[name] = shares.get(name, 0) + size / total
    return shares
