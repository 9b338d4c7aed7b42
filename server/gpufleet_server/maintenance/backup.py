"""Backing up a server, which may be running."""

import logging
import time
from contextlib import closing
from pathlib import Path

from sqlalchemy import inspect
from sqlalchemy.exc import DBAPIError

from gpufleet_proto.errors import InputError
from gpufleet_server.data_dir import DataDir
from gpufleet_server.maintenance import archive
from gpufleet_server.maintenance.database_errors import wrap_database_errors
from gpufleet_server.store import audit
from gpufleet_server.store.database import Database
from gpufleet_server.store.health import reason_of
from gpufleet_server.store.tables import actions

log = logging.getLogger(__name__)


def back_up(data_dir: Path, database_url: str | None, file: Path) -> tuple[Path, archive.Manifest]:
    """Write a backup to `file`. If that is a folder, write a timestamped file in it."""
    folder = DataDir.existing(data_dir)
    file = file.absolute()
    if file.is_dir():
        file = timestamped_path(file, "gpufleet")
    elif file.exists() and not (file.is_file() and archive.is_backup(file)):
        raise InputError(f"{file} exists, and is no backup. Choose another name.")
    # Not migrated, because backups are taken before a new release first starts.
    with (
        closing(folder.existing_database(database_url, migrate=False)) as database,
        wrap_database_errors(f"Cannot back up {database.name} to {file}"),
    ):
        manifest = archive.write(file, folder.path, database, folder.last_start().addresses)
        _record(database, file)
    return file, manifest


def timestamped_path(folder: Path, name: str) -> Path:
    stem = f"{name}-{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}"
    names = (f"{stem}-{number}.zip" if number else f"{stem}.zip" for number in range(1 << 20))
    return next(folder / file_name for file_name in names if not (folder / file_name).exists())


def _record(database: Database, file: Path) -> None:
    """Add the backup to the audit log, or only warn: a read-only database most needs a backup."""
    try:
        with database.writing() as connection:
            if inspect(connection).has_table(actions.name):
                audit.record(connection, audit.local_actor(), "backup", f"to {file}")
    except DBAPIError as error:
        log.warning("The backup is whole, but `gpufleet audit` will lack it: %s.", reason_of(error))
