"""Restoring a backup. The rows change in one transaction, so servers can keep running."""

import os
import sys
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import URL, Connection, func, insert, select, update
from sqlalchemy.exc import DBAPIError

from gpufleet_common.private_files import private_folder, write_private
from gpufleet_proto.errors import InputError
from gpufleet_server.data_dir import (
    DATABASE,
    LAST_START,
    DataDir,
    LastStart,
    create_private,
    last_start_in,
    url_of,
)
from gpufleet_server.maintenance import archive
from gpufleet_server.maintenance.backup import timestamped_path
from gpufleet_server.maintenance.database_errors import wrap_database_errors
from gpufleet_server.maintenance.revocations import Revocations
from gpufleet_server.maintenance.row_copy import copy_rows, delete_rows, is_empty
from gpufleet_server.security.ca import CertificateAuthority
from gpufleet_server.store import audit
from gpufleet_server.store.database import DamagedError, Database, NewerError
from gpufleet_server.store.engines import sqlite_url
from gpufleet_server.store.health import is_damage
from gpufleet_server.store.tables import actions, hosts


@dataclass(frozen=True)
class Restored:
    manifest: archive.Manifest
    database: str
    # What was there before: a backup of it, or else the damaged file itself.
    replaced: Path | None
    was_damaged: bool
    # By role, the backup's tokens that were ended because the database did not know them.
    ended_tokens: dict[str, int]


def restore(file: Path, data_dir: Path, database_url: str | None, *, replace: bool) -> Restored:
    """Restore into `database_url` or this folder's database. The backup never picks the target."""
    folder = private_folder(data_dir.absolute(), "--data-dir")
    # Not through DataDir, which needs a CA that can be read.
    try:
        addresses, last_url, page = last_start_in(folder)
    except InputError:
        addresses, last_url, page = LastStart([])
    database_url = database_url or last_url
    url = url_of(folder, database_url)
    with archive.scratch_in(folder) as scratch, wrap_database_errors(f"Cannot restore {file}"):
        manifest = archive.unpack(file, scratch)
        with closing(_open_unpacked(file, scratch)) as source:
            target, replaced, was_damaged = _open_target(folder, url, addresses, replace)
            with (
                closing(target),
                source.read_snapshot() as rows,
                target.writing(alone=True) as connection,
            ):
                revocations = Revocations(connection)
                _replace_rows(rows, connection)
                ended = revocations.carry_over(connection)
                audit.record(connection, audit.local_actor(), "restore", f"from {file.absolute()}")
        installed = _install_files(scratch, folder)
    DataDir(folder).record_start(LastStart(addresses or manifest.addresses, database_url, page))
    others = [folder / name for name in ("ca", LAST_START, DATABASE)]
    _chown_like(folder, [*installed, *others, *filter(None, [replaced])])
    return Restored(manifest, target.name, replaced, was_damaged, ended)


def _open_unpacked(file: Path, unpacked: Path) -> Database:
    try:
        CertificateAuthority(unpacked / "ca")
        if not (unpacked / archive.DATABASE).stat().st_size:
            raise InputError("SQLite would take it for a new database.")
        return Database(sqlite_url(unpacked / archive.DATABASE))
    except NewerError:
        raise archive.too_new_error(file) from None
    except InputError:
        raise InputError(f"The CA or the data in {file} is damaged. Try another backup.") from None


def _open_target(
    folder: Path, url: URL, addresses: list[str], replace: bool
) -> tuple[Database, Path | None, bool]:
    """Return the database to fill, where its old content is kept, and whether that was damaged."""
    kept = timestamped_path(folder, "before-restore")
    try:
        return (*_open_and_back_up(url, folder, kept, addresses, replace), False)
    except (DamagedError, DBAPIError) as error:
        if isinstance(error, DBAPIError) and not is_damage(error):
            raise
    if not replace:
        raise InputError(f"{url.database} is damaged. Give --replace, which sets it aside.")
    aside = Path(f"{url.database}.{kept.stem}-{os.urandom(2).hex()}")
    for suffix in ("", "-wal", "-shm"):
        with suppress(FileNotFoundError):
            os.rename(f"{url.database}{suffix}", f"{aside}{suffix}")
    return _open_and_back_up(url, folder, kept, addresses, replace)[0], aside, True


def _open_and_back_up(
    url: URL, folder: Path, kept: Path, addresses: list[str], replace: bool
) -> tuple[Database, Path | None]:
    if url.drivername == "sqlite":
        create_private(Path(str(url.database)))
    database = Database(url)
    try:
        with database.reading() as connection:
            if is_empty(connection):
                return database, None
        if not replace:
            raise InputError(
                f"The database {database.name} is in use. Give --replace to put the backup in "
                "its place; what it holds now is then kept as another backup."
            )
        archive.write(kept, folder, database, addresses)
    except BaseException:
        database.close()
        raise
    return database, kept


def _replace_rows(source: Connection, target: Connection) -> None:
    entry = actions.c["time", "actor", "action", "detail"]
    recorded = target.execute(select(*entry).order_by(actions.c.id)).all()
    revision = target.scalar(select(func.max(hosts.c.revision))) or 0
    delete_rows(target)
    copy_rows(source, target)
    # Raise the revisions past any that a running server may have cached.
    target.execute(update(hosts).values(revision=hosts.c.revision + revision + 1))
    # Audit entries are never removed, not even by a restore.
    restored = set(target.execute(select(*entry)))
    if later := [row._asdict() for row in recorded if row not in restored]:
        target.execute(insert(actions), later)


def _install_files(unpacked: Path, folder: Path) -> list[Path]:
    """Copy the files one by one: a server that found no CA folder would make a new CA."""
    (folder / "ca").mkdir(0o700, exist_ok=True)
    installed = []
    for name in archive.own_files(unpacked):
        # Earlier releases put token files in their backups.
        if archive.holds_a_token(unpacked / name):
            continue
        content, target = (unpacked / name).read_bytes(), folder / name
        if not target.is_file() or target.read_bytes() != content:
            if name.startswith("ca/") and target.is_file():
                # Another CA may be in use even where this folder's database is not.
                write_private(target.with_name(f"{target.name}.replaced"), target.read_bytes())
            write_private(target, content)
            installed.append(target)
    return installed


def _chown_like(folder: Path, paths: list[Path]) -> None:
    """Give root's files to the folder's owner, since the server may run as a user of its own."""
    if sys.platform != "win32" and os.geteuid() == 0:
        owner = folder.stat()
        for path in paths:
            with suppress(FileNotFoundError):
                if path.lstat().st_uid == 0:
                    os.chown(path, owner.st_uid, owner.st_gid, follow_symlinks=False)
