"""Silences hold back notifications. The alert is still stored, and sent if it outlasts them."""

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
# The present minute may be given as a start.
_LATE_SECONDS = 60


def active(connection: Connection) -> list[Silence]:
    return [s for s in unexpired(connection) if not s.scheduled or s.started <= time.time()]


def unexpired(connection: Connection) -> list[Silence]:
    """Return the silences in force, and those that are still to start."""
    query = (
        select(silences.c.body).where(silences.c.ends_at > time.time()).order_by(silences.c.ends_at)
    )
    return [Silence.FromString(body) for body in connection.scalars(query)]


def create(connection: Connection, silence: Silence, groups: Groups) -> Silence:
    matcher = (silence.host, silence.group, silence.kind, silence.owner, silence.environment)
    if not any(matcher) and not silence.hosts:
        raise InputError(
            "A silence needs a host, group, kind, owner or environment. For all, use --host '*'."
        )
    longest = max(map(len, (silence.reason, *matcher)))
    if not silence.reason.strip() or longest > MAX_TEXT_CHARACTERS:
        raise InputError(f"A silence needs a reason, of at most {MAX_TEXT_CHARACTERS} characters.")
    if not 0 < silence.ends - time.time() <= MAX_SECONDS:
        raise InputError("A silence must end in the future, and within a year.")
    if silence.scheduled and not time.time() - _LATE_SECONDS < silence.started < silence.ends:
        raise InputError("A scheduled silence must start in the future, and before it ends.")
    groups.require(filter(None, [silence.group]))
    require_kinds(filter(None, [silence.kind]))
    silence.id = uuid.uuid4().hex[:12]
    if not silence.scheduled:
        silence.started = int(time.time())
    body = silence.SerializeToString()
    connection.execute(insert(silences).values(id=silence.id, ends_at=silence.ends, body=body))
    return silence


def described(silence: Silence) -> str:
    """Return a silence in words, for the audit log."""
    parts = [
        f"{field.name} {value}"
        for field, value in silence.ListFields()
        if field.name not in ("started", "ends", "scheduled")
    ]
    start, stop = (
        time.strftime("%Y-%m-%d %H:%M", time.gmtime(at)) for at in (silence.started, silence.ends)
    )
    return ", ".join([*parts, f"from {start} to {stop} UTC"])


def end(connection: Connection, silence_id: str) -> Silence:
    silence = next((s for s in unexpired(connection) if s.id == silence_id), None)
    if not silence:
        raise InputError(f"There is no silence '{silence_id}'. `gpufleet silence` lists them.")
    silence.ends = int(time.time())
    statement = update(silences).where(silences.c.id == silence_id)
    # Not the present time, which would bring it back if the clock were set back.
    connection.execute(statement.values(ends_at=0, body=silence.SerializeToString()))
    return silence


def is_silenced(alert: Alert, in_force: Iterable[Silence]) -> bool:
    """Return True if silences cover every environment that the alert is about."""
    on_host = [
        silence
        for silence in in_force
        if not silence.host or name_matches(alert.host, [silence.host])
        if not silence.hosts or alert.host in silence.hosts
        if silence.kind in ("", alert.kind) and silence.group in ("", *alert.groups)
    ]
    subjects = {(v.owner, v.environment, v.environment_name) for v in alert.verdicts}
    return all(
        any(_covers(silence, owner, names) for silence in on_host)
        for owner, *names in subjects or {("", "", "")}
    )


def _covers(silence: Silence, owner: str, names: list[str]) -> bool:
    pattern = silence.environment
    is_named = not pattern or any(name and name_matches(name, [pattern]) for name in names)
    return is_named and silence.owner in ("", owner)
