"""Says when a change has settled."""

import os
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from gpufleet_agent.daemon.installers import Installer, running_installers
from gpufleet_agent.daemon.stat_poller import StatPoller
from gpufleet_agent.system import files

# Longer than the pause between two commands of a script.
QUIET_SECONDS = 3.0
# Something that never stops changing, or an installer left at its prompt, is read all the same.
MAX_RESTLESS_SECONDS = 20.0
MAX_INSTALLER_SECONDS = 3600.0

# The new fingerprint of each path that differs; None if the subject is wanted for another reason.
Marks = dict[str, str] | None


@dataclass
class _Unsettled:
    marks: Marks
    since: float
    quiet_since: float
    held_until: float = 0


@dataclass
class Debouncer:
    installers: Callable[[], list[Installer]] = running_installers
    clock: Callable[[], float] = time.monotonic
    poller: StatPoller = field(default_factory=StatPoller)
    _unsettled: dict[str, _Unsettled] = field(default_factory=dict)

    @property
    def is_settling(self) -> bool:
        """Not for a change that has long been held up, as by an installer left at its prompt."""
        since = self.clock() - MAX_RESTLESS_SECONDS
        return any(one.since > since for one in self._unsettled.values())

    def settled(
        self,
        fingerprints: Mapping[str, Mapping[str, str]],
        owners: Mapping[str, int],
        wanted: Collection[str],
        *,
        in_full: bool = False,
    ) -> set[str]:
        """The subjects to read now. Those of one change come together, so it makes one report."""
        now = self.clock()
        differing = self.poller.changed(fingerprints, owners, in_full=in_full)
        changed: dict[str, Marks] = {**dict.fromkeys(wanted), **differing}
        self._unsettled = {s: one for s, one in self._unsettled.items() if s in changed}
        installers = self.installers() if changed else []
        free = {}
        for subject, marks in changed.items():
            one = self._unsettled.setdefault(subject, _Unsettled(marks, now, now, now))
            is_held = _is_held(subject, owners.get(subject, 0), marks, installers)
            if is_held and now - one.since < MAX_INSTALLER_SECONDS:
                one.marks, one.quiet_since, one.held_until = marks, now, now
                continue
            if marks != one.marks:
                one.marks, one.quiet_since = marks, now
            free[subject] = one
        all_quiet = all(now - one.quiet_since >= QUIET_SECONDS for one in free.values())
        overdue = any(now - one.held_until >= MAX_RESTLESS_SECONDS for one in free.values())
        ready = {
            s
            for s, one in free.items()
            if all_quiet or (overdue and now - one.held_until >= QUIET_SECONDS)
        }
        for subject in ready:
            del self._unsettled[subject]
        return ready


def _is_held(subject: str, owner: int, marks: Marks, installers: list[Installer]) -> bool:
    path = subject if os.path.isabs(subject) else None
    # apt may sit at a prompt for an hour, and cannot have made a change inside a user's folder.
    if marks and all(files.is_under(changed, subject) for changed in marks):
        installers = [one for one in installers if not one.is_system_wide]
    return any(installer.may_change(path, owner) for installer in installers)
