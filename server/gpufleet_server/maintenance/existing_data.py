"""A server's folder and database as they are. A mistyped name must not make new, empty ones."""

import os
from pathlib import Path

from gpufleet_proto.errors import InputError
from gpufleet_server.data_dir import DataDir, url_of
from gpufleet_server.store.database import Database, revision_of
from gpufleet_server.store.engines import shown


def existing_folder(path: Path) -> DataDir:
    if not os.path.isdir(path / "ca"):
        raise InputError(
            f"No server has run in {path}, or you may not read it. "
            "Give its folder with --data-dir, or use sudo."
        )
    return DataDir(path)


def database_in(folder: DataDir, given: str | None, *, migrate: bool) -> Database:
    url = url_of(folder.path, given or folder.last_start()[1])
    if url.drivername != "sqlite" or Path(str(url.database)).exists():
        database = Database(url, migrate=False)
        with database.reading() as connection:
            is_ours = revision_of(connection)
        if is_ours and not migrate:
            return database
        database.close()
        if is_ours:
            return Database(url)
    raise InputError(f"No server has used the database {shown(url)}. Check --database.")
