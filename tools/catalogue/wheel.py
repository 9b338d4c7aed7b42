"""Reads single members of a wheel, which may be remote and several GB long."""

import mmap
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO
from zipfile import ZipFile

import requests
from remotezip import RemoteZip  # type: ignore[import-untyped]

TIMEOUT_SECONDS = 120
CHUNK = 1 << 20


class Unreadable(Exception):
    """The wheel lacks a fact that its row needs."""


class Member:
    """A large member, unpacked only as far as it is read: a zip stream cannot seek."""

    def __init__(self, stream: IO[bytes], size: int) -> None:
        self.size = size
        self._stream = stream
        self._unpacked = 0
        self._memory = mmap.mmap(-1, size)

    def up_to(self, end: int) -> mmap.mmap:
        """Return the member's bytes. Those from `end` on may still be zero."""
        while self._unpacked < min(end, self.size):
            chunk = self._stream.read(CHUNK)
            if not chunk:
                raise EOFError("the member is shorter than the wheel says")
            self._memory[self._unpacked : self._unpacked + len(chunk)] = chunk
            self._unpacked += len(chunk)
        return self._memory

    def close(self) -> None:
        self._memory.close()


class Wheel:
    """A wheel whose members are named by their installed paths under site-packages."""

    def __init__(self, archive: ZipFile) -> None:
        self._archive = archive
        self._members = {
            re.sub(r"^[^/]+\.data/(pure|plat)lib/", "", info.filename): info
            for info in archive.infolist()
        }

    def find(self, pattern: str) -> list[str]:
        """Return the paths that a regular expression matches in full, largest file first."""
        paths = filter(re.compile(pattern).fullmatch, self._members)
        return sorted(paths, key=lambda path: -self._members[path].file_size)

    def text(self, pattern: str) -> str:
        """Return the text of the largest match, or an empty string."""
        paths = self.find(pattern)
        return self._archive.read(self._members[paths[0]]).decode(errors="replace") if paths else ""

    @contextmanager
    def member(self, path: str) -> Iterator[Member]:
        """Open a member. Read nothing else inside the block, as there is one connection."""
        info = self._members[path]
        with self._archive.open(info) as stream:
            member = Member(stream, info.file_size)
            try:
                yield member
            finally:
                member.close()


@contextmanager
def open_wheel(url: str) -> Iterator[Wheel]:
    with (
        requests.Session() as session,
        RemoteZip(url, session=session, timeout=TIMEOUT_SECONDS) as archive,
    ):
        yield Wheel(archive)
