"""Looks for signs of change, with `stat` alone.

An environment rests on over a hundred paths, and looking at all of them each time would be felt.
So each look takes in the paths that any installer touches, and those outside the environments, such
as start-up files. The rest show only a file edited by hand, and the environments take turns for
them. Once anything has changed all are looked at, so that the parts of one change come together.
"""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field

from gpufleet_agent import files
from gpufleet_agent.system import mounts

# Every path is looked at within this many looks.
LOOKS_TO_A_ROUND = 30
MIN_TURNS_TO_A_LOOK = 2
_STAT_SECONDS = 1.0
_TOUCHED_BY_INSTALLERS = ("-packages", "conda-meta")


@dataclass
class _Watched:
    signs: Mapping[str, str]
    telling: list[str]
    # The new sign of each path that differed at the last look.
    differing: dict[str, str] = field(default_factory=dict)


class Looks:
    def __init__(self) -> None:
        # Subjects that the daemon may not look at, as under root squashing. Read on a timer.
        self.unseen: set[str] = set()
        self._watched: dict[str, _Watched] = {}
        self._lookers: dict[int, threading.Thread] = {}
        self._turn = 0

    def changed(
        self,
        signs: Mapping[str, Mapping[str, str]],
        owners: Mapping[str, int],
        *,
        in_full: bool = False,
    ) -> dict[str, dict[str, str]]:
        """By subject, the new sign of each path that differs."""
        self._watched = {subject: self._watch(subject, one) for subject, one in signs.items()}
        if not (in_full or self._differences()):
            self._look_at_all(owners, self._whose_turn())
        if in_full or self._differences():
            self._look_at_all(owners, set(signs))
        return self._differences()

    def _differences(self) -> dict[str, dict[str, str]]:
        return {subject: one.differing for subject, one in self._watched.items() if one.differing}

    def _watch(self, subject: str, signs: Mapping[str, str]) -> _Watched:
        if (known := self._watched.get(subject)) and known.signs is signs:
            return known
        telling = [
            path
            for path in signs
            if path.endswith(_TOUCHED_BY_INSTALLERS) or not files.is_under(path, subject)
        ]
        return _Watched(signs, telling)

    def _whose_turn(self) -> set[str]:
        waiting = [s for s, one in self._watched.items() if len(one.telling) < len(one.signs)]
        count = min(len(waiting), max(MIN_TURNS_TO_A_LOOK, -(-len(waiting) // LOOKS_TO_A_ROUND)))
        self._turn += count
        return {waiting[(self._turn + step) % len(waiting)] for step in range(count)}

    def _look_at_all(self, owners: Mapping[str, int], in_full: set[str]) -> None:
        """One thread for each owner, so that a file system that is slow holds up only its own."""
        by_owner: dict[int, dict[str, _Watched]] = {}
        for subject, watched in self._watched.items():
            by_owner.setdefault(owners.get(subject, -1), {})[subject] = watched
        current: dict[str, str] = {}
        for owner, subjects in by_owner.items():
            if owner in self._lookers and self._lookers[owner].is_alive():
                continue
            looker = threading.Thread(
                target=self._look, args=(subjects, in_full, current), daemon=True
            )
            looker.start()
            looker.join(_STAT_SECONDS)
            # The next one stays out of a mount that hangs, so this one can be left behind.
            if looker.is_alive() and not mounts.shun_the_silent(looker.is_alive):
                self._lookers[owner] = looker

    def _look(
        self, subjects: Mapping[str, _Watched], in_full: set[str], current: dict[str, str]
    ) -> None:
        for subject, watched in subjects.items():
            differing, signs = {}, watched.signs
            for path in signs if subject in in_full else watched.telling:
                now = current.get(path) or current.setdefault(path, files.sign_of(path))
                if now == signs[path]:
                    continue
                # The child had other rights, so the two can differ with nothing changed.
                if files.HIDDEN_SIGN in (now, signs[path]):
                    self.unseen.add(subject)
                else:
                    differing[path] = now
            watched.differing = differing
