"""Counts GPU-hours whether or not a server answers, and keeps the sums until it surely has them."""

import logging
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from google.protobuf.message import DecodeError

from gpufleet_agent.daemon import clock
from gpufleet_agent.daemon.state import State
from gpufleet_common import usage_meter
from gpufleet_common.private_files import write_private
from gpufleet_common.usage_meter import BEATS_PER_COUNT, DAY, KEPT_DAYS, MAX_RECORDS, Meter
from gpufleet_proto.agent_pb2 import CountUsageReply, CountUsageRequest, SavedUsage, UsageRecord
from gpufleet_proto.errors import InputError, ServerError
from gpufleet_proto.facts_pb2 import GpuReading

# Each start of the agent begins a record.
_MAX_KEPT_RECORDS = 1000
# So that a new host has figures at once.
_EARLY_BEATS = (1, 2, 4, 7)

log = logging.getLogger(__name__)


class UsageCounter:
    def __init__(
        self, state: State, heartbeat: float, uptime: Callable[[], float] = clock.uptime
    ) -> None:
        self._state, self._path = state, state.folder / "usage"
        self._longest_gap, self._uptime = usage_meter.longest_gap(heartbeat), uptime
        self._meter, self._beats, self._receipt = Meter(), 0, ""
        self._sampled_at: float | None = None
        # The server's time less the uptime, once a server has answered.
        self._offset: float | None = None
        saved = SavedUsage()
        try:
            with suppress(FileNotFoundError):
                saved = SavedUsage.FromString(self._path.read_bytes())
        except (OSError, DecodeError):
            log.warning("%s cannot be read, so any GPU-hours not yet sent are lost", self._path)
        self._host_id = saved.host_id or state.identity.host_id
        self._records = {r.run: r for r in saved.records if usage_meter.is_valid(r)}
        self._unsent = set(self._records)
        self._is_due = False

    def sample(self, readings: Iterable[GpuReading]) -> None:
        now, before = self._uptime(), self._sampled_at
        self._sampled_at, self._beats = now, self._beats + 1
        if before is not None and now - before <= self._longest_gap:
            end = self._own_time() if self._offset is None else now + self._offset
            self._meter.add(readings, end, now - before)
        if self._beats % BEATS_PER_COUNT == 0 or self._beats in _EARLY_BEATS:
            self.save()

    def interrupt(self) -> None:
        """Leave the time since the last sample unobserved, as after a sleep."""
        self._sampled_at = None

    def save(self) -> None:
        """Put what has been counted on disk, and make it due for sending."""
        self._is_due = True
        if not (changed := self._meter.changed_records()):
            return
        self._records.update((record.run, record) for record in changed)
        self._unsent.update(record.run for record in changed)
        days = sorted({record.day for record in self._records.values()})[-KEPT_DAYS:]
        kept = [record for record in self._records.values() if record.day in days]
        self._records = {record.run: record for record in kept[-_MAX_KEPT_RECORDS:]}
        self._unsent &= self._records.keys()
        saved = SavedUsage(host_id=self._host_id, records=self._records.values())
        # On a full disk the sums are still in memory, and the agent warns of it elsewhere.
        with suppress(OSError):
            write_private(self._path, saved.SerializeToString())

    def send(self, call: Callable[[CountUsageRequest], CountUsageReply]) -> None:
        """Send what is due. After a failure, as with an older server, it waits for its turn."""
        if self._host_id != self._state.identity.host_id:
            # A clone, or a host that has joined anew: the former host has these hours.
            self._host_id, self._meter = self._state.identity.host_id, Meter()
            self._records, self._unsent = {}, set()
        if not self._is_due:
            return
        self._is_due = False
        batch = self._oldest_unsent()
        try:
            reply = call(CountUsageRequest(records=batch, receipt=self._receipt))
        except (ServerError, InputError) as error:
            log.debug("GPU-hours will be sent later. %s", error)
            return
        self._receipt, self._offset = reply.receipt, reply.time - self._uptime()
        if reply.all_wanted:
            self._unsent = set(self._records)
        self._unsent -= {record.run for record in batch}
        self._is_due = bool(self._unsent)

    def _own_time(self) -> float:
        """Return this machine's time, unless its clock has been reset to before the last record."""
        last = next(reversed(self._records.values()), UsageRecord())
        return max(time.time(), last.day * DAY + self._longest_gap)

    def _oldest_unsent(self) -> list[UsageRecord]:
        unsent = [self._records[run] for run in self._unsent]
        return sorted(unsent, key=lambda record: record.day)[:MAX_RECORDS]
