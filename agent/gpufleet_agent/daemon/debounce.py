"""Delays reading a change until its files are quiet and its installer has finished."""

import os
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from gpufleet_agent.daemon.installers import Installer, running_installers
from gpufleet_agent.daemon.stat_poller import StatPoller
from gpufleet_agent.system import files

# Longer than the pause between two commands of a script.
QUIET_SECONDS = 3.0
# Something that never stops changing, or an installer left at its prompt, is still read.
MAX_CHANGING_SECONDS = 20.0
MAX_INSTALLER_SECONDS = 3600.0

# The new fingerprint of each path that differs; None if the subject is wanted for another reason.
Changes = dict[str, str] | None


@dataclass
class _Pending:
    changes: Changes
    since: float
    quiet_since: float
    held_until: float = 0


@dataclass
class Debouncer:
    installers: Callable[[], list[Installer]] = running_installers
    clock: Callable[[], float] = time.monotonic
    poller: StatPoller = field(default_factory=StatPoller)
    _pending: dict[str, _Pending] = field(default_factory=dict)

    @property
    def is_settling(self) -> bool:
        """Whether a recent change is pending. One held up for long, as by a prompt, is ignored."""
        since = self.clock() - MAX_CHANGING_SECONDS
        return any(entry.since > since for entry in self._pending.values())

    def settled(
        self,
        fingerprints: Mapping[str, Mapping[str, str]],
        owners: Mapping[str, int],
        wanted: Collection[str],
        *,
        in_full: bool = False,
    ) -> set[str]:
        """Return the subjects to read now. Those of one change come together, in one report."""
        now = self.clock()
        differing = self.poller.changed(fingerprints, owners, in_full=in_full)
        changed: dict[str, Changes] = {**dict.fromkeys(wanted), **differing}
        self._pending = {s: entry for s, entry in self._pending.items() if s in changed}
        installers = self.installers() if changed else []
        unheld = {}
        for subject, changes in changed.items():
            entry = self._pending.setdefault(subject, _Pending(changes, now, now, now))
            is_held = _is_held(subject, owners.get(subject, 0), changes, installers)
            if is_held and now - entry.since < MAX_INSTALLER_SECONDS:
                entry.changes, entry.quiet_since, entry.held_until = changes, now, now
                continue
            if changes != entry.changes:
                entry.changes, entry.quiet_since = changes, now
            unheld[subject] = entry
        all_quiet = all(now - entry.quiet_since >= QUIET_SECONDS for entry in unheld.values())
        overdue = any(now - entry.held_until >= MAX_CHANGING_SECONDS for entry in unheld.values())
        ready = {
            subject
            for subject, entry in unheld.items()
            if all_quiet or (overdue and now - entry.held_until >= QUIET_SECONDS)
        }
        for subject in ready:
            del self._pending[subject]
        return ready


def _is_held(subject: str, owner: int, changes: Changes, installers: list[Installer]) -> bool:
    path = subject if os.path.isabs(subject) else None
    # apt may sit at a prompt for an hour, and cannot have made a change inside a user's folder.
    if changes and all(files.is_under(file, subject) for file in changes):
        installers = [installer for installer in installers if not installer.is_system_wide]
    return any(installer.may_change(path, owner) for installer in installers)
