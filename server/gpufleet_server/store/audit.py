"""The record of what admins did. Nothing removes an entry."""

import getpass
import os
import time

from sqlalchemy import Connection, insert, select

from gpufleet_proto.fleet_pb2 import Action
from gpufleet_server.store.tables import actions

DEFAULT_ENTRIES = 100
MAX_ENTRIES = 100_000
_MAX_CHARACTERS = 2000


def record(connection: Connection, actor: str, action: str, detail: str) -> None:
    """Add an entry in the action's own transaction, so that neither happens without the other."""
    row = {"actor": actor, "action": action, "detail": detail}
    row = {key: text.replace("\0", "")[:_MAX_CHARACTERS] for key, text in row.items()}
    connection.execute(insert(actions).values(time=time.time(), **row))


def local_actor() -> str:
    """Return the actor's name for a command that is run on the server's folder."""
    try:
        name = os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):
        name = "unknown"
    return f"local {name}"


def listed(connection: Connection, since: float, limit: int) -> list[Action]:
    query = select(actions).where(actions.c.time >= since).order_by(actions.c.id.desc())
    return [
        Action(time=int(row.time), actor=row.actor, action=row.action, detail=row.detail)
        for row in connection.execute(query.limit(min(limit or DEFAULT_ENTRIES, MAX_ENTRIES)))
    ]
