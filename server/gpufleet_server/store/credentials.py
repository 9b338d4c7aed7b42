"""Secrets and their roles. Only hashes are stored; a secret has 192 random bits, so no salt."""

import hashlib
import secrets
import time
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, bindparam, func, insert, or_, select, update

from gpufleet_server.store.hosts import HostRow
from gpufleet_server.store.tables import credentials, hosts

# The roles that may query the fleet.
READERS = ("viewer", "admin")
# One-time links and browsers' sessions. Unlike tokens, their rows are deleted when they end.
SIGN_IN_ROLES = ("link", "session")

# With its host, so that a heartbeat takes one query.
_WITH_HOSTS = select(
    *(column.label(f"credential_{column.name}") for column in credentials.c), hosts
).select_from(credentials.outerjoin(hosts))
_BY_SECRET = _WITH_HOSTS.where(credentials.c.secret_sha256 == bindparam("hashed"))


@dataclass(frozen=True)
class Caller:
    id: int
    # "join", "agent", "metrics", "viewer", "admin", or one of SIGN_IN_ROLES.
    role: str
    name: str
    created_at: float
    expires_at: float | None
    uses: int | None
    max_uses: int | None
    # "active", "expired", "used up" or "revoked".
    state: str
    # For an agent.
    host: HostRow

    @property
    def actor(self) -> str:
        return f"token {self.id} ({self.name})" if self.name else f"token {self.id}"


def issue(
    connection: Connection,
    role: str,
    host_id: str | None = None,
    *,
    secret: str | None = None,
    **limits: object,
) -> str:
    secret = secret or secrets.token_hex(24)
    row = {"secret_sha256": hashed(secret), "role": role, "host_id": host_id, **limits}
    connection.execute(insert(credentials).values(created_at=time.time(), **row))
    return secret


def caller_by_secret(connection: Connection, secret: str) -> Caller | None:
    """Return the credential with this secret, active or not."""
    row = connection.execute(_BY_SECRET, {"hashed": hashed(secret)}).first()
    return _caller(row) if row else None


def active_caller_by_secret(connection: Connection, secret: str) -> Caller | None:
    caller = caller_by_secret(connection, secret)
    return caller if caller and caller.state == "active" else None


def listed(connection: Connection, *conditions: ColumnElement[bool]) -> list[Caller]:
    query = _WITH_HOSTS.where(*conditions).order_by(credentials.c.id)
    return list(map(_caller, connection.execute(query)))


def use(connection: Connection, credential_id: int) -> bool:
    """Count a use, or return False if none is left. One statement, so that calls cannot race."""
    uses, limit = func.coalesce(credentials.c.uses, 0), credentials.c.max_uses
    has_room = credentials.c.id == credential_id, or_(limit.is_(None), uses < limit)
    statement = update(credentials).where(*has_room).values(uses=uses + 1)
    return bool(connection.execute(statement).rowcount)


def revoke(connection: Connection, which: ColumnElement[bool]) -> None:
    unrevoked = update(credentials).where(which, credentials.c.revoked_at.is_(None))
    connection.execute(unrevoked.values(revoked_at=time.time()))


def hashed(secret: str) -> bytes:
    return hashlib.sha256(secret.encode("utf-8", "replace")).digest()


def _caller(row: Any) -> Caller:
    expires_at = row.credential_expires_at
    uses, limit = row.credential_uses, row.credential_max_uses
    state = "active"
    if row.credential_revoked_at:
        state = "revoked"
    elif expires_at and expires_at <= time.time():
        state = "expired"
    elif limit is not None and (uses or 0) >= limit:
        state = "used up"
    which = row.credential_id, row.credential_role, row.credential_name or ""
    host = row if row.credential_host_id else None
    return Caller(*which, row.credential_created_at, expires_at, uses, limit, state, host)
