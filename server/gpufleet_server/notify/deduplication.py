"""Sends an owner one message about a shared home, though each host raises its own alert.

Nothing shows that two hosts share a folder, so the same change at the same path counts as one. The
owner is notified of the first such alert to fire, and of the last to end.
"""

import time
from collections.abc import Iterable

from sqlalchemy import Connection, select

from gpufleet_compat.diff.changes import DERIVED
from gpufleet_proto.fleet_pb2 import Alert
from gpufleet_server.notify.outbox import firing_rows
from gpufleet_server.store.tables import outbox

REMEMBER_SECONDS = 30 * 24 * 3600
NOTES = {
    "firing": "Other hosts that share this folder may be affected too. Your next mail about it "
    "comes when it has ended on all of them.",
    "resolved": "No other host has an open alert about this change.",
}
_MAX_REMEMBERED = 500

# What each environment's changes led to. Hosts may have last seen it at different versions.
_Outcomes = dict[str, set[tuple[str, str]]]


class OwnerMailHistory:
    """The messages already sent to one owner on one channel."""

    def __init__(self, connection: Connection, channel: str, owner: str) -> None:
        sent = select(outbox.c.body).where(
            outbox.c.channel == channel,
            outbox.c.recipient == owner,
            outbox.c.alert_id.is_not(None),
            outbox.c.attempts > 0,
            outbox.c.sent_at > time.time() - REMEMBER_SECONDS,
        )
        latest_first = sent.order_by(outbox.c.sent_at.desc(), outbox.c.id.desc())
        self._sent = _parsed(connection.scalars(latest_first.limit(_MAX_REMEMBERED)))
        known = firing_rows(channel, owner).where(outbox.c.sent_at.is_not(None))
        self._open = _parsed(connection.scalars(known))

    def is_repeat(self, alert: Alert) -> bool:
        outcomes = _outcomes(alert)
        if not outcomes or not all(outcomes.values()):
            return False
        if alert.state == "resolved":
            return all(_is_open_elsewhere(alert, *item, self._open) for item in outcomes.items())
        # A change to a host, such as its driver, is always sent.
        return all(change.environment for change in alert.changes) and all(
            self._last_sent_is_firing(alert, *item) for item in outcomes.items()
        )

    def _last_sent_is_firing(self, alert: Alert, path: str, led_to: set[tuple[str, str]]) -> bool:
        about_it = (sent for sent, outcomes in self._sent if led_to & outcomes.get(path, set()))
        last = next(about_it, None)
        return last is not None and last.state == "firing" and last.host_id != alert.host_id


def may_recur(alert: Alert) -> bool:
    return any(_outcomes(alert).values())


def _is_open_elsewhere(
    alert: Alert, path: str, led_to: set[tuple[str, str]], others: list[tuple[Alert, _Outcomes]]
) -> bool:
    return any(
        other.host_id != alert.host_id and led_to & outcomes.get(path, set())
        for other, outcomes in others
    )


def _parsed(bodies: Iterable[bytes]) -> list[tuple[Alert, _Outcomes]]:
    return [(alert, _outcomes(alert)) for alert in map(Alert.FromString, bodies)]


def _outcomes(alert: Alert) -> _Outcomes:
    outcomes: _Outcomes = {verdict.environment: set() for verdict in alert.verdicts}
    for change in alert.changes:
        if change.environment and change.environment in outcomes and change.what not in DERIVED:
            outcomes[change.environment].add((change.what, change.after))
    return outcomes
