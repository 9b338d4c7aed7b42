"""File systems that have stopped answering, as NFS does when its server goes.

A call into one cannot be interrupted. So work is done in a thread, and if that stalls, each mount
that could hang is asked for its size. Those that do not answer are shunned: `paths.reach` refuses
whatever leads into them, and the work starts again.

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

# As their types begin.
NETWORK = ("nfs", "cifs", "smb", "lustre", "gpfs", "ceph", "beegfs", "afs", "9p")
STALL_SECONDS = 2.0
ANSWER_SECONDS = 6.0
# Each is a thread, whose stack counts against a child's memory.
_MAX_PROBES = 64
_MAX_LINKS = 40

hung: set[str] = set()
# When each probe that is still out was made.
_unanswered: dict[str, float] = {}


def skipping_hung_mounts(work: Callable[[], Result]) -> Result:
    """`work` may be started more than once, and only the last one counts."""
    if sys.platform == "win32":
        return work()  # Only this thread has the rights that `accounts.become` gave.
    while True:
        outcome: SimpleQueue[tuple[Result] | BaseException] = SimpleQueue()
        threading.Thread(target=_attempt, args=(work, outcome), daemon=True).start()
        while True:
            try:
                ended = outcome.get(timeout=STALL_SECONDS)
            except Empty:
                if mark_hung_mounts(outcome.empty):
                    break
                continue
            if isinstance(ended, BaseException):
                raise ended
            return ended[0]


def mark_hung_mounts(still_stalled: Callable[[], bool]) -> bool:
    """Whether any more mounts turn out to hang."""
    could_hang = {point for point, kind in mounted() if kind.startswith((*NETWORK, "fuse"))}
    silent = _silent(could_hang - hung, ANSWER_SECONDS, still_stalled)
    hung.update(silent)
    return bool(silent)


def clear_hung_mounts() -> None:
    """Stops shunning those that answer again."""
    hung.intersection_update(_silent(set(hung), STALL_SECONDS, lambda: True))


def refuse_if_hung(path: str) -> None:
    if hung and (point := followed(path)[1]):
        raise OSError(errno.ETIMEDOUT, f"the file system at {point} does not answer", path)


def followed(path: str) -> tuple[str, str | None]:
    """Links are followed one name at a time, up to the first mount that hangs, which is given."""
    whole = path if os.path.isabs(path) else os.path.join(os.getcwd(), path)
    now, ahead, links = "/", whole.split("/"), 0
    while ahead and links <= _MAX_LINKS:
        step = os.path.normpath(os.path.join(now, ahead.pop(0)))
        if step in hung:
            return os.path.normpath("/".join([step, *ahead])), step
        try:
            target = os.readlink(step)
        except OSError:
            now = step
            continue
        now, ahead, links = "/" if target[0] == "/" else now, target.split("/") + ahead, links + 1
    return now, None


def mounted() -> list[tuple[str, str]]:
    """Each mount point, with its type."""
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


def _silent(points: set[str], seconds: float, matters: Callable[[], bool]) -> set[str]:
    """A probe that is still stuck is not made again, so threads cannot pile up."""
    for point in sorted(points):
        if point not in _unanswered and len(_unanswered) < _MAX_PROBES:
            _unanswered[point] = time.monotonic()
            threading.Thread(target=_probe, args=(point,), daemon=True).start()
    while matters():
        asked = {point: since for point, since in _unanswered.copy().items() if point in points}
        if all(time.monotonic() - since >= seconds for since in asked.values()):
            return set(asked)
        time.sleep(0.02)
    return set()


def _probe(point: str) -> None:
    """Unlike `stat`, this is never answered from a cache. An error is an answer too."""
    with contextlib.suppress(OSError):
        if sys.platform != "win32":
            os.statvfs(point)
    del _unanswered[point]
