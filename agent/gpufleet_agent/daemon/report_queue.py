"""A bounded queue on disk, one file each, of the reports that the server has not yet accepted.

They are ordered by file number, so changing the clock cannot reorder them. A file has a header and
a partial report. Those of earlier releases have a shorter header, and a whole report.
"""

import contextlib
import json
import logging
import time
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from gpufleet_agent.daemon import clock
from gpufleet_agent.daemon.queued_environments import QueuedEnvironments, delete
from gpufleet_agent.daemon.timed_snapshot import TimedSnapshot
from gpufleet_common.private_files import private_folder, write_private
from gpufleet_proto.agent_pb2 import PartialReportRequest, ReportRequest
from gpufleet_proto.errors import InputError

MAX_CHANGES = 256
MAX_BYTES = 32 << 20
# For reports kept in memory because they could not be written.
_MAX_UNSAVED_BYTES = 2 << 20
# Ends a header. An earlier release cannot parse that, and so never takes the report for whole.
_PARTIAL = "partial"
_DAMAGED = (OSError, ValueError, TypeError, zlib.error, DecodeError)

log = logging.getLogger(__name__)


@dataclass
class Change:
    number: int
    digest: bytes
    # When it was taken: the boot, the time since that boot, and the wall-clock time.
    boot_id: str
    uptime: float
    wall_time: float
    size: int
    environment_digests: list[bytes]
    from_an_earlier_run: bool = False
    unsaved: bytes | None = None


class ReportQueue:
    def __init__(self, state_folder: Path, boot_id: str) -> None:
        self._folder, self._boot_id = state_folder / "queue", boot_id
        self._has_overflowed = False
        self.environments = QueuedEnvironments(state_folder / "environments")
        self.changes: list[Change] = []
        with contextlib.suppress(OSError):
            for path in sorted(self._folder.iterdir()):
                self._load(path)

    def add(self, timed: TimedSnapshot) -> None:
        self.environments.add(timed.environments.values())
        digests = list(timed.environments)
        rest = ReportRequest(
            snapshot=timed.rest, digest=timed.digest, transactions=timed.transactions
        )
        request = PartialReportRequest(report=rest, environment_digests=digests)
        content = zlib.compress(request.SerializeToString())
        number = self.changes[-1].number + 1 if self.changes else 1
        age = time.monotonic() - timed.monotonic_time
        when = self._boot_id, clock.uptime() - age, time.time() - age
        change = Change(number, timed.digest, *when, len(content), digests)
        header = json.dumps([timed.digest.hex(), *when, _PARTIAL]).encode()
        try:
            private_folder(self._folder, "--state-dir")
            write_private(self._path(change), header + b"\n" + content)
        except (OSError, InputError):
            if not any(queued.unsaved for queued in self.changes):
                log.warning("Cannot write to %s, so changes wait in memory", self._folder)
            change.unsaved = content
        self.changes.append(change)
        self._drop_unnamed_environments()
        # The first may already be on the server, and the last is the current state.
        while len(self.changes) > 2 and self._is_over_a_limit():
            if not self._has_overflowed:
                log.warning("Too many changes wait for the server; the oldest are being merged")
            self._has_overflowed = True
            self.remove(self.changes[1])

    def first(self) -> PartialReportRequest | None:
        """Return the oldest report. Damaged ones are dropped."""
        while self.changes:
            change = self.changes[0]
            try:
                if change.unsaved:
                    return PartialReportRequest.FromString(zlib.decompress(change.unsaved))
                return _read(self._path(change))[1]
            except _DAMAGED:
                log.warning("%s cannot be read, and is left out", self._path(change))
                self.remove(change)
        self._has_overflowed = False
        return None

    def remove(self, *changes: Change) -> None:
        for change in changes:
            self.changes.remove(change)
            delete(self._path(change))
        self._drop_unnamed_environments()

    def age_of_first(self) -> float:
        """Return the oldest change's age in seconds, which is never less than the next one's."""
        age, boot_id, uptime = 0.0, self._boot_id, clock.uptime()
        for change in reversed(self.changes):
            if change.boot_id == boot_id and change.uptime <= uptime + 1:
                age += max(uptime - change.uptime, 0)
            else:
                # The wall clock is trusted only for the gap between two boots.
                age = max(age, time.time() - change.wall_time)
            boot_id, uptime = change.boot_id, change.uptime
        return age

    def _drop_unnamed_environments(self) -> None:
        # Those of the last report stay, as the next will name nearly the same.
        if self.changes:
            named = (change.environment_digests for change in self.changes)
            self.environments.keep_only(set[bytes]().union(*named))

    def _is_over_a_limit(self) -> bool:
        sizes = [*self.environments.sizes.values(), *(change.size for change in self.changes)]
        unsaved = [change.size for change in self.changes if change.unsaved]
        # The scanner holds the latest environments in any case.
        earlier = self.environments.unsaved.keys() - self.changes[-1].environment_digests
        unsaved += [len(self.environments.unsaved[digest].compressed) for digest in earlier]
        return (
            len(self.changes) > MAX_CHANGES
            or sum(sizes) > MAX_BYTES
            or sum(unsaved) > _MAX_UNSAVED_BYTES
        )

    def _load(self, path: Path) -> None:
        try:
            (digest, boot_id, uptime, wall_time), request = _read(path)
            when = str(boot_id), float(uptime), float(wall_time)
            size, digests = path.stat().st_size, list(request.environment_digests)
            change = Change(int(path.name), bytes.fromhex(digest), *when, size, digests, True)
            self.changes.append(change)
        except _DAMAGED:
            # A dot file is the leftover of an interrupted write.
            if not path.name.startswith("."):
                log.warning("%s cannot be read, and is left out", path)
            delete(path)

    def _path(self, change: Change) -> Path:
        return self._folder / f"{change.number:012}"


def _read(path: Path) -> tuple[list[Any], PartialReportRequest]:
    line, _, compressed = path.read_bytes().partition(b"\n")
    header, content = list(json.loads(line)), zlib.decompress(compressed)
    if header[-1:] == [_PARTIAL]:
        return header[:-1], PartialReportRequest.FromString(content)
    return header, PartialReportRequest(report=ReportRequest.FromString(content))
