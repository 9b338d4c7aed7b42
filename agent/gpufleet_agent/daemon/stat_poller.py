"""Detects changes by polling `stat` fingerprints.

An environment depends on hundreds of paths, too many to check at every poll. So each poll checks
the hot paths: those that installers touch, and those outside the environment, such as start-up
files. The rest change only by hand, and environments take turns for them. One with a changed path
has all of its paths checked, at every poll until it is read.
"""

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from functools import partial

from gpufleet_agent.daemon.watched_paths import WatchedPaths
from gpufleet_agent.system import files, mounts

# Every path is checked within this many polls.
POLLS_PER_ROUND = 20
MIN_PATHS_PER_POLL = 150
# Checked out of turn after a change, so that on most hosts all its parts are reported together.
PATHS_AFTER_A_CHANGE = 2000
_STAT_SECONDS = 1.0
# Of the paths of an edit by hand, how many are looked at in every other environment.
_SAMPLE = 3

# The uids of those who depend on some paths.
Owners = tuple[int, ...]


class StatPoller:
    def __init__(self) -> None:
        self._watched: dict[str, WatchedPaths] = {}
        # Each hot path once, and the fingerprint that it had last.
        self._hot_paths: dict[Owners, list[str]] = {}
        self._last: dict[str, str] = {}
        # A thread that is still waiting for their files.
        self._blocked: dict[Owners, threading.Thread] = {}
        self._turn = 0
        self._paths_due = 0.0
        # The hard-linked files that were found unchanged in this round.
        self._intact: set[str] = set()

    @property
    def unseen(self) -> set[str]:
        """Return the subjects that the daemon may not stat, as under root squashing."""
        return {watched.subject for watched in self._watched.values() if watched.is_unseen}

    def changed(
        self,
        fingerprints: Mapping[str, Mapping[str, str]],
        owners: Mapping[str, int],
        *,
        in_full: bool = False,
    ) -> dict[str, dict[str, str]]:
        """Return the new fingerprint of each path that differs, by subject."""
        self._watch(fingerprints, owners)
        everyone, hot = list(self._watched.values()), self._poll_hot_paths()
        known = {watched for watched in everyone if watched.differing}
        share = max(MIN_PATHS_PER_POLL, sum(w.cold_count for w in everyone) / POLLS_PER_ROUND)
        # A poll that exceeds its share leaves the next one less.
        self._paths_due = min(self._paths_due, 0) + share
        for watched in everyone if in_full else ():
            watched.is_due = True
        due = [watched for watched in everyone if watched.is_due or watched.differing]
        self._check(dict.fromkeys(due + self._next_turn(everyone)), hot)
        if news := [watched for watched in everyone if watched.differing and watched not in known]:
            self._look_for_the_same_edits(news, [w for w in everyone if not w.differing])
            self._paths_due += PATHS_AFTER_A_CHANGE
            due = [watched for watched in everyone if watched.is_due]
            self._check(dict.fromkeys(due + self._next_turn(everyone)), hot)
        return {watched.subject: watched.differing for watched in everyone if watched.differing}

    def _watch(
        self, fingerprints: Mapping[str, Mapping[str, str]], owners: Mapping[str, int]
    ) -> None:
        before, self._watched = self._watched, {}
        for subject, by_path in fingerprints.items():
            watched = before.get(subject)
            if not watched or watched.fingerprints is not by_path:
                watched = WatchedPaths(subject, owners.get(subject, -1), by_path)
            self._watched[subject] = watched
        if self._watched == before:
            return
        by_owner: dict[int, set[str]] = {}
        for watched in self._watched.values():
            by_owner.setdefault(watched.owner, set()).update(watched.hot_paths)
        owners_of: dict[str, Owners] = {}
        for owner in sorted(by_owner):
            owners_of |= {path: (*owners_of.get(path, ()), owner) for path in by_owner[owner]}
        self._hot_paths = {}
        for path, group in owners_of.items():
            self._hot_paths.setdefault(group, []).append(path)
        self._last = {path: self._last[path] for path in owners_of if path in self._last}

    def _poll_hot_paths(self) -> dict[str, str]:
        """Return their fingerprints, and make due the subjects of those that have changed."""
        found: dict[str, str] = {}

        def poll(hot_paths: list[str]) -> None:
            found.update({path: files.fingerprint_of(path) for path in hot_paths})

        self._run((group, partial(poll, hot)) for group, hot in self._hot_paths.items())
        current = found.copy()
        if moved := {path for path, now in current.items() if self._last.get(path) != now}:
            self._last |= current
            for watched in self._watched.values():
                watched.is_due |= not moved.isdisjoint(watched.hot_paths)
        return current

    def _next_turn(self, everyone: list[WatchedPaths]) -> list[WatchedPaths]:
        chosen: list[WatchedPaths] = []
        while self._paths_due > 0 and len(chosen) < len(everyone):
            self._turn = (self._turn + 1) % len(everyone)
            if not self._turn:
                self._intact = set()
            chosen.append(everyone[self._turn])
            self._paths_due -= chosen[-1].cold_count
        return chosen

    def _check(self, subjects: Iterable[WatchedPaths], hot: Mapping[str, str]) -> None:
        self._run(((w.owner,), partial(w.check, hot, self._intact)) for w in subjects)

    def _look_for_the_same_edits(
        self, changed: list[WatchedPaths], others: list[WatchedPaths]
    ) -> None:
        """Find where else an edit by hand has reached, through hard links or a wildcard."""
        below, former = set[str](), set[str]()
        for watched in changed:
            if watched.differing.keys().isdisjoint(watched.hot_paths):
                below.update(path.removeprefix(watched.subject) for path in watched.differing)
                former.update(f for p, f in watched.fingerprints.items() if p in watched.differing)
        if sample := set(sorted(below, key=len)[:_SAMPLE]):
            former.discard(files.ABSENT)
            self._run(((w.owner,), partial(w.check_like, sample, former)) for w in others)

    def _run(self, tasks: Iterable[tuple[Owners, Callable[[], None]]]) -> None:
        """Run them in a thread, so that a slow file system blocks only those who depend on it."""
        self._blocked = {key: thread for key, thread in self._blocked.items() if thread.is_alive()}
        grouped: dict[Owners, list[Callable[[], None]]] = {}
        for owners, task in tasks:
            if owners not in self._blocked:
                grouped.setdefault(owners, []).append(task)
        waiting = deque(grouped.items())

        def work(begun: list[Owners]) -> None:
            with contextlib.suppress(IndexError):
                while True:
                    owners, their_tasks = waiting.popleft()
                    begun.append(owners)
                    for task in their_tasks:
                        task()

        while waiting:
            begun: list[Owners] = []
            poller = threading.Thread(target=work, args=(begun,), daemon=True)
            poller.start()
            poller.join(_STAT_SECONDS)
            # The next thread skips a hung mount, so this one can be abandoned.
            if poller.is_alive() and begun and not mounts.mark_hung_mounts(poller.is_alive):
                self._blocked[begun[-1]] = poller
