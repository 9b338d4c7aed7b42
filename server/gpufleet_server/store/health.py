"""Tracks the database's health, from the failures of real work and from a probe."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sqlalchemy.exc import DataError, DBAPIError, IntegrityError, ProgrammingError

from gpufleet_server.runtime.background import repeating

# /healthz shows these to anyone, so they name no host or path.
FULL = "The database's disk is full."
LOCKED = "Another program has locked the database."
UNREACHABLE = "The database cannot be reached."
FAILING = "The database is failing."
STALLED = "The database does not answer, or is locked."
NEWER = "A newer gpufleet has upgraded the database. Upgrade this server too."

PROBE_SECONDS = 1.0
STALL_SECONDS = 5.0
CUT_OFF_SECONDS = 10.0
LONGEST_WAIT_SECONDS = 120.0
# Small writes can succeed between large ones that fail. That is no recovery.
_QUIET_SECONDS = 3.0
_REMIND_SECONDS = 300.0

log = logging.getLogger(__name__)


class Health:
    def __init__(self) -> None:
        # What the last probe ran into. Meanwhile, work that would only wait fails at once.
        self.outage: str | None = None
        self._problem: str | None = None
        self._is_watched = False
        self._probing_since: float | None = None
        self._holding_since: float | None = None
        self._wrote_at = self._failed_at = self._began_at = self._ended_at = -_REMIND_SECONDS
        self._logged_at: dict[str, float] = {}

    def problem(self) -> str | None:
        return self._problem

    def wrote(self) -> None:
        self._wrote_at = time.monotonic()

    @contextmanager
    def holding_the_lock(self) -> Iterator[None]:
        """Mark this server's own work under SQLite's write lock, which the probe waits for."""
        self._holding_since = time.monotonic()
        try:
            yield
        finally:
            self._wrote_at, self._holding_since = time.monotonic(), None

    def _last_write_activity(self) -> float:
        now, since = time.monotonic(), self._holding_since
        return now if since and now - since < LONGEST_WAIT_SECONDS else self._wrote_at

    def failed(self, error: DBAPIError, started: float) -> None:
        problem = problem_behind(error)
        # A wait that began in an outage can run out after its end, and is no new one.
        is_stale = problem in (UNREACHABLE, LOCKED) and started < self._ended_at
        if is_stale or not self._is_watched:
            return
        if problem:
            self._note(problem, reason_of(error))
        elif self._should_log(type(error.orig).__name__):
            log.error("A statement failed: %s", reason_of(error))

    @contextmanager
    def watching(
        self, probe: Callable[[bool], str | None], cut_off: Callable[[float], None]
    ) -> Iterator[None]:
        """Run `probe(thoroughly)` and `cut_off(before)`, which ends older waits, in threads."""
        self._is_watched = True
        try:
            with (
                repeating(PROBE_SECONDS, lambda: self._supervise_probe(cut_off)),
                repeating(PROBE_SECONDS, lambda: self._probe(probe)),
            ):
                yield
        finally:
            self._is_watched, self.outage = False, None

    def _probe(self, probe: Callable[[bool], str | None]) -> None:
        self._probing_since = started = time.monotonic()
        try:
            problem, reason = probe(bool(self._problem)), ""
            self.outage = problem if problem == NEWER else None
        except DBAPIError as error:
            problem, reason = problem_behind(error) or FAILING, reason_of(error)
            if problem == LOCKED and self._last_write_activity() > started:
                return  # It only lost the race with this server's own writers.
            self.outage = problem if problem in (LOCKED, UNREACHABLE) else None
        finally:
            self._probing_since = None
        if problem:
            self._note(problem, reason)
        elif self._problem and started - self._failed_at > _QUIET_SECONDS:
            log.info("The database works again, after %.0f s", started - self._began_at)
            self._problem, self._ended_at = None, time.monotonic()
            self._logged_at.clear()

    def _supervise_probe(self, cut_off: Callable[[float], None]) -> None:
        since = self._probing_since
        waited = time.monotonic() - max(since, self._last_write_activity()) if since else 0
        if waited > STALL_SECONDS and not self.outage:
            self._note(STALLED, "")
        # A wait that was under way when something failed is given up on much sooner.
        now = time.monotonic()
        cut_off(max(min(self._failed_at, now - CUT_OFF_SECONDS), now - LONGEST_WAIT_SECONDS))

    def _note(self, problem: str, reason: str) -> None:
        self._failed_at = time.monotonic()
        if not self._problem:
            self._began_at = self._failed_at
        self._problem = problem
        if self._should_log(problem):
            said = f" It said: {reason}." if reason else ""
            log.error("%s%s Agents keep their changes until it works again.", problem, said)

    def _should_log(self, what: str) -> bool:
        now, last = time.monotonic(), self._logged_at.get(what)
        if last is not None and now - last < _REMIND_SECONDS:
            return False
        self._logged_at[what] = now
        return True


def reason_of(error: DBAPIError) -> str:
    """Return the driver's own message. SQLAlchemy's would add the statement and its values."""
    return str(error.orig).strip().partition("\n")[0].rstrip(".")


def is_damage(error: DBAPIError) -> bool:
    return any(words in reason_of(error) for words in ("is malformed", "is not a database"))


def problem_behind(error: DBAPIError) -> str | None:
    """Return the database's problem, or None if only one statement failed, as in a lost race."""
    reason = reason_of(error)
    if isinstance(error, IntegrityError | ProgrammingError | DataError):
        return None
    if not hasattr(error.orig, "sqlstate"):
        return FULL if "is full" in reason else LOCKED if "is locked" in reason else FAILING
    state = getattr(error.orig, "sqlstate", None)
    if not state or state.startswith(("08", "57P")):
        return UNREACHABLE
    if state.startswith(("40", "55", "25P03")):
        return None
    return FULL if state == "53100" else FAILING
