"""Putting a backup in place. The rows change in one transaction, so servers may go on running."""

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
from gpufleet_server.maintenance.backup import dated
from gpufleet_server.maintenance.revocations import Revocations
from gpufleet_server.maintenance.row_copy import (
    copy_rows,
    delete_rows,
    explaining_failure,
    is_empty,
)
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
    """Never into the database that the backup came from, unless this folder's server uses it."""
    folder = private_folder(data_dir.absolute(), "--data-dir")
    # Not through DataDir, which needs a CA that can be read.
    try:
        addresses, last_url, page = last_start_in(folder)
    except InputError:
        addresses, last_url, page = LastStart([])
    database_url = database_url or last_url
    url = url_of(folder, database_url)
    with archive.scratch_in(folder) as scratch, explaining_failure(f"Cannot restore {file}"):
        manifest = archive.unpack(file, scratch)
        with closing(_data_of(file, scratch)) as source:
            target, replaced, was_damaged = _make_way(folder, url, addresses, replace)
            with (
                closing(target),
                source.read_snapshot() as rows,
                target.writing(alone=True) as connection,
            ):
                revocations = Revocations(connection)
                _replace_rows(rows, connection)
                ended = revocations.carry_over(connection)
                audit.record(connection, audit.local_actor(), "restore", f"from {file.absolute()}")
        placed = _place_files(scratch, folder)
    DataDir(folder).record_start(LastStart(addresses or manifest.addresses, database_url, page))
    others = [folder / name for name in ("ca", LAST_START, DATABASE)]
    _give_to_the_owner_of(folder, [*placed, *others, *filter(None, [replaced])])
    return Restored(manifest, target.name, replaced, was_damaged, ended)


def _data_of(file: Path, unpacked: Path) -> Database:
    try:
        CertificateAuthority(unpacked / "ca")
        if not (unpacked / archive.DATABASE).stat().st_size:
            raise InputError("SQLite would take it for a new database.")
        return Database(sqlite_url(unpacked / archive.DATABASE))
    except NewerError:
        raise archive.newer(file) from None
    except InputError:
        raise InputError(f"The CA or the data in {file} is damaged. Try another backup.") from None


def _make_way(
    folder: Path, url: URL, addresses: list[str], replace: bool
) -> tuple[Database, Path | None, bool]:
    """The database to fill, where its old content is kept, and whether that was damaged."""
    kept = dated(folder, "before-restore")
    try:
        return (*_open_and_keep(url, folder, kept, addresses, replace), False)
    except (DamagedError, DBAPIError) as error:
        if isinstance(error, DBAPIError) and not is_damage(error):
            raise
    if not replace:
        raise InputError(f"{url.database} is damaged. Give --replace, which sets it aside.")
    aside = Path(f"{url.database}.{kept.stem}-{os.urandom(2).hex()}")
    for ending in ("", "-wal", "-shm"):
        with suppress(FileNotFoundError):
            os.rename(f"{url.database}{ending}", f"{aside}{ending}")
    return _open_and_keep(url, folder, kept, addresses, replace)[0], aside, True


def _open_and_keep(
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
    # Past every one that a running server's cache may hold.
    target.execute(update(hosts).values(revision=hosts.c.revision + revision + 1))
    # Nothing removes an entry from the record of actions, not even this.
    restored = set(target.execute(select(*entry)))
    if later := [row._asdict() for row in recorded if row not in restored]:
        target.execute(insert(actions), later)


def _place_files(unpacked: Path, folder: Path) -> list[Path]:
    """File by file: a server that found no folder for its CA would make a new one."""
    (folder / "ca").mkdir(0o700, exist_ok=True)
    placed = []
    for name in archive.own_files(unpacked):
        # Earlier releases' backups have them.
        if archive.holds_a_token(unpacked / name):
            continue
        new, place = (unpacked / name).read_bytes(), folder / name
        if not place.is_file() or place.read_bytes() != new:
            if name.startswith("ca/") and place.is_file():
                # Another CA may be in use even where this folder's database is not.
                write_private(place.with_name(f"{place.name}.replaced"), place.read_bytes())
            write_private(place, new)
            placed.append(place)
    return placed


def _give_to_the_owner_of(folder: Path, paths: list[Path]) -> None:
    """Root restores for a server that runs as a user of its own."""
    if sys.platform != "win32" and os.geteuid() == 0:
        owner = folder.stat()
        for path in paths:
            with suppress(FileNotFoundError):
                if path.lstat().st_uid == 0:
                    os.chown(path, owner.st_uid, owner.st_gid, follow_symlinks=False)
