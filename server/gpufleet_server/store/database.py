"""Opening the database, bringing its schema up to date, and transactions on it."""

import logging
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.script import ScriptDirectory
from sqlalchemy import URL, Connection, inspect
from sqlalchemy.exc import DBAPIError, OperationalError

from gpufleet_proto.errors import InputError
from gpufleet_server.runtime.background import repeating
from gpufleet_server.store import health
from gpufleet_server.store.engines import (
    LOCK_SECONDS,
    PASSWORD_PLACES,
    Sockets,
    new_engine,
    parse_url,
    redacted_url,
)

# In place of a revision, in a SQLite file whose table `moved_to` says where its data now is.
MOVED = "moved"

_MIGRATIONS = Path(__file__).parent / "migrations"
_REVISION = "SELECT version_num FROM alembic_version"
_WRITERS_LOCK = 0x67707566
# A server that is cut off in the middle of a transaction must not keep its hosts locked.
_ABANDONED_SECONDS = 60
_BEGIN_ON_POSTGRESQL = (
    f"SELECT set_config('lock_timeout', '{LOCK_SECONDS}s', true), "
    f"set_config('idle_in_transaction_session_timeout', '{_ABANDONED_SECONDS}s', true), "
    f"pg_advisory_xact_lock{{}}({_WRITERS_LOCK})"
)
_REPEATABLE_READ = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
# A small write finds room in a page that exists, even on a disk with none for a report.
_TAKE_ROOM_ON_POSTGRESQL = (
    "CREATE TEMP TABLE room ON COMMIT DROP AS SELECT generate_series(1, 20000)"
)
_MIN_FREE_BYTES = 1 << 20

log = logging.getLogger(__name__)


class DamagedError(InputError):
    pass


class NewerError(InputError):
    pass


class Database:
    def __init__(self, url: str | URL, *, migrate: bool = True) -> None:
        self._use(parse_url(url) if isinstance(url, str) else url)
        self._health = health.Health()
        try:
            self._open(migrate)
        except BaseException:
            self.close()
            raise

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self._circuit_breaker(health.UNREACHABLE), self.engine.connect() as connection:
            yield connection

    @contextmanager
    def autocommit(self) -> Iterator[Connection]:
        """Connect for one statement. On PostgreSQL a transaction costs two more round trips."""
        with self.reading() as connection:
            if not self.is_sqlite:
                connection.execution_options(isolation_level="AUTOCOMMIT")
            yield connection

    @contextmanager
    def read_snapshot(self) -> Iterator[Connection]:
        """Begin a transaction whose reads all see one moment, while writers carry on."""
        with self.reading() as connection:
            connection.exec_driver_sql("BEGIN" if _is_sqlite(connection) else _REPEATABLE_READ)
            yield connection

    @contextmanager
    def writing(self, *, alone: bool = False) -> Iterator[Connection]:
        """Begin a write transaction. `alone` excludes all other writers, as SQLite always does."""
        actions: list[Callable[[], object]] = []
        with (
            self._writer,
            self._circuit_breaker(health.UNREACHABLE, health.LOCKED, health.NEWER),
            self.engine.begin() as connection,
        ):
            connection.exec_driver_sql(
                "BEGIN IMMEDIATE"
                if _is_sqlite(connection)
                else _BEGIN_ON_POSTGRESQL.format("" if alone else "_shared")
            )
            connection.info["after_commit"] = actions
            # The commit is left outside, so that a hung disk is still detected.
            with self._health.holding_the_lock() if _is_sqlite(connection) else nullcontext():
                yield connection
        self._health.wrote()
        while actions:
            actions.pop(0)()

    def watched(self) -> AbstractContextManager[None]:
        """Monitor the database in this context: keep `problem` current, and log failures."""
        return self._health.watching(self._probe, lambda before: self._sockets.cut_off(before))

    def cutting_off_long_waits(self) -> AbstractContextManager[None]:
        """Bound the waits for PostgreSQL, in a process in which nothing is `watched`."""
        return repeating(
            health.PROBE_SECONDS,
            lambda: self._sockets.cut_off(time.monotonic() - health.CUT_OFF_SECONDS),
        )

    def note_a_workers_write(self) -> None:
        """Keep a probe that has waited for it from blaming another program."""
        self._health.wrote()

    def problem(self) -> str | None:
        """Return why reports cannot be stored now, in words that anyone may see. No query runs."""
        return self._health.problem()

    def close(self) -> None:
        self.engine.dispose()
        self._probe_engine.dispose()

    def _use(self, url: URL) -> None:
        self.name = redacted_url(url)
        self.engine = new_engine(url)
        # A separate engine, so that a busy pool does not look like a database that is down.
        self._probe_engine = new_engine(url)
        self._sockets = Sockets(self.engine, self._probe_engine)
        self.is_sqlite = self.engine.dialect.name == "sqlite"
        # SQLite has one writer. Queueing here is fairer and quicker than its busy handler.
        self._writer: AbstractContextManager[object] = (
            threading.Lock() if self.is_sqlite else nullcontext()
        )

    def _follow_a_move(self) -> None:
        if not self.is_sqlite:
            return
        with self._probe_engine.connect() as connection:
            if revision_of(connection) != MOVED:
                return
            url = connection.exec_driver_sql("SELECT url FROM moved_to").scalar_one()
        self.close()
        self._use(parse_url(url))
        log.info("The database has been moved, and is now %s", self.name)

    @contextmanager
    def _circuit_breaker(self, *fatal_outages: str) -> Iterator[None]:
        """Fail at once during one of these outages, and record any new failure."""
        if (outage := self._health.outage) in fatal_outages:
            raise OperationalError(None, None, ConnectionError(outage))
        started = time.monotonic()
        try:
            yield
        except DBAPIError as error:
            self._health.failed(error, started)
            raise

    def _open(self, migrate: bool) -> None:
        try:
            self._follow_a_move()
            with self.reading() as connection:
                is_current = self._known_revision(connection) == revisions()[-1]
                if migrate and self.is_sqlite:
                    # It changes the file, so it waits until that is known to be ours.
                    connection.exec_driver_sql("PRAGMA journal_mode=WAL")
            if migrate and not is_current:
                with self.writing() if self.is_sqlite else self.engine.begin() as connection:
                    if not self.is_sqlite:
                        # With no limit: another server may be migrating it.
                        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_WRITERS_LOCK})")
                    self._known_revision(connection)
                    upgrade(connection)
        except DBAPIError as error:
            what = f"Cannot open the database {self.name}: {health.reason_of(error)}."
            if health.is_damage(error):
                raise DamagedError(f"{what} Check --database, or use `gpufleet restore`.") from None
            if "password" in health.reason_of(error):
                raise InputError(f"{what} Check the password. {PASSWORD_PLACES}") from None
            raise InputError(f"{what} Check its URL, and that it exists.") from None

    def _known_revision(self, connection: Connection) -> str | None:
        if (revision := revision_of(connection)) not in (None, *revisions()):
            raise NewerError(
                f"The database {self.name} was written by a newer gpufleet, and was left "
                "as it is. Upgrade gpufleet, or restore an older copy."
            )
        return revision

    def _probe(self, thoroughly: bool) -> str | None:
        """Take the write lock and return any problem. Only a check for recovery wears the disk."""
        self._follow_a_move()
        with self._probe_engine.begin() as connection:
            run = connection.exec_driver_sql
            if self.is_sqlite:
                run("BEGIN IMMEDIATE")
            if self.is_sqlite and thoroughly:
                run("PRAGMA user_version = 0")
            else:
                run(f"UPDATE alembic_version SET version_num = version_num WHERE {thoroughly}")
            if not self.is_sqlite and self.problem() == health.FULL:
                run(_TAKE_ROOM_ON_POSTGRESQL)
            known = (*revisions(), MOVED)
            if run(_REVISION).scalar() not in known:
                return health.NEWER
        # SQLite reuses its journal, so small writes succeed on a disk with no room for a report.
        with suppress(OSError):
            file = str(self.engine.url.database)
            if self.is_sqlite and shutil.disk_usage(file).free < _MIN_FREE_BYTES:
                return health.FULL
        return None


def after_commit(connection: Connection, action: Callable[[], object]) -> None:
    """Run `action` once this `writing` transaction has committed, and never if it fails."""
    connection.info["after_commit"].append(action)


def _is_sqlite(connection: Connection) -> bool:
    return connection.dialect.name == "sqlite"


@cache
def revisions() -> tuple[str, ...]:
    """Return the schema's revisions, oldest first."""
    scripts = ScriptDirectory.from_config(_alembic()).walk_revisions()
    return tuple(reversed([script.revision for script in scripts]))


def revision_of(connection: Connection) -> str | None:
    """Return the schema's revision. Alembic's way would fill the statement cache with Tables."""
    if not inspect(connection).has_table("alembic_version"):
        return None
    return connection.exec_driver_sql(_REVISION).scalar()


def upgrade(connection: Connection, revision: str = "head") -> None:
    config = _alembic()
    config.attributes["connection"] = connection
    command.upgrade(config, revision)


def _alembic() -> Config:
    config = Config()
    config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
    return config
