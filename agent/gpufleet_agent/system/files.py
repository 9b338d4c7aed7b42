"""Bounded reads of files that any user controls.

Every read goes through here and records the path's `stat` fingerprint, so the daemon can tell from
`stat` alone whether reading again could give another answer. Within `inside`, the same
calls read another root, such as an image's.
"""

import errno
import io
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice
from typing import BinaryIO

from gpufleet_agent.system import paths
from gpufleet_agent.system.roots import Root, Status
from gpufleet_proto.facts_pb2 import Probe

if sys.platform == "win32":
    from gpufleet_common.decoding import decode
else:

    def decode(content: bytes) -> str:
        """Return a file's text. Linux's tools write UTF-8, so no encoding need be guessed."""
        return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", "replace").read()


MAX_TEXT_BYTES = 1 << 20
MAX_FOLDER_ENTRIES = 20_000
ABSENT = "absent"
HIDDEN = "hidden"

_NOT_THERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)
_recorder: ContextVar[dict[str, str] | None] = ContextVar("fingerprints", default=None)
_root: ContextVar[Root | None] = ContextVar("root", default=None)


@contextmanager
def inside(root: Root) -> Iterator[dict[str, str]]:
    """Read every path in this block from `root`. Its fingerprints are kept from the host's."""
    outer = _root.set(root)
    try:
        with recording() as fingerprints:
            yield fingerprints
    finally:
        _root.reset(outer)


def current_root() -> Root | None:
    """Return the root that is being read, or None for the host's."""
    return _root.get()


def fingerprint_of(path: str) -> str:
    try:
        if root := _root.get():
            return hex(hash(root.node(path).status))
        return paths.fingerprint(path)
    except ValueError:
        return ABSENT
    except OSError as error:
        return ABSENT if error.errno in _NOT_THERE else HIDDEN


@contextmanager
def recording() -> Iterator[dict[str, str]]:
    """Collect the fingerprints of the paths read in this block. An outer block gets none."""
    fingerprints: dict[str, str] = {}
    outer = _recorder.set(fingerprints)
    try:
        yield fingerprints
    finally:
        _recorder.reset(outer)


def record_fingerprint(path: str) -> str:
    """Record and return a fingerprint. Call it before reading, so a change meanwhile shows."""
    fingerprint = fingerprint_of(path)
    fingerprints = _recorder.get()
    if fingerprints is not None and is_utf8(path):
        fingerprints.setdefault(path, fingerprint)
    return fingerprint


def is_utf8(path: str) -> bool:
    return path.isascii() or not any("\ud800" <= character <= "\udfff" for character in path)


def printable_path(path: str) -> str:
    return path if path.isascii() else os.fsencode(path).decode("utf-8", "replace")


def exists(path: str) -> bool:
    return record_fingerprint(path) not in (ABSENT, HIDDEN)


def status(path: str) -> os.stat_result | Status:
    """Return the path's `stat`. This and the next six functions record no fingerprint."""
    root = _root.get()
    return root.node(path).status if root else os.stat(paths.reach(path))


def is_there(path: str) -> bool:
    return _mode(path) != 0


def is_dir(path: str) -> bool:
    return stat.S_ISDIR(_mode(path))


def is_file(path: str) -> bool:
    return stat.S_ISREG(_mode(path))


def is_link(path: str) -> bool:
    if not (root := _root.get()):
        return os.path.islink(path)
    try:
        return stat.S_ISLNK(root.node(path, follow=False).status.st_mode)
    except OSError:
        return False


def may_access(path: str, mode: int) -> bool:
    """Answer as `os.access`. Any user may run an image, so there anyone's permission counts."""
    if _root.get():
        return bool(_mode(path) & mode * 0o111)
    return is_there(path) and os.access(path, mode)


def real_path(path: str) -> str:
    root = _root.get()
    return root.real_path(path) if root else paths.real_path(path)


def _mode(path: str) -> int:
    try:
        return status(path).st_mode
    except (OSError, ValueError):
        return 0


def join(folder: str, below: str) -> str:
    """Join two paths. `below` may use `/` as its separator on any system."""
    return paths.tidy(os.path.join(folder, below))


def names_in(folder: str) -> list[str]:
    """Return the sorted names, or [] if there is no such folder. Raises OSError if unreadable."""
    if record_fingerprint(folder) == ABSENT:
        return []
    try:
        if root := _root.get():
            names = list(root.kinds(folder, MAX_FOLDER_ENTRIES))
        else:
            with os.scandir(paths.reach(folder)) as entries:
                names = [entry.name for entry in islice(entries, MAX_FOLDER_ENTRIES + 1)]
    except NotADirectoryError:
        return []
    if len(names) > MAX_FOLDER_ENTRIES:
        raise OSError(errno.E2BIG, f"more than {MAX_FOLDER_ENTRIES:,} entries", folder)
    return sorted(filter(is_utf8, names))


def paths_in(folder: str) -> list[str]:
    """Return the paths in a folder, or [] if it cannot be listed."""
    try:
        return [join(folder, name) for name in names_in(folder)]
    except OSError:
        return []


def open_regular(path: str) -> BinaryIO:
    if record_fingerprint(path) == ABSENT:
        raise FileNotFoundError(errno.ENOENT, "no such file", path)
    return _open(path)


def _open(path: str) -> BinaryIO:
    if root := _root.get():
        return root.open(path)
    descriptor = paths.open_if_regular(path)
    if descriptor is None:
        raise OSError(errno.EINVAL, "not a regular file", path)
    return os.fdopen(descriptor, "rb")


def read_start(path: str, limit: int) -> bytes:
    """Return up to `limit` bytes, and record no fingerprint. Raises OSError."""
    with _open(path) as file:
        return start_of(file, limit)


def start_of(file: BinaryIO, limit: int) -> bytes:
    """Return up to `limit` bytes, with no buffer of that size if the file is smaller."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    return file.read(min(size, limit))


def read_text(path: str, limit: int = MAX_TEXT_BYTES) -> str | None:
    """Return the text, or None if there is no such file. Raises OSError unless read whole."""
    try:
        with open_regular(path) as file:
            content = file.read(limit + 1)
    except FileNotFoundError:
        return None
    if len(content) > limit:
        raise OSError(errno.EFBIG, f"larger than {limit:,} bytes", path)
    return decode(content)


def read_text_or_empty(path: str, limit: int = MAX_TEXT_BYTES) -> str:
    try:
        return read_text(path, limit) or ""
    except OSError:
        return ""


def is_under(path: str, folder: str) -> bool:
    path, folder = paths.comparable(path), paths.comparable(folder)
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def reason(error: OSError) -> str:
    cause = error.strerror or str(error)
    return printable_path(
        f"{paths.tidy(str(error.filename))}: {cause}" if error.filename else cause
    )


def read() -> Probe:
    return Probe(state=Probe.READ)


def absent(detail: str = "") -> Probe:
    return Probe(state=Probe.ABSENT, detail=detail)


def unreadable(why: OSError | str) -> Probe:
    return Probe(state=Probe.UNREADABLE, detail=why if isinstance(why, str) else reason(why))
