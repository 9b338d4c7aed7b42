import email
import email.policy
import ssl
import time

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from gpufleet_proto import fleet_pb2 as pb
from gpufleet_proto.errors import InputError
from gpufleet_server.security.ca import CertificateAuthority
from tests.support.services import Receiver, free_address, wait_until
from tests.support.snapshots import OLD_CUDNN, TF, environment, snapshot

GOOD, BAD = environment(), environment("vision", TF, OLD_CUDNN)


class Mailbox:
    def __init__(self, **options):
        self.mails, self.address = [], free_address()
        self._smtp = Controller(self, "127.0.0.1", int(self.address.partition(":")[2]), **options)
        self._smtp.start()

    async def handle_DATA(self, _server, _session, envelope):
        self.mails.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"

    def tables(self, **smtp):
        return {
            "smtp": {
                "server": self.address,
                "security": "none",
                "from": "gpufleet@lab.example",
                **smtp,
            },
            "owners": {"user1": "user1@lab.example", "user2": "user2@lab.example"},
            "channel": [{"type": "mail", "to": "admin@lab.example", "owners": True}],
        }

    def close(self):
        self._smtp.stop()


def silence(lab, seconds=3600, **matcher):
    return lab.ask(
        "CreateSilence", pb.Silence(reason="testing", ends=int(time.time()) + seconds, **matcher)
    )[0]


def test_the_webhook_gets_the_contracts_body_and_then_the_same_id_resolved(
    new_lab, receiver, database_url
):
    lab = new_lab(webhook=receiver.url, database=database_url)
    lab.host(
        *(snapshot(GOOD, driver=driver) for driver in ("535.183.01", "470.256.02", "535.183.01"))
    )
    firing, resolved = receiver.wait_for(2)
    assert (firing["kind"], firing["state"], firing["host"]) == (
        "incompatible-upgrade",
        "firing",
        "ws-07",
    )
    assert firing["changes"] == [
        {"what": "driver", "from": "535.183.01", "to": "470.256.02", "environment": None}
    ]
    assert firing["verdicts"][0]["findings"][0]["cause"] == "driver-too-old"
    assert (resolved["id"], resolved["state"]) == (firing["id"], "resolved")


@pytest.mark.parametrize("status", [500, 302])
def test_messages_wait_in_order_for_a_receiver_that_is_down_and_through_a_restart(
    new_lab, receiver, status
):
    receiver.status = status
    lab = new_lab(webhook=receiver.url)
    lab.host(snapshot(GOOD), snapshot(BAD), snapshot(GOOD))
    wait_until(lambda: receiver.refused)
    lab.restart()
    receiver.status = 200
    assert [body["state"] for body in receiver.wait_for(2)] == ["firing", "resolved"]


def test_mail_goes_to_the_admin_and_to_each_owner_about_their_own(new_lab, started):
    mailbox = started(Mailbox())
    installed = [
        environment(f"of-{owner}", owner=owner) for owner in ("user1", "user2", "unmapped")
    ]
    new_lab(tables=mailbox.tables()).host(
        snapshot(*installed), snapshot(*installed, driver="470.256.02")
    )
    wait_until(lambda: len(mailbox.mails) == 3)
    bodies = {mail["To"].partition("@")[0]: mail.get_content() for mail in mailbox.mails}
    owners_named = {
        to: [env.owner for env in installed if env.path in body] for to, body in bodies.items()
    }
    assert owners_named == {
        "admin": ["user1", "user2", "unmapped"],
        "user1": ["user1"],
        "user2": ["user2"],
    }
    assert all(
        "driver: 550.120 -> 470.256.02" in body and "Fix: " in body for body in bodies.values()
    )


def test_mail_can_use_starttls_and_a_login_and_checks_the_certificate(
    new_lab, started, tmp_path, monkeypatch
):
    authority = CertificateAuthority(tmp_path / "ca")
    (tmp_path / "smtp.pem").write_bytes(b"".join(authority.server_identity(["127.0.0.1"])))
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(tmp_path / "smtp.pem")

    def check(_server, _session, _envelope, _mechanism, login):
        return AuthResult(success=(login.login, login.password) == (b"lab", b"secret"))

    mailbox = started(
        Mailbox(tls_context=context, require_starttls=True, authenticator=check, auth_required=True)
    )
    lab = new_lab(tables=mailbox.tables(security="starttls", user="lab", password="secret"))
    assert "certificate verify failed" in lab.ask("TestChannels", pb.TestChannelsRequest())[0].error
    monkeypatch.setenv("SSL_CERT_FILE", str(authority.certificate_file))
    assert not lab.ask("TestChannels", pb.TestChannelsRequest())[0].error
    assert [mail["To"] for mail in mailbox.mails] == ["admin@lab.example"]


def test_one_upgrade_on_200_hosts_is_a_digest_in_chat_and_mail_but_not_on_the_webhook(
    new_lab, started, receiver
):
    mailbox, chat = started(Mailbox()), started(Receiver())
    tables = mailbox.tables()
    tables["channel"].append({"type": "chat", "url": chat.url})
    settings = {"webhook": receiver.url, "tables": tables, "digest_window": 3600}
    lab = new_lab(**settings)
    names = [f"ws-{number:03}" for number in range(200)]
    for name in names:
        host = lab.host(
            snapshot(name=name), snapshot(name=name, driver="570.133.07", module="550.120")
        )
        host.close()
    wait_until(lambda: chat.bodies and mailbox.mails)
    assert len(receiver.wait_for(200)) == 200
    assert (len(chat.bodies), len(mailbox.mails)) == (1, 1)

    lab.close()
    new_lab(**settings | {"digest_window": 0.1})
    wait_until(
        lambda: all(any(name in mail.get_content() for mail in mailbox.mails) for name in names)
    )
    wait_until(lambda: all(any(name in body["text"] for body in chat.bodies) for name in names))
    assert len(chat.bodies) <= 2
    assert len(mailbox.mails) <= 2


def test_another_upgrade_does_not_wait_for_the_digest(new_lab, receiver):
    lab = new_lab(tables={"channel": {"type": "chat", "url": receiver.url}}, digest_window=3600)
    lab.host(snapshot(GOOD, name="one"), snapshot(GOOD, name="one", driver="470.256.02"))
    receiver.wait_for(1)
    lab.host(snapshot(GOOD, name="two"), snapshot(BAD, name="two"))
    assert (
        "two: A change broke vision: nvidia-cudnn-cu12 9.3.0.75 to 9.1.0.70"
        in receiver.wait_for(2)[1]["text"]
    )


def test_a_users_text_stays_text_in_chat_and_mail(new_lab, started, receiver):
    mailbox, name = started(Mailbox()), "```<!channel>\nBcc: other@lab.example 实验"
    tables = mailbox.tables()
    tables["channel"] = [
        {"type": "mail", "to": "admin@lab.example"},
        {"type": "chat", "url": receiver.url},
    ]
    new_lab(tables=tables).host(snapshot(GOOD, name=name), snapshot(BAD, name=name))
    text = receiver.wait_for(1)[0]["text"]
    assert ("<" in text, text.count("```")) == (False, 2)
    (mail,) = wait_until(lambda: mailbox.mails)
    assert mail["Bcc"] is None
    assert "<!channel>\\nBcc: other@lab.example 实验" in mail["Subject"]


def test_groups_route_alerts_and_narrow_queries(new_lab, started):
    room, everything = started(Receiver()), started(Receiver())
    channels = [{"type": "webhook", "name": "room", "url": room.url, "groups": ["room-1"]}]
    lab = new_lab(
        webhook=everything.url, tables={"groups": {"room-1": ["WS-1*"]}, "channel": channels}
    )
    for name in ("ws-20", "ws-10"):
        lab.host(snapshot(GOOD, name=name), snapshot(BAD, name=name))
    everything.wait_for(2)
    assert [(body["host"], body["groups"]) for body in room.wait_for(1)] == [("ws-10", ["room-1"])]
    assert [host.name for host in lab.ask("ListHosts", pb.Selection(groups=["room-1"]))] == [
        "ws-10"
    ]


def test_a_silence_holds_an_alert_back_and_drops_one_that_ends_meanwhile(
    new_lab, receiver, database_url
):
    lab = new_lab(webhook=receiver.url, database=database_url)
    brief = lab.host(snapshot(GOOD, name="quiet-brief"))
    quiet = silence(lab, host="quiet-*")
    brief.report(snapshot(BAD, name="quiet-brief"), snapshot(GOOD, name="quiet-brief"))
    for name in ("quiet-lasting", "loud"):
        lab.host(snapshot(GOOD, name=name), snapshot(BAD, name=name))
    assert [body["host"] for body in receiver.wait_for(1)] == ["loud"]
    assert [labels["hostname"] for labels in lab.series("gpufleet_alert_silenced")] == [
        "quiet-lasting"
    ]
    lab.ask("EndSilence", pb.EndSilenceRequest(id=quiet.id))
    assert [body["host"] for body in receiver.wait_for(2)] == ["loud", "quiet-lasting"]


def test_a_silence_on_one_owner_does_not_hide_anothers_trouble(new_lab):
    lab = new_lab()
    installed = GOOD, environment("other", owner="user2")
    lab.host(snapshot(*installed), snapshot(*installed, driver="470.256.02"))
    silence(lab, owner="user1")
    assert not lab.alerts()[0].silenced
    silence(lab, environment="oth*", kind="incompatible-upgrade")
    assert lab.alerts()[0].silenced


@pytest.mark.parametrize(
    "parts", [{}, {"host": "*", "seconds": -5}, {"kind": "upgrade"}, {"group": "nowhere"}]
)
def test_a_silence_needs_a_real_matcher_and_an_end(new_lab, parts):
    with pytest.raises(InputError):
        silence(new_lab(), **parts)


@pytest.mark.parametrize(
    ("tables", "complaint"),
    [
        ({"channel": [{"type": "pager"}]}, "one of webhook, chat, mail"),
        ({"channel": [{"type": "chat", "ulr": "x"}]}, "Did you mean 'url'"),
        ({"channel": [{"type": "chat", "url": "file:///etc/passwd"}]}, "https://HOST/PATH"),
        ({"channel": [{"type": "mail", "to": "a@lab.example"}]}, "needs 'server'"),
        (
            {"channel": [{"type": "chat", "url": "http://127.0.0.1/", "groups": "x"}]},
            "no group 'x'",
        ),
        ({"groups": {"room": [1]}}, "list of text"),
    ],
)
def test_a_malformed_channel_stops_the_server_at_start(new_lab, tables, complaint):
    with pytest.raises(InputError, match=complaint):
        new_lab(tables=tables)
