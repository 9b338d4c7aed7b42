"""Looks for changes, with `stat` alone.

An environment rests on over a hundred paths, and looking at all of them each time would be felt.
So each look takes in the paths that any installer touches, and those outside the environments, such
as start-up files. The rest show only a file edited by hand, and the environments take turns for
them. Once anything has changed all are looked at, so that the parts of one change come together.
"""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import PurePath

from gpufleet_agent.system import files, mounts

# Every path is looked at within this many looks.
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
    # The new fingerprint of each path that differed at the last look.
    differing: dict[str, str] = field(default_factory=dict)
    # For each path that the daemon sees and the child did not, a mark of the way to it.
    hidden: dict[str, int] = field(default_factory=dict)
    since: float = field(default_factory=time.monotonic)


class StatPoller:
    def __init__(self) -> None:
        # Subjects that the daemon may not look at, as under root squashing. Read on a timer.
        self.unseen: set[str] = set()
        self._watched: dict[str, _Watched] = {}
        # By owner: a thread that is still waiting for their files.
        self._held_up: dict[int, threading.Thread] = {}
        self._turn = 0
        self._paths_due = 0.0

    def changed(
        self,
        fingerprints: Mapping[str, Mapping[str, str]],
        owners: Mapping[str, int],
        *,
        in_full: bool = False,
    ) -> dict[str, dict[str, str]]:
        """By subject, the new fingerprint of each path that differs."""
        self._watched = {
            s: self._watch(s, owners.get(s, -1), one) for s, one in fingerprints.items()
        }
        if not (in_full or self._differences()):
            self._look_at_all(self._whose_turn())
        if in_full or self._differences():
            self._look_at_all(fingerprints)
        return self._differences()

    def _differences(self) -> dict[str, dict[str, str]]:
        return {subject: one.differing for subject, one in self._watched.items() if one.differing}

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

    def _whose_turn(self) -> set[str]:
        rest = [(s, len(one.fingerprints) - len(one.hot_paths)) for s, one in self._watched.items()]
        share = max(MIN_PATHS_PER_POLL, sum(count for _, count in rest) / POLLS_PER_ROUND)
        # What one look does beyond its share, the next does less.
        self._paths_due = min(self._paths_due, 0) + share
        chosen: set[str] = set()
        while self._paths_due > 0 and len(chosen) < len(rest):
            self._turn = (self._turn + 1) % len(rest)
            subject, count = rest[self._turn]
            chosen.add(subject)
            self._paths_due -= count
        return chosen

    def _look_at_all(self, in_full: Collection[str]) -> None:
        """In a thread, so that a file system that is slow holds up only one owner's turn."""
        self._held_up = {owner: one for owner, one in self._held_up.items() if one.is_alive()}
        by_owner: dict[int, list[_Watched]] = {}
        for watched in self._watched.values():
            if watched.owner not in self._held_up:
                by_owner.setdefault(watched.owner, []).append(watched)
        waiting, current = deque(by_owner.values()), dict[str, str]()

        def look(owners_begun: list[int]) -> None:
            with contextlib.suppress(IndexError):
                while subjects := waiting.popleft():
                    owners_begun.append(subjects[0].owner)
                    for watched in subjects:
                        self._look(watched, watched.subject in in_full, current)

        while waiting:
            begun: list[int] = []
            looker = threading.Thread(target=look, args=(begun,), daemon=True)
            looker.start()
            looker.join(_STAT_SECONDS)
            # The next one stays out of a mount that hangs, so this one can be left behind.
            if looker.is_alive() and begun and not mounts.mark_hung_mounts(looker.is_alive):
                self._held_up[begun[-1]] = looker

    def _look(self, watched: _Watched, in_full: bool, current: dict[str, str]) -> None:
        differing = {}
        for path, fingerprint in (watched.fingerprints if in_full else watched.hot_paths).items():
            now = current.get(path) or current.setdefault(path, files.fingerprint_of(path))
            if now == fingerprint:
                continue
            # The child had other rights, so the two can differ with nothing changed.
            if files.HIDDEN not in (now, fingerprint):
                differing[path] = now
            elif now == files.HIDDEN or (
                (in_full or path not in watched.hidden) and _may_have_opened(watched, path)
            ):
                self.unseen.add(watched.subject)
        watched.differing = differing


def _may_have_opened(watched: _Watched, path: str) -> bool:
    """For a path that was hidden from the child. It would still be, with the same modes on the way
    to it, unless its owner has joined a group or the like."""
    way, real = [files.fingerprint_of(path)], files.real_path(path)
    for step in {*PurePath(path).parents, *PurePath(real).parents}:
        with contextlib.suppress(OSError):
            status = files.status(str(step))
            way.append(f"{step} {status.st_mode} {status.st_uid} {status.st_gid}")
    mark = hash(frozenset(way))
    is_old = time.monotonic() - watched.since > MAX_HIDDEN_SECONDS
    return watched.hidden.setdefault(path, mark) != mark or is_old
