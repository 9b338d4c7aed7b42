"""Mail to the admins and, if asked, to each environment's owner."""

import re
import smtplib
import socket
import ssl
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from typing import Any

from gpufleet_proto.fleet_pb2 import Alert, Notice
from gpufleet_proto.tokens import split_address
from gpufleet_proto.verdicts_pb2 import Verdict
from gpufleet_server.notify import deduplication
from gpufleet_server.notify.alert_size import without_lists
from gpufleet_server.notify.channel import TIMEOUT_SECONDS, Channel, DeliveryError
from gpufleet_server.notify.deadline import Deadline
from gpufleet_server.notify.text import Wording
from gpufleet_server.notify.weekly_time import weekly_time
from gpufleet_server.settings import Table

# No user's name has a colon.
_ADMIN = "to:"


class _Smtp(smtplib.SMTP):
    """Connects under a deadline, and with TLS from the start if given a context."""

    def __init__(
        self, host: str, port: int, own_name: str, deadline: Deadline, tls: ssl.SSLContext | None
    ) -> None:
        self._deadline, self._tls = deadline, tls
        super().__init__(host, port, own_name)

    def _get_socket(self, host: str, port: int, _timeout: float) -> socket.socket:
        connection = self._deadline.connect((host, port))
        return self._tls.wrap_socket(connection, server_hostname=host) if self._tls else connection


class Mail(Channel):
    type = "mail"
    keys = ("to", "owners", "weekly")

    def __init__(self, name: str, table: Table, shared: Mapping[str, Any]) -> None:
        super().__init__(name, table, shared)
        smtp = Table(
            "[smtp]", shared.get("smtp", {}), ("server", "security", "user", "password", "from")
        )
        self._host, self._port = split_address(smtp.text("server"))
        self._security = smtp.choice("security", ("starttls", "tls", "none"), "starttls")
        self._login = smtp.text("user", ""), smtp.text("password", "")
        self._sender = _address(smtp, smtp.text("from"))
        self._admins = [_address(table, text) for text in table.texts("to")]
        owners = Table("[owners]", shared.get("owners", {}) if table.flag("owners") else {})
        self.owners = {owner: _address(owners, owners.text(owner)) for owner in owners.content}
        if not self._admins and not self.owners:
            raise table.error("needs 'to', or 'owners = true' with an [owners] table.")
        self.weekly = weekly_time(table, "weekly")
        if self.weekly and not self._admins:
            raise table.error("needs 'to', for its weekly status.")
        # Each admin gets a mail of their own, so that one full mailbox is retried alone.
        self.audience = [f"{_ADMIN}{address}" for address in dict.fromkeys(self._admins)]

    def for_owners(
        self, alert: Alert, rollback: Mapping[str, list[str]]
    ) -> Iterator[tuple[str, Alert]]:
        by_owner: dict[str, list[Verdict]] = {}
        for verdict in alert.verdicts:
            # Docker's images are all root's, so those who ran one are told too.
            for owner in self.owners.keys() & {verdict.owner, *verdict.users}:
                by_owner.setdefault(owner, []).append(verdict)
        for owner, verdicts in sorted(by_owner.items()):
            yield owner, _as_seen_by_owner(alert, verdicts, rollback)

    def send(
        self, recipient: str, alerts: Sequence[Alert], still_open: Sequence[Alert] = ()
    ) -> None:
        is_owner = recipient in self.owners
        subject, parts = Wording(is_for_owner=is_owner).message(alerts, still_open)
        if is_owner and deduplication.may_recur(alerts[0]) and not still_open:
            parts += ["", deduplication.NOTES[alerts[0].state]]
        self.send_notice(recipient, Notice(subject=subject, text="\n".join(parts)))

    def send_notice(self, recipient: str, notice: Notice) -> None:
        if recipient in self.owners:
            to = [self.owners[recipient]]
        elif recipient in self.audience:
            to = [recipient.removeprefix(_ADMIN)]
        elif not recipient:
            # A test. Where there is no admin, it goes to the sender and not to every owner.
            to = self._admins or [self._sender]
        else:
            return  # The settings no longer name them.
        mail = EmailMessage()
        mail["Subject"], mail["From"], mail["To"] = notice.subject, self._sender, ", ".join(to)
        mail["Date"], mail["Auto-Submitted"] = formatdate(), "auto-generated"
        mail["Message-ID"] = make_msgid(domain=self._sender.rpartition("@")[2])
        mail.set_content(notice.text + "\n", cte="quoted-printable")
        with Deadline(2 * TIMEOUT_SECONDS) as deadline:
            try:
                self._submit(mail, deadline)
            except (OSError, UnicodeError) as error:
                is_rejected = isinstance(error, smtplib.SMTPDataError) and error.smtp_code >= 500
                reason = f"SMTP: {deadline.reason_for(error)}"
                raise DeliveryError(reason, rejects_content=is_rejected) from None

    def _submit(self, mail: EmailMessage, deadline: Deadline) -> None:
        tls = ssl.create_default_context() if self._security == "tls" else None
        # Naming ourselves spares smtplib a reverse look-up that can take as long as the timeout.
        own_name = self._sender.rpartition("@")[2]
        with closing(_Smtp(self._host, self._port, own_name, deadline, tls)) as server:
            if self._security == "starttls":
                server.starttls(context=ssl.create_default_context())
            if self._login[0]:
                server.login(*self._login)
            if refused := server.send_message(mail):
                raise smtplib.SMTPRecipientsRefused(refused)
            # The mail has been accepted, so a failure now does not matter.
            with suppress(OSError):
                server.quit()


def _address(table: Table, text: str) -> str:
    if not re.fullmatch(r"[\w.+=%'-]+@[\w.-]+", text.strip(), re.ASCII):
        raise table.error(f"has '{text}', which is not a mail address like name@example.org.")
    return text.strip()


def _as_seen_by_owner(
    alert: Alert, verdicts: list[Verdict], rollback: Mapping[str, list[str]]
) -> Alert:
    """Return a copy of the alert without other people's environments and jobs."""
    paths = dict.fromkeys(["", *(verdict.environment for verdict in verdicts)])
    own = without_lists(alert)
    own.ClearField("users")
    own.verdicts.extend(verdicts)
    own.changes.extend(change for change in alert.changes if change.environment in paths)
    own.transactions.extend(run for run in alert.transactions if run.environment in paths)
    own.rollback.extend(step for path in paths for step in rollback.get(path, ()))
    if len(verdicts) < len(alert.verdicts):
        names = dict.fromkeys(verdict.environment_name for verdict in verdicts)
        own.summary = f"Affected: {', '.join(names)}."
    return own
