"""A bounded queue on disk, one file each, of the reports that the server has not yet accepted.

They are ordered by file number, so changing the clock cannot reorder them.
"""

import contextlib
import json
import logging
import sys
import time
import zlib
from dataclasses import dataclass
from pathlib import Path

from google.protobuf.message import DecodeError

from gpufleet_common.private_files import private_folder, write_private
from gpufleet_proto.agent_pb2 import ReportRequest
from gpufleet_proto.errors import InputError

MAX_CHANGES = 256
MAX_BYTES = 32 << 20
# For reports kept in memory because they could not be written.
_MAX_UNSAVED_BYTES = 2 << 20
_MAX_HEADER_BYTES = 1000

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
    from_an_earlier_run: bool = False
    unsaved: bytes | None = None


class ReportQueue:
    def __init__(self, folder: Path, boot_id: str) -> None:
        self._folder, self._boot_id = folder, boot_id
        self._has_overflowed = False
        self.changes: list[Change] = []
        with contextlib.suppress(OSError):
            for path in sorted(folder.iterdir()):
                self._load(path)

    def add(self, report: ReportRequest, age: float) -> None:
        content = zlib.compress(report.SerializeToString())
        number = self.changes[-1].number + 1 if self.changes else 1
        uptime, wall_time = _uptime() - age, time.time() - age
        change = Change(number, report.digest, self._boot_id, uptime, wall_time, len(content))
        header = json.dumps([report.digest.hex(), self._boot_id, uptime, wall_time]).encode()
        try:
            private_folder(self._folder, "--state-dir")
            write_private(self._path(change), header + b"\n" + content)
        except (OSError, InputError):
            if not any(queued.unsaved for queued in self.changes):
                log.warning("Cannot write to %s, so changes wait in memory", self._folder)
            change.unsaved = content
        self.changes.append(change)
        # The first may already be on the server, and the last is the current state.
        while len(self.changes) > 2 and self._is_over_a_limit():
            if not self._has_overflowed:
                log.warning("Too many changes wait for the server; the oldest are being merged")
            self._has_overflowed = True
            self.remove(self.changes[1])

    def first(self) -> ReportRequest | None:
        """Return the oldest report, with its age set. Damaged ones are dropped."""
        while self.changes:
            change = self.changes[0]
            try:
                content = change.unsaved or self._path(change).read_bytes().partition(b"\n")[2]
                report = ReportRequest.FromString(zlib.decompress(content))
            except (OSError, zlib.error, DecodeError):
                log.warning("%s cannot be read, and is left out", self._path(change))
                self.remove(change)
                continue
            report.age_seconds = self._age_of_first()
            return report
        self._has_overflowed = False
        return None

    def remove(self, *changes: Change) -> None:
        for change in changes:
            self.changes.remove(change)
            _delete(self._path(change))

    def _age_of_first(self) -> float:
        """Return the oldest change's age in seconds, which is never less than the next one's."""
        age, boot_id, uptime = 0.0, self._boot_id, _uptime()
        for change in reversed(self.changes):
            if change.boot_id == boot_id and change.uptime <= uptime + 1:
                age += max(uptime - change.uptime, 0)
            else:
                # The wall clock is trusted only for the gap between two boots.
                age = max(age, time.time() - change.wall_time)
            boot_id, uptime = change.boot_id, change.uptime
        return age

    def _is_over_a_limit(self) -> bool:
        return (
            len(self.changes) > MAX_CHANGES
            or sum(change.size for change in self.changes) > MAX_BYTES
            or sum(change.size for change in self.changes if change.unsaved) > _MAX_UNSAVED_BYTES
        )

    def _load(self, path: Path) -> None:
        try:
            with path.open("rb") as file:
                digest, boot_id, uptime, wall_time = json.loads(file.readline(_MAX_HEADER_BYTES))
            when = str(boot_id), float(uptime), float(wall_time)
            size = path.stat().st_size
            self.changes.append(Change(int(path.name), bytes.fromhex(digest), *when, size, True))
        except (OSError, ValueError, TypeError):
            # A dot file is the leftover of an interrupted write.
            if not path.name.startswith("."):
                log.warning("%s cannot be read, and is left out", path)
            _delete(path)

    def _path(self, change: Change) -> Path:
        return self._folder / f"{change.number:012}"


def _delete(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()


def _uptime() -> float:
    """Return the seconds since boot, including sleep, which Linux's monotonic clock omits."""
    if sys.platform == "linux":
        return time.clock_gettime(time.CLOCK_BOOTTIME)
    return time.monotonic()
