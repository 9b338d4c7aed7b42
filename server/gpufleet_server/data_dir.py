"""The server's folder: its CA, its default database, and what `token create` needs to know."""

import hashlib
import json
import logging
import math
import os
import time
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import URL, select

from gpufleet_common.private_files import private_folder, write_private
from gpufleet_proto.agent_pb2 import Token
from gpufleet_proto.errors import InputError
from gpufleet_proto.tokens import JOIN_LIFETIME_SECONDS, decode_token, encode_token
from gpufleet_server.security import tokens
from gpufleet_server.security.ca import CertificateAuthority
from gpufleet_server.store import credentials, tables
from gpufleet_server.store.database import Database, revision_of
from gpufleet_server.store.engines import parse_url, redacted_url, sqlite_url

DATABASE = "gpufleet.db"
LAST_START = "server.json"

log = logging.getLogger(__name__)


class LastStart(NamedTuple):
    """What the server that last ran in a folder recorded. Empty if none has."""

    addresses: list[str]
    database: str | None = None
    page: str | None = None


class DataDir:
    def __init__(self, path: Path) -> None:
        self.path = private_folder(path.absolute(), "--data-dir")
        self.authority = CertificateAuthority(self.path / "ca")

    @classmethod
    def existing(cls, path: Path) -> "DataDir":
        """Open a folder that a server has used. A mistyped name must not make a new one."""
        if not os.path.isdir(path / "ca"):
            raise InputError(
                f"No server has run in {path}, or you may not read it. "
                "Give its folder with --data-dir, or use sudo."
            )
        return cls(path)

    def existing_database(self, given: str | None, *, migrate: bool = True) -> Database:
        """Open the given database or else the last one used, if a server has used it."""
        url = url_of(self.path, given or self.last_start().database)
        if url.drivername != "sqlite" or Path(str(url.database)).exists():
            with (
                closing(Database(url, migrate=False)) as database,
                database.reading() as connection,
            ):
                revision = revision_of(connection)
            if revision:
                return Database(url, migrate=migrate)
        raise InputError(f"No server has used the database {redacted_url(url)}. Check --database.")

    def open_database(self, url: str | None) -> Database:
        if not url:
            create_private(self.path / DATABASE)
        return Database(url_of(self.path, url))

    def warn_of_a_second_ca(self, database: Database) -> None:
        with database.reading() as connection:
            if self.authority.is_new and connection.scalar(select(tables.hosts.c.id).limit(1)):
                log.warning(
                    "The database has hosts, but %s had no CA, so one was made. Their agents will "
                    "refuse this server. Stop it, and replace ca/ there with the first server's.",
                    self.path,
                )

    def record_start(self, start: LastStart) -> None:
        write_private(self.path / LAST_START, json.dumps(start._asdict()).encode())

    def last_start(self) -> LastStart:
        return last_start_in(self.path)

    @property
    def alias_key(self) -> bytes:
        """The secret key for pseudonyms, the same on all servers that share a CA."""
        return hashlib.sha256(b"aliases" + (self.path / "ca/ca.key").read_bytes()).digest()

    def create_token(
        self, database: Database, role: str, addresses: list[str], **limits: object
    ) -> str:
        with database.writing() as connection:
            return self._token(tokens.issue(connection, role, **limits), role, addresses)

    def persistent_token(self, database: Database, role: str, addresses: list[str]) -> str:
        """Return a token that is saved here and reused, so that each start adds no secret."""
        file = self.path / f"{role}.token"
        try:
            secret = decode_token(file.read_text("ascii")).secret
        except (OSError, ValueError, InputError):
            secret = ""
        lifetime = JOIN_LIFETIME_SECONDS if role == "join" else None
        with database.writing() as connection:
            kept = credentials.active_caller_by_secret(connection, secret)
            if not kept or (kept.expires_at or math.inf) < time.time() + (lifetime or 0) / 2:
                limits = {"name": file.name, "expires_at": lifetime and time.time() + lifetime}
                secret = tokens.issue(connection, role, **limits)
        token = self._token(secret, role, addresses)
        write_private(file, token.encode())
        return token

    def _token(self, secret: str, role: str, addresses: list[str]) -> str:
        fingerprint = self.authority.fingerprint
        return encode_token(
            Token(secret=secret, addresses=addresses, ca_sha256=fingerprint, role=role)
        )


def url_of(folder: Path, given: str | None) -> URL:
    return parse_url(given) if given else sqlite_url(folder / DATABASE)


def create_private(database_file: Path) -> None:
    """Create the file with mode 0600. SQLite would make it, and its journal, readable by all."""
    os.close(os.open(database_file, os.O_CREAT | os.O_RDONLY, 0o600))


def last_start_in(folder: Path) -> LastStart:
    try:
        recorded = json.loads((folder / LAST_START).read_bytes())
        return LastStart(list(recorded["addresses"]), recorded["database"], recorded.get("page"))
    except FileNotFoundError:
        return LastStart([])
    except (OSError, ValueError, LookupError, TypeError):
        raise InputError(
            f"{folder / LAST_START} cannot be read. Start the server, which rewrites it."
        ) from None
