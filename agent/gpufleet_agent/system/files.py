"""Reading files that any user controls: within limits, and noting what each answer rests on.

Every read goes through here and records the path's `stat` fingerprint, so the daemon can tell from
`stat` alone whether reading again could give another answer.
"""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice
from typing import BinaryIO

from gpufleet_agent.system import paths
from gpufleet_common.decoding import decode
from gpufleet_proto.facts_pb2 import Probe

MAX_TEXT_BYTES = 1 << 20
MAX_FOLDER_ENTRIES = 20_000
ABSENT = "absent"
HIDDEN = "hidden"

_NOT_THERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)
_recorder: ContextVar[dict[str, str] | None] = ContextVar("fingerprints", default=None)


def fingerprint_of(path: str) -> str:
    try:
        return paths.fingerprint(path)
    except ValueError:
        return ABSENT
    except OSError as error:
        return ABSENT if error.errno in _NOT_THERE else HIDDEN


@contextmanager
def recording() -> Iterator[dict[str, str]]:
    """Collect the fingerprints of what is read inside it, and keep them from any outer one."""
    fingerprints: dict[str, str] = {}
    outer = _recorder.set(fingerprints)
    try:
        yield fingerprints
    finally:
        _recorder.reset(outer)


def note(path: str) -> str:
    """Take the fingerprint before reading, so that a change during the read still shows."""
    fingerprint = fingerprint_of(path)
    fingerprints = _recorder.get()
    if fingerprints is not None and is_utf8(path):
        fingerprints.setdefault(path, fingerprint)
    return fingerprint


def is_utf8(path: str) -> bool:
    return path.isascii() or not any("\ud800" <= character <= "\udfff" for character in path)


def shown(path: str) -> str:
    return path if path.isascii() else os.fsencode(path).decode("utf-8", "replace")


def exists(path: str) -> bool:
    return note(path) not in (ABSENT, HIDDEN)


def status(path: str) -> os.stat_result:
    """This and the next four leave no fingerprint."""
    return os.stat(paths.reach(path))


def is_there(path: str) -> bool:
    return _mode(path) != 0


def is_dir(path: str) -> bool:
    return stat.S_ISDIR(_mode(path))


def is_file(path: str) -> bool:
    return stat.S_ISREG(_mode(path))


def real_path(path: str) -> str:
    return paths.real_path(path)


def _mode(path: str) -> int:
    try:
        return status(path).st_mode
    except (OSError, ValueError):
        return 0


def join(folder: str, below: str) -> str:
    """`below` may have `/` between its parts on any system."""
    return paths.tidy(os.path.join(folder, below))


def names_in(folder: str) -> list[str]:
    """Sorted, and empty if there is no such folder. Raises OSError if it cannot be listed."""
    if note(folder) == ABSENT:
        return []
    try:
        with os.scandir(paths.reach(folder)) as entries:
            names = [entry.name for entry in islice(entries, MAX_FOLDER_ENTRIES + 1)]
    except NotADirectoryError:
        return []
    if len(names) > MAX_FOLDER_ENTRIES:
        raise OSError(errno.E2BIG, f"more than {MAX_FOLDER_ENTRIES:,} entries", folder)
    return sorted(filter(is_utf8, names))


def paths_in(folder: str) -> list[str]:
    """For folders that only offer leads: one that cannot be listed offers none."""
    try:
        return [join(folder, name) for name in names_in(folder)]
    except OSError:
        return []


def open_regular(path: str) -> BinaryIO:
    if note(path) == ABSENT:
        raise FileNotFoundError(errno.ENOENT, "no such file", path)
    descriptor = paths.open_if_regular(path)
    if descriptor is None:
        raise OSError(errno.EINVAL, "not a regular file", path)
    return os.fdopen(descriptor, "rb")


def read_text(path: str, limit: int = MAX_TEXT_BYTES) -> str | None:
    """None if there is no such file. Raises OSError if it cannot be read whole."""
    try:
        with open_regular(path) as file:
            content = file.read(limit + 1)
    except FileNotFoundError:
        return None
    if len(content) > limit:
        raise OSError(errno.EFBIG, f"larger than {limit:,} bytes", path)
    return decode(content)


def read_text_or_empty(path: str, limit: int = MAX_TEXT_BYTES) -> str:
    """For files that only offer leads."""
    try:
        return read_text(path, limit) or ""
    except OSError:
        return ""


def is_under(path: str, folder: str) -> bool:
    path, folder = paths.comparable(path), paths.comparable(folder)
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def reason(error: OSError) -> str:
    cause = error.strerror or str(error)
    return shown(f"{paths.tidy(str(error.filename))}: {cause}" if error.filename else cause)


def read() -> Probe:
    return Probe(state=Probe.READ)


def absent(detail: str = "") -> Probe:
    return Probe(state=Probe.ABSENT, detail=detail)


def unreadable(why: OSError | str) -> Probe:
    return Probe(state=Probe.UNREADABLE, detail=why if isinstance(why, str) else reason(why))
