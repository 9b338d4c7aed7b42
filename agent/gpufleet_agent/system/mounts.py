"""Detects and avoids hung file systems, such as an NFS mount whose server is down.

A call into one cannot be interrupted. So work is done in a thread, and if that stalls, each mount
that could hang is probed. Those that do not answer are marked as hung: `paths.reach` refuses
any path that leads into them, and the work starts again.

No mount is marked on Windows: the service enters no network drive, and Windows gives up by itself.
"""

import contextlib
import errno
import os
import re
import sys
import threading
import time
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import TypeVar

Result = TypeVar("Result")

# Prefixes of file system types.
NETWORK = ("nfs", "cifs", "smb", "lustre", "gpfs", "ceph", "beegfs", "afs", "9p")
STALL_SECONDS = 2.0
ANSWER_SECONDS = 6.0
# Each is a thread, whose stack counts against a child's memory.
_MAX_PROBES = 64
_MAX_LINKS = 40

hung: set[str] = set()
# When each pending probe started, by mount point.
_unanswered: dict[str, float] = {}


def skipping_hung_mounts(work: Callable[[], Result]) -> Result:
    """Return `work()`, starting it again whenever it stalls on a newly hung mount."""
    if sys.platform == "win32":
        return work()  # Only this thread has the rights that `accounts.become` gave.
    while True:
        outcome: SimpleQueue[tuple[Result] | BaseException] = SimpleQueue()
        threading.Thread(target=_attempt, args=(work, outcome), daemon=True).start()
        while True:
            try:
                result = outcome.get(timeout=STALL_SECONDS)
            except Empty:
                if mark_hung_mounts(outcome.empty):
                    break
                continue
            if isinstance(result, BaseException):
                raise result
            return result[0]


def mark_hung_mounts(still_stalled: Callable[[], bool]) -> bool:
    """Probe the mounts that could hang, and return True if any more have."""
    could_hang = {point for point, kind in mounted() if kind.startswith((*NETWORK, "fuse"))}
    newly_hung = _unresponsive(could_hang - hung, ANSWER_SECONDS, still_stalled)
    hung.update(newly_hung)
    return bool(newly_hung)


def clear_hung_mounts() -> None:
    """Unmark the hung mounts that answer again."""
    hung.intersection_update(_unresponsive(set(hung), STALL_SECONDS, lambda: True))


def refuse_if_hung(path: str) -> None:
    if hung and (point := resolve_until_hung(path)[1]):
        raise OSError(errno.ETIMEDOUT, f"the file system at {point} does not answer", path)


def resolve_until_hung(path: str) -> tuple[str, str | None]:
    """Follow links one name at a time. Return the path, and the hung mount that stopped it."""
    whole = path if os.path.isabs(path) else os.path.join(os.getcwd(), path)
    current, names, links = "/", whole.split("/"), 0
    while names and links <= _MAX_LINKS:
        step = os.path.normpath(os.path.join(current, names.pop(0)))
        if step in hung:
            return os.path.normpath("/".join([step, *names])), step
        try:
            target = os.readlink(step)
        except OSError:
            current = step
            continue
        current = "/" if target[0] == "/" else current
        names, links = target.split("/") + names, links + 1
    return current, None


def mounted() -> list[tuple[str, str]]:
    """Return each mount point with its file system type."""
    if sys.platform == "win32":
        return []
    try:
        with open("/proc/self/mounts", "rb") as table:
            rows = [line.split() for line in table]
    except OSError:
        return []
    return [(os.fsdecode(_unescaped(row[1])), os.fsdecode(row[2])) for row in rows if row[2:]]


def _unescaped(word: bytes) -> bytes:
    return re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), word)


def _attempt(
    work: Callable[[], Result], outcome: SimpleQueue[tuple[Result] | BaseException]
) -> None:
    try:
        outcome.put((work(),))
    except BaseException as error:
        outcome.put(error)


def _unresponsive(points: set[str], seconds: float, keep_waiting: Callable[[], bool]) -> set[str]:
    """Return the mounts that do not answer in time. Each has one probe thread at most."""
    for point in sorted(points):
        if point not in _unanswered and len(_unanswered) < _MAX_PROBES:
            _unanswered[point] = time.monotonic()
            threading.Thread(target=_probe, args=(point,), daemon=True).start()
    while keep_waiting():
        pending = {point: since for point, since in _unanswered.copy().items() if point in points}
        if all(time.monotonic() - since >= seconds for since in pending.values()):
            return set(pending)
        time.sleep(0.02)
    return set()


def _probe(point: str) -> None:
    """Call `statvfs`, which unlike `stat` is never cached. An error counts as an answer."""
    with contextlib.suppress(OSError):
        if sys.platform != "win32":
            os.statvfs(point)
    del _unanswered[point]
