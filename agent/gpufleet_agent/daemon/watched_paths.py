"""The paths that one subject depends on, and which of them have changed since it was read."""

import contextlib
import os
import stat
import sys
import time
from collections.abc import Mapping
from pathlib import PurePath

from gpufleet_agent.system import files, paths

MAX_HIDDEN_SECONDS = 3600.0
_NOT_SEEN = (files.ABSENT, files.HIDDEN)
_TOUCHED_BY_INSTALLERS = ("-packages", "conda-meta")


class WatchedPaths:
    def __init__(self, subject: str, owner: int, fingerprints: Mapping[str, str]) -> None:
        self.subject, self.owner, self.fingerprints = subject, owner, fingerprints
        self.hot_paths = tuple(
            path
            for path, fingerprint in fingerprints.items()
            if not files.is_under(path, subject)
            or (path.endswith(_TOUCHED_BY_INSTALLERS) and fingerprint != files.ABSENT)
        )
        self.cold_count = len(fingerprints) - len(self.hot_paths)
        # To be checked at the next poll, whoever's turn it is.
        self.is_due = True
        # The new fingerprint of each path that differed at the last check.
        self.differing: dict[str, str] = {}
        self.is_unseen = False
        # conda and uv install hard links. An edit shows at any link to the file, and a replacement
        # or removal at its folder, so most need no `stat`. For each path, its inode if it is such.
        self._inodes: list[str | None] = []
        # The fingerprints of those folders of theirs that the subject does not depend on.
        self._folders: dict[str, str] = {}
        # For each path that the daemon sees and the worker did not, a hash of its permissions.
        self._hidden: dict[str, int] = {}
        self._since = time.monotonic()

    def check(self, hot: Mapping[str, str], intact: set[str]) -> None:
        """Check every path. `hot` has new fingerprints, and `intact` the inodes found unchanged."""
        if not self._inodes or any(files.fingerprint_of(p) != f for p, f in self._folders.items()):
            self._find_hard_links()
            self.is_due = True
        if self.is_due or self.differing:
            intact = set()
        differing = {}
        for (path, fingerprint), inode in zip(self.fingerprints.items(), self._inodes, strict=True):
            if inode in intact:
                continue
            now = hot.get(path) or files.fingerprint_of(path)
            if now == fingerprint:
                if inode:
                    intact.add(inode)
            elif files.HIDDEN not in (now, fingerprint):
                differing[path] = now
            # The worker had other rights, so the two can differ with nothing changed.
            elif now == files.HIDDEN or self._may_be_readable(path):
                self.is_unseen = True
        self.differing, self.is_due = differing, False

    def check_like(self, paths_below: set[str], former: set[str]) -> None:
        """Become due if it has had an edit that another environment had, or shares its file."""
        alike = {self.subject + below for below in paths_below}
        for path, fingerprint in self.fingerprints.items():
            if path in alike or fingerprint in former:
                self.is_due |= files.fingerprint_of(path) != fingerprint

    def _find_hard_links(self) -> None:
        expected = dict(self.fingerprints.items())
        inside = {p for p, f in expected.items() if f not in _NOT_SEEN}.difference(self.hot_paths)
        by_folder: dict[str, list[str]] = {}
        for path in inside:
            by_folder.setdefault(os.path.dirname(path), []).append(path)
        inodes, folders = dict[str, str](), dict[str, str]()
        for folder, paths_in_it in by_folder.items():
            # Before the files, so that a change meanwhile shows.
            fingerprint = expected.get(folder) or files.fingerprint_of(folder)
            found = {path: inode for path in paths_in_it if (inode := _shared_inode(path))}
            if fingerprint not in _NOT_SEEN and (folder in expected or len(found) > 1):
                inodes |= {path: sys.intern(f"{i} {expected[path]}") for path, i in found.items()}
                folders |= {} if folder in expected else {folder: fingerprint}
        self._inodes, self._folders = list(map(inodes.get, expected)), folders

    def _may_be_readable(self, path: str) -> bool:
        """Return True if a path that the worker could not read may now be readable.

        That is, its or a parent's permissions changed, or an hour has passed, in which its owner
        may have joined a group.
        """
        permissions, real = [files.fingerprint_of(path)], files.real_path(path)
        for parent in {*PurePath(path).parents, *PurePath(real).parents}:
            with contextlib.suppress(OSError):
                status = files.status(str(parent))
                permissions.append(f"{parent} {status.st_mode} {status.st_uid} {status.st_gid}")
        checksum = hash(frozenset(permissions))
        is_old = time.monotonic() - self._since > MAX_HIDDEN_SECONDS
        return self._hidden.setdefault(path, checksum) != checksum or is_old


def _shared_inode(path: str) -> tuple[int, int] | None:
    with contextlib.suppress(OSError):
        status = os.lstat(paths.reach(path))
        if status.st_nlink > 1 and stat.S_ISREG(status.st_mode):
            return status.st_dev, status.st_ino
    return None
