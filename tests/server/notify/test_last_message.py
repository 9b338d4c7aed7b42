"""On every channel, a host's messages arrive in order and the last one matches its state."""

import html
import json
import logging
import random
import re
import socket
import ssl
import subprocess
import threading
import time
from contextlib import suppress
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import groupby

import pytest
from sqlalchemy import delete, func, select, update

from gpufleet_proto.fleet_pb2 import Silence
from gpufleet_server.alerts import rules
from gpufleet_server.notify import mail, silences, webhook
from gpufleet_server.notify.channel import DeliveryError
from gpufleet_server.notify.text import LEFT_OUT
from gpufleet_server.security.ca import CertificateAuthority
from gpufleet_server.settings import Groups
from gpufleet_server.store.tables import outbox
from tests.server.notify.test_channels import BAD, GOOD, Mailbox
from tests.server.stepped import WINDOW, SteppedServer
from tests.support.services import Receiver
from tests.support.snapshots import OLD_CUDNN, TF, environment, snapshot

ADMIN, DEPUTY, USER1, USER2 = (f"{n}@lab.example" for n in ("admin", "deputy", "user1", "user2"))


class FussyMailbox(Mailbox):
    full = ()

    async def handle_RCPT(self, _server, _session, envelope, address, _options):
        if address in self.full:
            return "450 Mailbox busy"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    def tables(self):
        return super().tables() | {
            "channel": [{"type": "mail", "to": [ADMIN, DEPUTY], "owners": True}]
        }

    def texts(self, to):
        """Return each mail to this address, as its subject and then its body."""
        own = (mail for mail in self.mails if mail["To"] == to)
        return [f"{mail['Subject'].strip()}\n{mail.get_content()}" for mail in own]


class Killed(BaseException):
    pass


@pytest.fixture
def new_server(tmp_path, monkeypatch, started):
    return lambda tables, url=None: started(SteppedServer(tmp_path, monkeypatch, tables, url))


@pytest.fixture
def mailbox(started):
    return started(FussyMailbox())


def channel(kind, url, **keys):
    return {"channel": [{"type": kind, "url": url, **keys}]}


def texts(receiver):
    return [body["text"].removeprefix("```\n").removesuffix("\n```") for body in receiver.bodies]


def state_of(text):
    return "resolved" if text.startswith("[gpufleet] resolved") else "firing"


def events_in(text):
    """Return each (host, alert id, state) in a mail or chat message."""
    matches = re.findall(r"^Host: (\S+)\. Since: .* Alert: (\w+)", text, re.M)
    matches += re.findall(r"^  (ws-\d) \((\w+)\): ", text, re.M)
    return [(host, alert_id, state_of(text)) for host, alert_id in dict.fromkeys(matches)]


def waiting(server):
    with server.database.reading() as connection:
        return connection.scalar(select(func.count()).where(outbox.c.sent_at.is_(None)))


def kill_while_sending(sender, monkeypatch, is_delivered):
    send = sender.channel.send

    def dying(*arguments):
        if is_delivered:
            send(*arguments)
        raise Killed

    with monkeypatch.context() as patch, suppress(Killed):
        patch.setattr(sender.channel, "send", dying)
        sender.send_what_is_due()


@pytest.mark.parametrize("seed", range(4))
def test_order_holds_through_kills_and_outages(new_server, started, mailbox, monkeypatch, seed):
    rng, hook, chat = random.Random(seed), started(Receiver()), started(Receiver())
    tables = mailbox.tables()
    tables["channel"] += [{"type": "webhook", "url": hook.url}, {"type": "chat", "url": chat.url}]
    server, names, has_silences = new_server(tables), ["ws-1", "ws-2", "ws-3"], seed % 2
    # user1 has an environment of its own on each host, and user2 one that they share.
    builds = {
        (name, owner, is_broken): environment(path, TF, *[OLD_CUDNN] * is_broken, owner=owner)
        for name in names
        for owner, path in (("user1", f"on-{name}"), ("user2", "shared"))
        for is_broken in (False, True)
    }
    broken, events = set(), {}

    def report(name):
        own = [builds[name, owner, (name, owner) in broken] for owner in ("user1", "user2")]
        server.report(snapshot(*own, name=name))

    for name in names:
        report(name)
    for _ in range(70):
        name, action = rng.choice(names), rng.random()
        if action < 0.35:
            broken ^= {(name, rng.choice(["user1", "user2"]))}
            report(name)
        elif action < 0.45:
            hook.status, chat.status = rng.choices([200, 200, 500], k=2)
            mailbox.full = rng.sample([ADMIN, DEPUTY, USER1, USER2], rng.randrange(3))
        elif action < 0.6:
            kill_while_sending(rng.choice(server.senders), monkeypatch, rng.random() < 0.5)
        elif action < 0.67 and has_silences:
            owner = rng.choice(["", "user1", "user2"])
            silence = Silence(host=name, owner=owner, reason="-", ends=int(time.time()) + 200)
            with server.database.writing() as connection:
                silences.create(connection, silence, Groups({}))
        else:
            server.send(1, rng.choice([1, 3, 3, 40, WINDOW]))
        for alert in server.alerts():
            events.setdefault((alert.host, alert.id[:8], alert.state), alert.verdicts[0].owner)
    hook.status, chat.status, mailbox.full = 200, 200, ()
    for _ in range(100):
        if waiting(server):
            server.send(1, 2 * WINDOW)
    assert not waiting(server)

    still_open = {alert.id[:8] for alert in server.alerts() if alert.state == "firing"}
    assert len(still_open) == len(broken)
    written = {to: mailbox.texts(to) for to in (ADMIN, DEPUTY, USER1)} | {"chat": texts(chat)}
    received = {to: [news for text in written[to] for news in events_in(text)] for to in written}
    received["webhook"] = [(body["host"], body["id"][:8], body["state"]) for body in hook.bodies]
    for to, news in received.items():
        for name in names:
            owed = [e for e in events if e[0] == name and (to != USER1 or events[e] == "user1")]
            delivered = [event for event, _ in groupby(event for event in news if event[0] == name)]
            assert has_silences or delivered == owed, to
            last_states = {alert_id: state for _, alert_id, state in delivered}
            firing = {alert_id for alert_id, state in last_states.items() if state == "firing"}
            assert firing == still_open & {alert_id for _, alert_id, _ in owed}, to
            about_it = [t for t in written.get(to, []) if any(n[0] == name for n in events_in(t))]
            if about_it and state_of(about_it[-1]) == "resolved":
                assert all(f"Still open on {name} ({i})" in about_it[-1] for i in firing), to
    is_shared_broken = any(owner == "user2" for _, owner in broken)
    last = [state_of(text) for text in mailbox.texts(USER2)][-1:] or ["resolved"]
    assert last == ["firing" if is_shared_broken else "resolved"]


def test_a_host_that_breaks_again_does_not_wait_for_the_digest(new_server, receiver, database_url):
    server = new_server(channel("chat", receiver.url), database_url)
    server.report(snapshot(GOOD))
    for installed in (BAD, GOOD, BAD, GOOD, BAD):
        server.report(snapshot(installed))
        server.send()
    assert [*map(state_of, texts(receiver))] == ["firing", "resolved"] * 2 + ["firing"]


def test_a_report_that_fixes_and_breaks_ends_on_firing(new_server, receiver):
    server = new_server(channel("webhook", receiver.url))
    other = environment("other"), environment("other", TF, OLD_CUDNN)
    server.report(snapshot(GOOD, other[0]), snapshot(BAD, other[0]), snapshot(GOOD, other[1]))
    server.send()
    assert [body["state"] for body in receiver.bodies] == ["firing", "resolved", "firing"]


def test_a_full_mailbox_is_tried_again_alone(new_server, mailbox):
    server, mailbox.full = new_server(mailbox.tables()), [DEPUTY]
    server.report(snapshot(GOOD), snapshot(BAD), snapshot(GOOD))
    server.send()
    assert (len(mailbox.texts(ADMIN)), len(mailbox.texts(DEPUTY))) == (2, 0)
    mailbox.full = []
    server.send(seconds=WINDOW)
    for to in (ADMIN, DEPUTY):
        assert [*map(state_of, mailbox.texts(to))] == ["firing", "resolved"]


def test_mail_queued_with_no_recipient_goes_to_each_admin_in_order(
    new_server, mailbox, database_url
):
    server = new_server(mailbox.tables(), database_url)
    server.report(snapshot(GOOD), snapshot(BAD))
    with server.database.writing() as connection:
        connection.execute(delete(outbox).where(outbox.c.recipient.endswith(DEPUTY)))
        to_admins = update(outbox).where(outbox.c.recipient.endswith(ADMIN))
        connection.execute(to_admins.values(recipient=""))
    server.report(snapshot(GOOD))
    server.send()
    for to in (ADMIN, DEPUTY, USER1):
        assert [*map(state_of, mailbox.texts(to))] == ["firing", "resolved"]


def test_an_owner_is_notified_of_the_fix_though_one_hosts_alert_was_accepted(new_server, mailbox):
    server = new_server(mailbox.tables())
    for name in "abc":
        server.report(snapshot(GOOD, name=name), snapshot(BAD, name=name))
        server.send(seconds=WINDOW)
    server.accept(server.alerts()[0])
    for name in "abc":
        server.send(seconds=WINDOW)
        assert len(mailbox.texts(USER1)) == 1
        server.report(snapshot(GOOD, name=name))
    server.send(seconds=WINDOW)
    _, ending = mailbox.texts(USER1)
    assert (state_of(ending), ": mended." in ending) == ("resolved", True)


def test_an_owners_mail_has_their_own_undo_and_nothing_that_needs_an_admin(new_server, mailbox):
    server = new_server(mailbox.tables())
    good, bad = (environment("other", TF, *more, owner="user2") for more in ([], [OLD_CUDNN]))
    server.report(snapshot(GOOD, good), snapshot(BAD, bad))
    server.send()
    (text,) = mailbox.texts(USER1)
    assert f"{GOOD.path}/bin/python -m pip install --force-reinstall" in text
    assert ("user2" in text, "alerts accept" in text) == (False, False)
    assert "alerts accept" in mailbox.texts(ADMIN)[0]


@pytest.mark.parametrize("kind", ["slack", "markdown"])
@pytest.mark.parametrize(
    "name", ["x`;touch PWNED;`y", "a&b<2 &amp; c>d", "it's", "x```y", "<!here>", "<a|b>"]
)
def test_chat_carries_a_command_exactly_or_not_at_all(new_server, receiver, tmp_path, kind, name):
    server = new_server(channel("chat", receiver.url, format=kind))
    server.report(snapshot(environment(name)), snapshot(environment(name, TF, OLD_CUDNN)))
    server.send()
    (sent,), (alert,) = texts(receiver), server.alerts()
    assert not re.search("```|<[!@#]|<[^<>\n]*\\|", sent)
    shown = html.unescape(sent) if kind == "slack" else sent
    assert "9.3.0.75 -> 9.1.0.70" in shown
    commands = [line[4:] for line in shown.splitlines() if line.startswith("    ")]
    if "```" in name or (kind == "markdown" and name.startswith("<")):
        assert commands == [LEFT_OUT] * 2
        return
    assert commands == [*alert.verdicts[0].findings[0].commands, *alert.rollback]
    for command in commands:
        echo = ["bash", "-c", f"printf '%s\\n' {command}"]
        words = subprocess.run(echo, cwd=tmp_path, capture_output=True, text=True, check=True)
        assert words.stdout.startswith(f"/home/user1/{name}/bin/python\n")


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_holds_the_whole_channel(new_server, as_date):
    calls = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            calls.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["host"])
            self.send_response(429 if len(calls) == 1 else 200)
            later = formatdate(time.time() + 1000, usegmt=True)
            self.send_header("Retry-After", later if as_date else "1000")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.02,), daemon=True).start()
        server = new_server(channel("webhook", f"http://127.0.0.1:{http.server_port}/"))
        for name in "ab":
            server.report(snapshot(GOOD, name=name), snapshot(BAD, name=name))
            server.send(seconds=100)
        calls_while_paused = list(calls)
        server.send(seconds=100)
        http.shutdown()
    assert (calls_while_paused, sorted(calls)) == (["a"], ["a", "a", "b"])


@pytest.mark.parametrize("kind", ["webhook", "mail"])
def test_one_deadline_covers_a_receiver_that_answers_a_byte_at_a_time(
    new_server, monkeypatch, kind
):
    def trickle():
        connection, _ = listener.accept()
        with connection, suppress(OSError):
            while True:
                connection.sendall(b"2")
                time.sleep(0.02)

    monkeypatch.setattr(webhook, "TIMEOUT_SECONDS", 1)
    monkeypatch.setattr(mail, "TIMEOUT_SECONDS", 0.5)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=trickle, daemon=True).start()
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        tables = channel("webhook", f"http://{address}/")
        if kind == "mail":
            smtp = {"server": address, "security": "none", "from": ADMIN}
            tables = {"smtp": smtp, "channel": [{"type": "mail", "to": ADMIN}]}
        server = new_server(tables)
        server.report(snapshot(GOOD), snapshot(BAD))
        with pytest.raises(DeliveryError, match="no full answer within 1 s"):
            server.alert_context.channels[0].send("", server.alerts())


@pytest.mark.parametrize("is_trusted", [True, False])
def test_tls_from_the_first_byte_checks_the_certificate(
    new_server, started, tmp_path, monkeypatch, is_trusted
):
    authority = CertificateAuthority(tmp_path / "ca")
    (tmp_path / "both.pem").write_bytes(b"".join(authority.server_identity(["127.0.0.1"])))
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(tmp_path / "both.pem")
    mailbox, hook = started(Mailbox(ssl_context=context)), started(Receiver())
    hook._server.socket = context.wrap_socket(hook._server.socket, server_side=True)
    if is_trusted:
        monkeypatch.setenv("SSL_CERT_FILE", str(authority.certificate_file))
    tables = mailbox.tables(security="tls")
    tables["channel"].append({"type": "webhook", "url": hook.url.replace("http", "https")})
    server = new_server(tables)
    server.report(snapshot(), snapshot(driver="570.133.07", module="550.120"))
    server.send(1)
    assert (len(mailbox.mails), len(hook.bodies)) == (is_trusted, is_trusted)


def test_a_message_that_is_always_rejected_does_not_block_its_host_for_days(new_server, receiver):
    server, receiver.status = new_server(channel("webhook", receiver.url)), 400
    server.report(snapshot(GOOD), snapshot(BAD), snapshot(GOOD), snapshot(BAD))
    server.send(rounds=80, seconds=400)
    receiver.status = 200
    server.send(seconds=400)
    assert [body["id"] for body in receiver.bodies] == [server.alerts()[-1].id]


def test_an_alert_is_logged_only_once_it_is_stored(new_server, monkeypatch, caplog):
    server = new_server({})
    server.report(snapshot(GOOD))
    with monkeypatch.context() as patch:
        patch.setattr(rules, "RULES", [*rules.RULES, lambda *_: 1 / 0])
        with pytest.raises(ZeroDivisionError):
            server.report(snapshot(BAD))
    server.report(snapshot(BAD))
    logged = [r.getMessage() for r in caplog.records if r.levelno == logging.WARNING]
    assert [line.split()[1] for line in logged] == [server.alerts()[0].id[:8]]


def test_nothing_is_held_back_once_a_fast_clock_is_corrected(new_server, receiver, database_url):
    server = new_server(channel("chat", receiver.url), database_url)
    server.move_clock(7200)
    server.watch.sweep()
    server.report(snapshot(GOOD), snapshot(BAD))
    with server.database.writing() as connection:
        brief, ended = (
            Silence(host="*", reason="-", ends=int(time.time()) + s) for s in (30, 9999)
        )
        silences.create(connection, brief, Groups({}))
        silences.end(connection, silences.create(connection, ended, Groups({})).id)
    server.move_clock(-7200)
    for _ in range(10):
        server.watch.sweep()
        server.send(1, 30)
    assert server.states() == [("incompatible-upgrade", "firing"), ("agent-silent", "firing")]
    assert ["agent-silent" in text for text in texts(receiver)] == [False, True]
    server.report(snapshot(GOOD), snapshot(BAD))
    assert all(max(alert.started, alert.ended) <= time.time() for alert in server.alerts())


def test_a_lease_that_another_server_has_begun_takes_nothing(new_server, receiver, database_url):
    server = new_server({"channel": [{"type": "webhook", "url": receiver.url}]}, database_url)
    server.report(snapshot(GOOD), snapshot(BAD), snapshot(GOOD))
    (sender,) = server.senders
    assert [sender._lease(ids) for ids in ([1], [1, 2], [2])] == [True, False, True]
