"""Detects changes by polling `stat` fingerprints.

An environment depends on over a hundred paths, too many to check at every poll. So each poll checks
the hot paths: those that installers touch, and those outside the environment, such as start-up
files. The rest change only by hand, and environments take turns for them. Once anything has
changed, every path is checked, so that the parts of one change are reported together.
"""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import PurePath

from gpufleet_agent.system import files, mounts

# Every path is checked within this many polls.
POLLS_PER_ROUND = 20
MIN_PATHS_PER_POLL = 150
MAX_HIDDEN_SECONDS = 3600.0
_STAT_SECONDS = 1.0
_TOUCHED_BY_INSTALLERS = ("-packages", "conda-meta")


@dataclass
class _Watched:
    subject: str
    owner: int
    fingerprints: Mapping[str, str]
    hot_paths: dict[str, str]
    # The new fingerprint of each path that differed at the last poll.
    differing: dict[str, str] = field(default_factory=dict)
    # For each path that the daemon sees and the worker did not, a hash of its permissions.
    hidden: dict[str, int] = field(default_factory=dict)
    since: float = field(default_factory=time.monotonic)


class StatPoller:
    def __init__(self) -> None:
        # Subjects that the daemon may not stat, as under root squashing. They are read on a timer.
        self.unseen: set[str] = set()
        self._watched: dict[str, _Watched] = {}
        # By owner: a thread that is still waiting for their files.
        self._blocked: dict[int, threading.Thread] = {}
        self._turn = 0
        self._paths_due = 0.0

    def changed(
        self,
        fingerprints: Mapping[str, Mapping[str, str]],
        owners: Mapping[str, int],
        *,
        in_full: bool = False,
    ) -> dict[str, dict[str, str]]:
        """Return the new fingerprint of each path that differs, by subject."""
        self._watched = {
            s: self._watch(s, owners.get(s, -1), paths) for s, paths in fingerprints.items()
        }
        if not (in_full or self._differences()):
            self._poll_all(self._next_turn())
        if in_full or self._differences():
            self._poll_all(fingerprints)
        return self._differences()

    def _differences(self) -> dict[str, dict[str, str]]:
        return {w.subject: w.differing for w in self._watched.values() if w.differing}

    def _watch(self, subject: str, owner: int, fingerprints: Mapping[str, str]) -> _Watched:
        if (known := self._watched.get(subject)) and known.fingerprints is fingerprints:
            return known
        hot_paths = {
            path: fingerprint
            for path, fingerprint in fingerprints.items()
            if not files.is_under(path, subject)
            or (path.endswith(_TOUCHED_BY_INSTALLERS) and fingerprint != files.ABSENT)
        }
        return _Watched(subject, owner, fingerprints, hot_paths)

    def _next_turn(self) -> set[str]:
        cold_counts = [
            (s, len(w.fingerprints) - len(w.hot_paths)) for s, w in self._watched.items()
        ]
        share = max(MIN_PATHS_PER_POLL, sum(count for _, count in cold_counts) / POLLS_PER_ROUND)
        # A poll that exceeds its share leaves the next one less.
        self._paths_due = min(self._paths_due, 0) + share
        chosen: set[str] = set()
        while self._paths_due > 0 and len(chosen) < len(cold_counts):
            self._turn = (self._turn + 1) % len(cold_counts)
            subject, count = cold_counts[self._turn]
            chosen.add(subject)
            self._paths_due -= count
        return chosen

    def _poll_all(self, in_full: Collection[str]) -> None:
        """Poll every subject, in a thread so that a slow file system blocks only one owner."""
        self._blocked = {uid: thread for uid, thread in self._blocked.items() if thread.is_alive()}
        by_owner: dict[int, list[_Watched]] = {}
        for watched in self._watched.values():
            if watched.owner not in self._blocked:
                by_owner.setdefault(watched.owner, []).append(watched)
        waiting, current = deque(by_owner.values()), dict[str, str]()

        def poll_owners(owners_begun: list[int]) -> None:
            with contextlib.suppress(IndexError):
                while subjects := waiting.popleft():
                    owners_begun.append(subjects[0].owner)
                    for watched in subjects:
                        self._poll(watched, watched.subject in in_full, current)

        while waiting:
            begun: list[int] = []
            poller = threading.Thread(target=poll_owners, args=(begun,), daemon=True)
            poller.start()
            poller.join(_STAT_SECONDS)
            # The next thread skips a hung mount, so this one can be abandoned.
            if poller.is_alive() and begun and not mounts.mark_hung_mounts(poller.is_alive):
                self._blocked[begun[-1]] = poller

    def _poll(self, watched: _Watched, in_full: bool, current: dict[str, str]) -> None:
        differing = {}
        for path, fingerprint in (watched.fingerprints if in_full else watched.hot_paths).items():
            now = current.get(path) or current.setdefault(path, files.fingerprint_of(path))
            if now == fingerprint:
                continue
            # The worker had other rights, so the two can differ with nothing changed.
            if files.HIDDEN not in (now, fingerprint):
                differing[path] = now
            elif now == files.HIDDEN or (
                (in_full or path not in watched.hidden) and _may_be_readable(watched, path)
            ):
                self.unseen.add(watched.subject)
        watched.differing = differing


def _may_be_readable(watched: _Watched, path: str) -> bool:
    """Return True if a path that the worker could not read may now be readable.

    That is, its or a parent's permissions changed, or an hour has passed, in which its owner may
    have joined a group.
    """
    permissions, real = [files.fingerprint_of(path)], files.real_path(path)
    for parent in {*PurePath(path).parents, *PurePath(real).parents}:
        with contextlib.suppress(OSError):
            status = files.status(str(parent))
            permissions.append(f"{parent} {status.st_mode} {status.st_uid} {status.st_gid}")
    checksum = hash(frozenset(permissions))
    is_old = time.monotonic() - watched.since > MAX_HIDDEN_SECONDS
    return watched.hidden.setdefault(path, checksum) != checksum or is_old
