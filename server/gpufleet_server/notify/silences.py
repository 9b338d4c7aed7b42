"""Silences hold back notifications. The alert is still recorded,
and is sent if it outlasts them."""

import time
import uuid
from collections.abc import Iterable

from sqlalchemy import Connection, insert, select, update

from gpufleet_proto.errors import InputError
from gpufleet_proto.fleet_pb2 import Alert, Silence
from gpufleet_server.notify.alert_kinds import require_kinds
from gpufleet_server.settings import Groups, name_matches
from gpufleet_server.store.tables import silences

MAX_SECONDS = 366 * 24 * 3600
MAX_TEXT_CHARACTERS = 1000


def active(connection: Connection) -> list[Silence]:
    query = (
        select(silences.c.body).where(silences.c.ends_at > time.time()).order_by(silences.c.ends_at)
    )
    return [Silence.FromString(body) for body in connection.scalars(query)]


def create(connection: Connection, silence: Silence, groups: Groups) -> Silence:
    matcher = (silence.host, silence.group, silence.kind, silence.owner, silence.environment)
    if not any(matcher):
        raise InputError(
            "A silence needs a host, group, kind, owner or environment. For all, use --host '*'."
        )
    if (
        not silence.reason.strip()
        or max(map(len, (silence.reason, *matcher))) > MAX_TEXT_CHARACTERS
    ):
        raise InputError(f"A silence needs a reason, of at most {MAX_TEXT_CHARACTERS} characters.")
    if not 0 < silence.ends - time.time() <= MAX_SECONDS:
        raise InputError("A silence must end in the future, and within a year.")
    groups.require(filter(None, [silence.group]))
    require_kinds(filter(None, [silence.kind]))
    silence.id, silence.started = uuid.uuid4().hex[:12], int(time.time())
    connection.execute(
        insert(silences).values(
            id=silence.id, ends_at=silence.ends, body=silence.SerializeToString()
        )
    )
    return silence


def end(connection: Connection, silence_id: str) -> Silence:
    silence = next((one for one in active(connection) if one.id == silence_id), None)
    if not silence:
        raise InputError(f"There is no silence '{silence_id}'. `gpufleet silence` lists them.")
    silence.ends = int(time.time())
    this = update(silences).where(silences.c.id == silence_id)
    # Not the present time, which would bring it back if the clock were set back.
    connection.execute(this.values(ends_at=0, body=silence.SerializeToString()))
    return silence


def is_silenced(alert: Alert, in_force: Iterable[Silence]) -> bool:
    """An alert on several environments is held back only if every one of them is."""
    on_host = [
        one
        for one in in_force
        if not one.host or name_matches(alert.host, [one.host])
        if one.kind in ("", alert.kind) and one.group in ("", *alert.groups)
    ]
    subjects = {(one.owner, one.environment, one.environment_name) for one in alert.verdicts}
    return all(
        any(
            one.owner in ("", owner)
            and (
                not one.environment or any(n and name_matches(n, [one.environment]) for n in names)
            )
            for one in on_host
        )
        for owner, *names in subjects or {("", "", "")}
    )
