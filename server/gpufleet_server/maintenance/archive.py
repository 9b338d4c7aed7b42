"""The backup file: a ZIP of a manifest, a SQLite database, and the data folder's other files."""

import json
import os
import re
import shutil
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

from gpufleet_common.decoding import decode
from gpufleet_common.private_files import write_private
from gpufleet_common.work import step
from gpufleet_proto import __version__
from gpufleet_proto.errors import InputError
from gpufleet_proto.tokens import is_token
from gpufleet_server.maintenance.row_copy import copy_rows, count_hosts
from gpufleet_server.store.database import Database, revision_of, upgrade
from gpufleet_server.store.engines import sqlite_url

FORMAT = 1
DATABASE = "gpufleet.db"
MAX_FILE_BYTES = 1 << 20
_MANIFEST = "gpufleet-backup.json"
_CA = ("ca/ca.key", "ca/ca.pem")
# Whatever an admin keeps in the folder, such as the lab's certificate.
_OWN_FILE = re.compile(r"\w[\w. -]*")
# The server writes these anew at each start, or they are copies themselves.
_NOT_KEPT = re.compile(r"server\.json|https\.pem|gpufleet\.db.*|.*\.zip|ca", re.IGNORECASE)
# The settings, libpq's password file, and any text that sets a password or has one in a URL.
_PASSWORD_FILE = re.compile(r".*\.toml|.*pgpass.*", re.IGNORECASE)
_PASSWORD = re.compile(r"passw(?:or)?d['\"]? *[=:]|://[^\s/:@]*:[^\s/@]+@", re.IGNORECASE)


@dataclass(frozen=True)
class Manifest:
    made_at: int
    version: str
    addresses: list[str]
    rows: dict[str, int]
    # Those in the fleet. Unlike `rows`, it leaves out the retired and those that never reported.
    hosts: int


def write(file: Path, folder: Path, database: Database, addresses: list[str]) -> Manifest:
    """Write a backup atomically, readable only by its owner."""
    with scratch_in(file.parent) as scratch:
        with (
            database.read_snapshot() as source,
            closing(Database(sqlite_url(scratch / DATABASE), migrate=False)) as copy,
            copy.writing() as target,
        ):
            upgrade(target, revision_of(source) or "head")
            made_at, rows = int(time.time()), copy_rows(source, target)
            manifest = Manifest(made_at, __version__, addresses, rows, count_hosts(target))
        step("Compressing")
        write_private(scratch / "zip", b"")
        with (scratch / "zip").open("r+b") as packed:
            with ZipFile(packed, "w", ZIP_DEFLATED, strict_timestamps=False) as archive:
                archive.writestr(_MANIFEST, json.dumps({"format": FORMAT, **asdict(manifest)}))
                (scratch / DATABASE).chmod(0o600)
                archive.write(scratch / DATABASE, DATABASE)
                for name in own_files(folder):
                    if not holds_a_secret(folder / name):
                        archive.write(folder / name, name)
            packed.flush()
            os.fsync(packed.fileno())
        os.replace(scratch / "zip", file)
    return manifest


def own_files(folder: Path) -> list[str]:
    """Return the names of the CA's files and of the admin's own."""
    # Other symlinks are skipped: root may be reading a folder that the server's user can write.
    others = [
        path.name
        for path in folder.iterdir()
        if _is_own(path.name) and path.is_file() and not path.is_symlink()
        if path.stat().st_size <= MAX_FILE_BYTES
    ]
    return [*(name for name in _CA if (folder / name).is_file()), *sorted(others)]


def left_out(folder: Path) -> list[str]:
    """Return the files that a backup leaves out because they hold secrets."""
    return [name for name in own_files(folder) if holds_a_secret(folder / name)]


def holds_a_token(file: Path) -> bool:
    return file.suffix == ".token" or is_token(_text_of(file))


def holds_a_secret(file: Path) -> bool:
    """Return True if the file has a token or a password, which no backup may hold."""
    has_password = _PASSWORD_FILE.fullmatch(file.name) or _PASSWORD.search(_text_of(file))
    return bool(has_password) or holds_a_token(file)


def is_backup(file: Path) -> bool:
    try:
        with ZipFile(file) as archive:
            return _MANIFEST in archive.namelist()
    except BadZipFile:
        return False


def unpack(file: Path, into: Path) -> Manifest:
    """Extract a backup, verifying each file's checksum."""
    if file.exists() and not file.is_file():
        raise InputError(f"{file} is not a file. Name one that `gpufleet backup` wrote.")
    try:
        with ZipFile(file) as archive:
            manifest = _manifest_of(archive, file)
            (into / "ca").mkdir(0o700)
            for name in {*_CA, *filter(_is_own, archive.namelist())}:
                write_private(into / name, _read_small(archive, name))
            if archive.getinfo(DATABASE).file_size > shutil.disk_usage(into).free:
                raise InputError(f"The disk of {into.parent} has no room for {file}, unpacked.")
            write_private(into / DATABASE, b"")
            with archive.open(DATABASE) as packed, (into / DATABASE).open("wb") as unpacked:
                shutil.copyfileobj(packed, unpacked)
    except (BadZipFile, zlib.error, EOFError, LookupError, ValueError, TypeError, RuntimeError):
        raise InputError(
            f"{file} is damaged, or is not a file that `gpufleet backup` wrote. Try another."
        ) from None
    return manifest


@contextmanager
def scratch_in(folder: Path) -> Iterator[Path]:
    """Yield a temporary folder on the same disk, so that files can be renamed into place."""
    try:
        scratch = tempfile.TemporaryDirectory(prefix=".gpufleet-", dir=folder)
    except OSError as error:
        raise InputError(f"Cannot write in {folder}: {error.strerror}.") from None
    with scratch as name:
        yield Path(name)


def _text_of(file: Path) -> str:
    # UTF-16 with no byte order mark is decoded with a NUL beside each letter.
    return decode(file.read_bytes()).replace("\0", "")


def _is_own(name: str) -> bool:
    return bool(_OWN_FILE.fullmatch(name)) and name != _MANIFEST and not _NOT_KEPT.fullmatch(name)


def _read_small(archive: ZipFile, name: str) -> bytes:
    if archive.getinfo(name).file_size > MAX_FILE_BYTES:
        raise ValueError(name)
    return archive.read(name)


def _manifest_of(archive: ZipFile, file: Path) -> Manifest:
    data = json.loads(_read_small(archive, _MANIFEST))
    if data["format"] > FORMAT:
        raise too_new_error(file)
    addresses = list(map(str, data["addresses"]))
    rows = dict(data["rows"])
    hosts = int(data.get("hosts", rows["hosts"]))
    return Manifest(int(data["made_at"]), str(data["version"]), addresses, rows, hosts)


def too_new_error(file: Path) -> InputError:
    return InputError(f"{file} was written by a newer gpufleet. Upgrade gpufleet to restore it.")
