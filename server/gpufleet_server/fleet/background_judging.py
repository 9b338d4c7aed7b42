"""The judging that nothing waits for: by new rules after an upgrade, and of driver intervals."""

import logging
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from weakref import WeakSet

from gpufleet_server.fleet.cache import Fleet
from gpufleet_server.fleet.host import HostView
from gpufleet_server.runtime.pool import WORKERS

_HOSTS_AT_A_TIME = 16
# So that a stop is not held up.
_SECONDS_AT_A_TIME = 1.0
# In a burst the workers are idle for moments, and one batch would hold up its alerts for seconds.
_QUIET_SECONDS = 3.0

log = logging.getLogger(__name__)


class BackgroundJudging:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._seen: Sequence[HostView] = []
        self._done: WeakSet[HostView] = WeakSet()
        self._waiting: deque[HostView] = deque()
        self._not_before, self._had_outdated = 0.0, False

    def resume(self) -> None:
        """Work for one time slice, unless reports or queries need the workers."""
        if not self._waiting and (hosts := self._fleet.catch_up()) is not self._seen:
            self._seen = hosts
            self._waiting.extend(host for host in hosts if host not in self._done)
            if outdated := sum(host.is_outdated for host in self._waiting):
                log.info("Judging %d hosts by this release's rules, in the background", outdated)
            elif self._had_outdated:
                log.info("Every host has been judged by this release's rules")
            self._had_outdated = bool(outdated)
        stop_at, pool = time.monotonic() + _SECONDS_AT_A_TIME, self._fleet.verdicts.pool
        if pool.is_busy:
            self._not_before = time.monotonic() + _QUIET_SECONDS
        while self._waiting and self._not_before < time.monotonic() < stop_at and not pool.is_busy:
            count = min(len(self._waiting), _HOSTS_AT_A_TIME)
            batch = [self._waiting.popleft() for _ in range(count)]
            try:
                self._complete(batch)
            except Exception:
                # They are found again after the others, unless they have changed by then.
                self._seen = []
                raise
            self._done.update(batch)

    def _complete(self, hosts: list[HostView]) -> None:
        if outdated := [host for host in hosts if host.is_outdated]:
            with ThreadPoolExecutor(2 * WORKERS) as threads:
                list(threads.map(self._fleet.judge_again, outdated))
        current = (host.verdicts for host in hosts if not host.is_outdated)
        stacks = (judged.stack for host in current for judged in (host.bare, *host.environments))
        self._fleet.verdicts.make_missing_intervals(stacks)
