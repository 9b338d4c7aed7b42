"""One-time sign-in links and browsers' sessions, as short-lived rows of the credentials table.

Being rows, they begin and end at once on every server that shares the database.
"""

import secrets
import time

from sqlalchemy import Connection, delete

from gpufleet_server.store import audit, credentials, tables
from gpufleet_server.store.credentials import SIGN_IN_ROLES, Caller
from gpufleet_server.store.database import Database

LINK_SECONDS = 3600
SESSION_SECONDS = 30 * 86400

_ROW = tables.credentials.c


def create_link(database: Database, page_url: str) -> str:
    actor = audit.local_actor()
    with database.writing() as connection:
        _prune(connection)
        code = credentials.issue(connection, "link", expires_at=time.time() + LINK_SECONDS)
        audit.record(connection, actor, "create-link", "a one-time sign-in link")
    return f"{page_url.removesuffix('/')}/sign-in?code={code}"


def use_link(database: Database, code: str, user: int | None) -> str | None:
    """Return the cookie of a new session, or None if the link is used or has expired."""
    # Reading first keeps made-up codes from taking the write lock.
    with database.reading() as connection:
        link = credentials.active_caller_by_secret(connection, code)
    if not link or link.role != "link":
        return None
    with database.writing() as connection:
        return begin_session(connection, None, user) if _delete(connection, code) else None


def begin_session(connection: Connection, token: Caller | None, user: int | None) -> str:
    """Return a new session's cookie, tied to the local `user` and to `token`'s life, if given."""
    _prune(connection)
    cookie = secrets.token_hex(24)
    credentials.issue(
        connection,
        "session",
        secret=_secret(cookie, user),
        # The name records the token that the session ends with.
        name=f"token {token.id}" if token else None,
        expires_at=time.time() + SESSION_SECONDS,
    )
    return cookie


def is_active(connection: Connection, cookie: str, user: int | None) -> bool:
    session = credentials.active_caller_by_secret(connection, _secret(cookie, user))
    if not session or session.role != "session":
        return False
    if not session.name:
        return True
    tokens = credentials.listed(connection, _ROW.id == int(session.name.removeprefix("token ")))
    return any(token.state == "active" for token in tokens)


def end_session(connection: Connection, cookie: str, user: int | None) -> None:
    _delete(connection, _secret(cookie, user))


def _delete(connection: Connection, secret: str) -> bool:
    has_secret = _ROW.secret_sha256 == credentials.hashed(secret)
    return bool(connection.execute(delete(tables.credentials).where(has_secret)).rowcount)


def _prune(connection: Connection) -> None:
    expired = _ROW.role.in_(SIGN_IN_ROLES), _ROW.expires_at <= time.time()
    connection.execute(delete(tables.credentials).where(*expired))


def _secret(cookie: str, user: int | None) -> str:
    return f"{cookie}/{user}"
