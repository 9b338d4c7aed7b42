"""Mail to the admins and, if asked, to each environment's owner."""

import re
import smtplib
import ssl
from collections.abc import Iterator, Mapping, Sequence
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from typing import Any

from gpufleet_proto.fleet_pb2 import Alert
from gpufleet_proto.tokens import split_address
from gpufleet_server.notify import repeats
from gpufleet_server.notify.channel import TIMEOUT_SECONDS, Channel, DeliveryError
from gpufleet_server.notify.wording import message
from gpufleet_server.settings import Table

_SECURITY = ("starttls", "tls", "none")


class Mail(Channel):
    type = "mail"
    keys = ("to", "owners")

    def __init__(self, name: str, table: Table, shared: Mapping[str, Any]) -> None:
        super().__init__(name, table, shared)
        smtp = Table(
            "[smtp]", shared.get("smtp", {}), ("server", "security", "user", "password", "from")
        )
        self._host, self._port = split_address(smtp.text("server"))
        self._security = smtp.text("security", "starttls").lower()
        if self._security not in _SECURITY:
            raise smtp.error(f"needs 'security' as one of {', '.join(_SECURITY)}.")
        self._login = smtp.text("user", ""), smtp.text("password", "")
        self._sender = _address(smtp, smtp.text("from"))
        self._admins = [_address(table, one) for one in table.texts("to")]
        owners = Table("[owners]", shared.get("owners", {}) if table.flag("owners") else {})
        self._owners = {owner: _address(owners, owners.text(owner)) for owner in owners.content}
        if not self._admins and not self._owners:
            raise table.error("needs 'to', or 'owners = true' with an [owners] table.")

    def addressed(self, alert: Alert) -> Iterator[tuple[str, Alert]]:
        if self._admins:
            yield "", alert
        for owner in sorted({verdict.owner for verdict in alert.verdicts} & self._owners.keys()):
            yield owner, _as_seen_by(owner, alert)

    def send(self, recipient: str, alerts: Sequence[Alert]) -> None:
        # A test goes to the admins; where there are none, to the sender and not to every owner.
        to = [self._owners.get(recipient, "")] if recipient else self._admins or [self._sender]
        if not all(to):
            return
        mail = EmailMessage()
        subject, body = message(alerts)
        if recipient and alerts[0].state == "firing" and repeats.may_recur(alerts[0]):
            body += f"\n{repeats.NOTE}\n"
        mail["Subject"], mail["From"], mail["To"] = subject[:200], self._sender, ", ".join(to)
        mail["Date"], mail["Auto-Submitted"] = formatdate(), "auto-generated"
        mail["Message-ID"] = make_msgid(domain=self._sender.rpartition("@")[2])
        mail.set_content(body, cte="quoted-printable")
        try:
            with self._connect() as server:
                if self._security == "starttls":
                    server.starttls(context=ssl.create_default_context())
                if self._login[0]:
                    server.login(*self._login)
                server.send_message(mail)
        except (OSError, UnicodeError) as error:
            raise DeliveryError(f"SMTP: {error}") from None

    def _connect(self) -> smtplib.SMTP:
        # Naming ourselves spares smtplib a reverse look-up that can take as long as the timeout.
        place = (self._host, self._port, self._sender.rpartition("@")[2])
        if self._security == "tls":
            return smtplib.SMTP_SSL(
                *place, timeout=TIMEOUT_SECONDS, context=ssl.create_default_context()
            )
        return smtplib.SMTP(*place, timeout=TIMEOUT_SECONDS)


def _address(table: Table, text: str) -> str:
    if not re.fullmatch(r"[\w.+=%'-]+@[\w.-]+", text.strip(), re.ASCII):
        raise table.error(f"has '{text}', which is not a mail address like name@example.org.")
    return text.strip()


def _as_seen_by(owner: str, alert: Alert) -> Alert:
    """Other people's environments are no business of this owner's."""
    verdicts = [verdict for verdict in alert.verdicts if verdict.owner == owner]
    visible = {"", *(verdict.environment for verdict in verdicts)}
    own = Alert()
    own.CopyFrom(alert)
    for field in ("verdicts", "changes", "transactions"):
        own.ClearField(field)
    own.verdicts.extend(verdicts)
    own.changes.extend(one for one in alert.changes if one.environment in visible)
    own.transactions.extend(one for one in alert.transactions if one.environment in visible)
    if len(verdicts) < len(alert.verdicts):
        own.ClearField("rollback")
        own.summary = (
            f"Affected: {', '.join(dict.fromkeys(one.environment_name for one in verdicts))}."
        )
    return own
