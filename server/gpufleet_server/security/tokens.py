"""What an admin does with credentials, on the server's machine."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection

from gpufleet_proto.errors import InputError
from gpufleet_proto.tokens import decode_token
from gpufleet_server.store import audit, credentials, tables
from gpufleet_server.store.credentials import Caller


def issue(connection: Connection, role: str, **limits: Any) -> str:
    secret = credentials.issue(connection, role, **limits)
    made = credentials.caller_by_secret(connection, secret)
    assert made
    audit.record(connection, audit.local_actor(), "create-token", f"{made.actor}, role {role}")
    return secret


def listed(connection: Connection, roles: Sequence[str]) -> list[dict[str, Any]]:
    found = credentials.listed(connection, tables.credentials.c.role.in_(roles))
    return list(map(_described, found))


def revoke(connection: Connection, ids_or_tokens: Sequence[str]) -> list[dict[str, Any]]:
    """All or none."""
    chosen = {one.id: one for one in (_named(connection, text) for text in ids_or_tokens)}
    these = tables.credentials.c.id.in_(chosen)
    credentials.revoke(connection, these)
    for one in (one for one in chosen.values() if one.state != "revoked"):
        whose = f", host {one.host.label}" if one.host else ""
        what = f"{one.actor}, role {one.role}{whose}"
        audit.record(connection, audit.local_actor(), "revoke-token", what)
    return list(map(_described, credentials.listed(connection, these)))


def _named(connection: Connection, text: str) -> Caller:
    if text.isascii() and text.isdigit() and len(text) < 10:
        for found in credentials.listed(connection, tables.credentials.c.id == int(text)):
            return found
        raise InputError(f"There is no token {text}. `gpufleet token list` gives their ids.")
    try:
        holder = credentials.caller_by_secret(connection, decode_token(text).secret)
    except InputError:
        raise InputError("Give an id from `gpufleet token list`, or a whole token.") from None
    if not holder:
        raise InputError("That token is not this server's. Check --data-dir.")
    return holder


def _described(one: Caller) -> dict[str, Any]:
    return {
        "id": one.id,
        "role": one.role,
        "name": one.name or None,
        "host": one.host.label if one.host else None,
        "state": one.state,
        "created": int(one.created_at),
        "expires": int(one.expires_at) if one.expires_at else None,
        "uses": (one.uses or 0) if one.role == "join" else None,
        "max_uses": one.max_uses,
    }
