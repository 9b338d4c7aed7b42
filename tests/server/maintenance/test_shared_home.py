"""One environment on a home that several hosts mount."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import select

from gpufleet_proto import fleet_pb2 as pb
from gpufleet_server.notify import schedule, sender
from gpufleet_server.notify.registry import configured_channels
from gpufleet_server.settings import Groups, ServerSettings
from gpufleet_server.store.tables import outbox
from tests.server.maintenance.rig import BROKEN
from tests.server.notify.test_channels import Mailbox
from tests.support.services import wait_until
from tests.support.snapshots import OLD_CUDNN, TF, environment, snapshot

GOOD, BAD = environment(), environment("vision", TF, OLD_CUDNN)


@pytest.fixture
def mailbox(started, monkeypatch):
    monkeypatch.setattr(schedule, "GATHER_SECONDS", 0)
    return started(Mailbox())


def subjects(lab, mailbox, to="user1@lab.example"):
    """Wait until the outbox is empty, and return the subjects of the mail to one address."""

    def is_done():
        with lab.server.database.reading() as connection:
            return not connection.scalar(select(outbox.c.id).where(outbox.c.sent_at.is_(None)))

    wait_until(is_done)
    return [mail["Subject"].split(": ")[0].strip() for mail in mailbox.mails if mail["To"] == to]


def test_it_is_judged_for_each_host_and_its_owner_is_told_once_however_late_each_notices(
    new_lab, mailbox, receiver
):
    def each_sees(installed):
        for name, host in hosts.items():
            host.report(snapshot(installed, name=name, driver=drivers[name]))
            subjects(lab, mailbox)

    lab = new_lab(tables=mailbox.tables(), digest_window=0.01, webhook=receiver.url)
    drivers = {"a": "550.120", "b": "570.133.07", "old": BROKEN}
    hosts = {name: lab.host(snapshot(GOOD, name=name, driver=drivers[name])) for name in drivers}
    statuses = {v.host: v.status for v in lab.ask("ListVerdicts", pb.Selection())}
    assert statuses == {"a": "ok", "b": "ok", "old": "broken"}
    each_sees(BAD)
    assert subjects(lab, mailbox) == ["[gpufleet] a"]
    assert subjects(lab, mailbox, "admin@lab.example") == ["[gpufleet] a", "[gpufleet] b"]
    assert [body["host"] for body in receiver.bodies] == ["a", "b"]
    notes = [mail["To"] for mail in mailbox.mails if "that share this folder" in mail.get_content()]
    assert notes == ["user1@lab.example"]
    each_sees(GOOD)
    assert subjects(lab, mailbox) == ["[gpufleet] a", "[gpufleet] resolved"]
    # The same mistake again is news, and so is what happens to a host.
    hosts["b"].report(snapshot(BAD, name="b", driver=drivers["b"]))
    assert subjects(lab, mailbox)[2:] == ["[gpufleet] b"]
    hosts["a"].report(snapshot(GOOD, name="a", driver=BROKEN))
    assert subjects(lab, mailbox)[3:] == ["[gpufleet] a"]


def test_another_environment_that_breaks_the_same_way_is_news(new_lab, mailbox):
    lab = new_lab(tables=mailbox.tables(), digest_window=0.01)
    other = environment("speech"), environment("speech", TF, OLD_CUDNN)
    lab.host(snapshot(GOOD, name="a"), snapshot(BAD, name="a"))
    subjects(lab, mailbox)
    lab.host(snapshot(GOOD, other[0], name="b"), snapshot(BAD, other[1], name="b"))
    assert subjects(lab, mailbox) == ["[gpufleet] a", "[gpufleet] b"]


def test_many_senders_on_one_database_tell_the_owner_once(new_lab, mailbox, database_url):
    lab = new_lab(tables=mailbox.tables(), digest_window=0.01, database=database_url)
    settings = ServerSettings(lab.folder, "", "", tables=mailbox.tables())
    rival = sender.Sender(lab.server.database, *configured_channels(settings, Groups({})), 0.01)
    hosts = {f"ws-{n}": lab.host(snapshot(GOOD, name=f"ws-{n}")) for n in range(6)}

    def notice_and_send(name):
        hosts[name].report(snapshot(BAD, name=name))
        rival.send_what_is_due()

    with ThreadPoolExecutor(len(hosts)) as pool:
        list(pool.map(notice_and_send, hosts))
    assert len(subjects(lab, mailbox)) == 1
