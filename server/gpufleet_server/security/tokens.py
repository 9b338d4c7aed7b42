"""Issues, lists and revokes tokens, for an admin on the server's machine."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection

from gpufleet_proto.errors import InputError
from gpufleet_proto.tokens import decode_token
from gpufleet_server.store import audit, credentials, tables
from gpufleet_server.store.credentials import Caller


def issue(connection: Connection, role: str, **limits: Any) -> str:
    secret = credentials.issue(connection, role, **limits)
    token = credentials.caller_by_secret(connection, secret)
    assert token
    audit.record(connection, audit.local_actor(), "create-token", f"{token.actor}, role {role}")
    return secret


def listed(connection: Connection, roles: Sequence[str]) -> list[dict[str, Any]]:
    tokens = credentials.listed(connection, tables.credentials.c.role.in_(roles))
    return list(map(_described, tokens))


def revoke(connection: Connection, ids_or_tokens: Sequence[str]) -> list[dict[str, Any]]:
    """Revoke all of these tokens, or none if one is unknown."""
    chosen = {token.id: token for token in (_named(connection, text) for text in ids_or_tokens)}
    is_chosen = tables.credentials.c.id.in_(chosen)
    credentials.revoke(connection, is_chosen)
    for token in chosen.values():
        if token.state != "revoked":
            whose = f", host {token.host.label}" if token.host else ""
            what = f"{token.actor}, role {token.role}{whose}"
            audit.record(connection, audit.local_actor(), "revoke-token", what)
    return list(map(_described, credentials.listed(connection, is_chosen)))


def _named(connection: Connection, text: str) -> Caller:
    if text.isascii() and text.isdigit() and len(text) < 10:
        for token in credentials.listed(connection, tables.credentials.c.id == int(text)):
            return token
        raise InputError(f"There is no token {text}. `gpufleet token list` gives their ids.")
    try:
        holder = credentials.caller_by_secret(connection, decode_token(text).secret)
    except InputError:
        raise InputError("Give an id from `gpufleet token list`, or a whole token.") from None
    if not holder:
        raise InputError("That token is not this server's. Check --data-dir.")
    return holder


def _described(token: Caller) -> dict[str, Any]:
    return {
        "id": token.id,
        "role": token.role,
        "name": token.name or None,
        "host": token.host.label if token.host else None,
        "state": token.state,
        "created": int(token.created_at),
        "expires": int(token.expires_at) if token.expires_at else None,
        "uses": (token.uses or 0) if token.role == "join" else None,
        "max_uses": token.max_uses,
    }
