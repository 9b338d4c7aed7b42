"""Many hosts at once: nothing is lost, doubled or shut out."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

from sqlalchemy.exc import OperationalError

from gpufleet_proto import fleet_pb2 as pb
from gpufleet_server import pacing, starting_review
from gpufleet_server import server as server_module
from gpufleet_server.notify.channel import DeliveryError
from gpufleet_server.notify.webhook import Webhook
from gpufleet_server.rpc import agent_service
from tests.support.services import wait_until
from tests.support.snapshots import environment, snapshot


def facts(number, driver="550.120"):
    return snapshot(environment(), name=f"ws-{number}", driver=driver)


def test_reports_and_heartbeats_that_come_together_are_all_taken(new_lab, receiver, database_url):
    lab = new_lab(webhook=receiver.url, database=database_url)
    hosts = [lab.host(facts(number)) for number in range(24)]

    def act(number):
        if number % 2:
            hosts[number].report(facts(number, "470.256.02"))
        for _ in range(3):
            hosts[number].beat()

    with ThreadPoolExecutor(24) as pool:
        list(pool.map(act, range(24)))
    broken = sorted(f"ws-{number}" for number in range(1, 24, 2))
    assert sorted(one.host for one in lab.alerts()) == broken
    assert sorted(one["host"] for one in receiver.wait_for(12)) == broken


def test_reports_that_are_stuck_hold_up_neither_heartbeats_nor_other_reports(new_lab, monkeypatch):
    monkeypatch.setattr(server_module, "THREADS", 2)
    monkeypatch.setattr(pacing, "MAX_WAIT_SECONDS", 0.2)
    lab, stuck, release = new_lab(), [], threading.Event()
    *slow, other = [lab.host(facts(number)) for number in range(4)]
    ingest = agent_service.ingest.ingest

    def hanging(database, ledgers, host_id, report):
        if report.snapshot.host.name != "ws-3":
            stuck.append(host_id)
            release.wait(60)
        return ingest(database, ledgers, host_id, report)

    monkeypatch.setattr(agent_service.ingest, "ingest", hanging)
    with ThreadPoolExecutor(3) as pool:
        sent = [pool.submit(one.report, facts(n, "470.256.02")) for n, one in enumerate(slow)]
        try:
            wait_until(lambda: len(stuck) == 3)
            other.beat()
            other.report(facts(3, "470.256.02"))
            assert [one.host for one in lab.alerts()] == ["ws-3"]
        finally:
            release.set()
    assert [one.exception() for one in sent] == [None] * 3
    assert len(lab.alerts()) == 4


def test_a_long_queue_goes_in_lots_once_each_though_one_message_fails(
    new_lab, receiver, monkeypatch
):
    lab, tries, post = new_lab(webhook=receiver.url), [], Webhook.post

    def failing_the_third(channel, body):
        tries.append(body["host"])
        if len(tries) == 3:
            raise DeliveryError("not now")
        post(channel, body)

    monkeypatch.setattr(Webhook, "post", failing_the_third)
    in_an_hour = int(time.time()) + 3600
    (silence,) = lab.ask("CreateSilence", pb.Silence(host="*", reason="-", ends=in_an_hour))
    for number in range(65):
        lab.host(facts(number), facts(number, "470.256.02")).close()
    lab.ask("EndSilence", pb.EndSilenceRequest(id=silence.id))
    names = sorted(f"ws-{number}" for number in range(65))
    assert sorted(one["host"] for one in receiver.wait_for(65)) == names
    assert sorted(tries) == sorted([*names, tries[2]])


def test_a_database_that_fails_while_open_alerts_are_reviewed_does_not_end_the_server(
    new_lab, monkeypatch
):
    lab, tried = new_lab(), []
    for number in range(2):
        lab.host(facts(number), facts(number, "470.256.02"))

    def failing_at_first(_database, _ledgers, host_id):
        tried.append(host_id)
        if len(tried) == 1:
            raise OperationalError(None, None, ConnectionError("locked"))

    monkeypatch.setattr(starting_review, "review_again", failing_at_first)
    lab.restart()
    wait_until(lambda: len(tried) == 3)
    assert tried[0] == tried[2] != tried[1]
    assert len(lab.alerts()) == 2
