"""An environment on a shared home raises an alert on each host, and its owner needs one message.

Nothing says that two hosts' folders are one. The same change at the same path is taken to be: a
message is a repeat if the last that its owner heard of that change, from another host, was the
same news. A change to a host, such as its driver, is never one.
"""

import time
from collections.abc import Sequence

from sqlalchemy import Connection, select

from gpufleet_proto.fleet_pb2 import Alert
from gpufleet_server.store.tables import outbox

REMEMBER_SECONDS = 30 * 24 * 3600
NOTE = (
    "Other hosts that share this folder may be affected too. You get no further mail about them; "
    "`gpufleet envs` shows each."
)
_MAX_REMEMBERED = 500
# These only say what other changes, the host's too, did to the loader's choice.
_DERIVED = ("cuda", "cudnn")


def told_lately(connection: Connection, channel: str, owner: str) -> list[Alert]:
    """The latest first."""
    query = select(outbox.c.body).where(
        outbox.c.channel == channel,
        outbox.c.recipient == owner,
        outbox.c.sent_at > time.time() - REMEMBER_SECONDS,
    )
    latest = query.order_by(outbox.c.sent_at.desc()).limit(_MAX_REMEMBERED)
    return [Alert.FromString(body) for body in connection.scalars(latest)]


def may_recur(alert: Alert) -> bool:
    return any(_changes_to(verdict.environment, alert) for verdict in alert.verdicts)


def is_repeat(alert: Alert, told: Sequence[Alert]) -> bool:
    paths = {verdict.environment for verdict in alert.verdicts}
    return bool(paths) and all(_was_told(alert, path, told) for path in paths)


def _was_told(alert: Alert, path: str, told: Sequence[Alert]) -> bool:
    changes = _changes_to(path, alert)
    last = next((one for one in told if changes & _changes_to(path, one)), None)
    return last is not None and last.state == alert.state and last.host_id != alert.host_id


def _changes_to(path: str, alert: Alert) -> set[tuple[str, str]]:
    """Hosts may have last seen it at different versions, so only where a change led counts."""
    return {
        (change.what, change.after)
        for change in alert.changes
        if path and change.environment == path and change.what not in _DERIVED
    }
