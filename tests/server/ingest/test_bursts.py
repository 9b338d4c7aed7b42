"""Many hosts at once: nothing is lost, doubled or shut out."""

import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import pytest
from sqlalchemy import event
from sqlalchemy.exc import OperationalError

from gpufleet_agent.daemon import reporter
from gpufleet_agent.daemon.reporter import CALL_SECONDS
from gpufleet_common.connection import ServerConnection, auth_metadata
from gpufleet_proto import fleet_pb2 as pb
from gpufleet_proto.agent_pb2 import CountUsageRequest
from gpufleet_proto.errors import ServerError
from gpufleet_server import server as server_module
from gpufleet_server.ingest import intake, recheck_alerts, reports, usage
from gpufleet_server.ingest.reports import PreparedReport
from gpufleet_server.notify.channel import DeliveryError
from gpufleet_server.notify.webhook import Webhook
from gpufleet_server.rpc import report_queue
from gpufleet_server.store import engines, health, tables
from gpufleet_server.store.database import Database
from gpufleet_server.verdict_cache import results, rules_version
from tests.server.maintenance.rig import reaches
from tests.support.lab import without_workers
from tests.support.services import wait_until
from tests.support.snapshots import environment, snapshot, unreadable


def facts(number, driver="550.120"):
    return snapshot(environment(), name=f"ws-{number}", driver=driver)


def test_reports_and_heartbeats_that_come_together_are_all_taken(
    new_lab, receiver, database_url, monkeypatch
):
    allow_waits_of(monkeypatch, CALL_SECONDS)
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
    assert sorted(alert.host for alert in lab.alerts()) == broken
    assert sorted(body["host"] for body in receiver.wait_for(12)) == broken


def large(number, driver="550.120"):
    padded = facts(number, driver)
    padded.host.cpu_model = "x" * report_queue.LARGE_BYTES
    return padded


@pytest.fixture
def held_up(monkeypatch):
    """Block reports of driver 470 just before they are judged, until `release` is set."""
    state = SimpleNamespace(hosts=[], release=threading.Event())

    def prepare(judge, received, if_large, host):
        if received.report.snapshot.driver.library_version.startswith("470"):
            state.hosts.append(host.name)
            state.release.wait(60)
        return PreparedReport(judge, received, if_large, host)

    without_workers(monkeypatch)
    monkeypatch.setattr(intake, "PreparedReport", prepare)
    yield state
    state.release.set()


def allow_waits_of(monkeypatch, seconds):
    for name in ("UNREAD", "WAITING", "LARGE"):
        monkeypatch.setattr(report_queue, f"{name}_UNTIL_SECONDS_LEFT", CALL_SECONDS - seconds)


def test_a_burst_is_bounded_and_those_told_to_wait_lose_nothing(new_lab, monkeypatch, held_up):
    monkeypatch.setattr(server_module, "THREADS", 2)
    lab, received, receive = new_lab(), [], report_queue._receive
    *hosts, idle = [lab.host(facts(number)) for number in range(15)]
    # So that no heartbeat is still to be written.
    lab.restart()
    with lab.server.database.writing() as connection:
        connection.execute(tables.hosts.update().values(last_seen=time.time() - 100))

    def receiving(*given):
        received.append(receive(*given))
        return received[-1]

    def last_seen():
        return {host.name: host.last_seen for host in lab.ask("ListHosts", pb.Selection())}

    monkeypatch.setattr(report_queue, "_receive", receiving)
    places = report_queue.MAX_IN_MEMORY
    with ThreadPoolExecutor(places) as pool:
        monkeypatch.setattr(report_queue, "WAITING_UNTIL_SECONDS_LEFT", 0)
        sent = [pool.submit(hosts[n].report, facts(n, "470.256.02")) for n in range(places)]
        wait_until(
            lambda: len(received) == places and len(held_up.hosts) >= report_queue.MAX_AT_WORK
        )
        monkeypatch.setattr(report_queue, "UNREAD_UNTIL_SECONDS_LEFT", CALL_SECONDS)
        for number in range(places, len(hosts)):
            with pytest.raises(ServerError, match="is busy"):
                hosts[number].report(facts(number, "470.256.02"))
        idle.beat()
        assert (len(received), len(held_up.hosts)) == (places, report_queue.MAX_AT_WORK)
        wait_until(lambda: last_seen()[f"ws-{places}"] > last_seen()["ws-0"] + 90)
        held_up.release.set()
    assert [call.exception() for call in sent] == [None] * places
    for host in hosts[places:]:
        host.beat()
    assert sorted(alert.host for alert in lab.alerts()) == sorted(f"ws-{n}" for n in range(14))


def test_large_reports_that_are_stuck_do_not_stop_a_small_one(new_lab, monkeypatch, held_up):
    lab = new_lab()
    stuck, behind, small = [lab.host(facts(number)) for number in range(3)]
    with ThreadPoolExecutor(1) as pool:
        sent = pool.submit(stuck.report, large(0, "470.256.02"))
        wait_until(lambda: held_up.hosts)
        allow_waits_of(monkeypatch, 0)
        with pytest.raises(ServerError, match="is busy"):
            behind.report(large(1, "470.256.02"))
        small.report(facts(2, "460.91.03"))
        assert [alert.host for alert in lab.alerts()] == ["ws-2"]
        held_up.release.set()
    assert sent.exception() is None


def test_a_report_that_outlasts_its_call_takes_one_place_and_is_judged_once(
    new_lab, monkeypatch, held_up
):
    lab = new_lab()
    host = lab.host(facts(0))
    with monkeypatch.context() as patch:
        patch.setattr(reporter, "CALL_SECONDS", 1)
        wait_until(lambda: not reaches(host, facts(0, "470.256.02")) and held_up.hosts)
    with pytest.raises(ServerError, match="is busy"):
        host.beat()
    held_up.release.set()
    wait_until(lambda: reaches(host))
    assert (held_up.hosts, len(lab.alerts())) == (["ws-0"], 1)


def test_a_sender_that_stalls_or_sends_nonsense_gives_its_place_back(new_lab, monkeypatch, caplog):
    monkeypatch.setattr(report_queue, "MAX_IN_MEMORY", 1)
    lab, never = new_lab(), threading.Event()
    host = lab.host(facts(0))
    token = host.reporter._enrolment.token

    def answer_to(requests):
        with closing(ServerConnection(token)) as link, link.calling() as channel:
            send = channel.stream_unary("/gpufleet.v1.AgentService/Report")
            return send.future(requests, metadata=auth_metadata(token)).code().name

    assert answer_to(iter([b"\xff"])) == answer_to(iter([])) == "INVALID_ARGUMENT"
    with monkeypatch.context() as patch:
        patch.setattr(report_queue, "MAX_CALL_SECONDS", 0.2)
        assert answer_to(iter(never.wait, True)) == "CANCELLED"
    never.set()
    wait_until(lambda: reaches(host, facts(0, "470.256.02")))
    assert len(lab.alerts()) == 1
    assert "Traceback" not in caplog.text


def test_a_report_is_judged_with_no_connection_held(new_lab, monkeypatch):
    lab, held, judged_with = new_lab(), Counter(), []
    host = lab.host(snapshot(environment(), driver="550.54.14"))
    host.report(snapshot(unreadable(), driver="550.54.15"))
    judge = results.judge_stack

    def judging(*given):
        if threading.current_thread().name.startswith("report"):
            judged_with.append(held[threading.get_ident()])
        return judge(*given)

    engine = lab.server.database.engine
    event.listen(engine, "checkout", lambda *_: held.update([threading.get_ident()]))
    event.listen(engine, "checkin", lambda *_: held.subtract([threading.get_ident()]))
    without_workers(monkeypatch)
    monkeypatch.setattr(results, "judge_stack", judging)
    # As after an upgrade, so that the last working facts have to be judged too.
    monkeypatch.setattr(rules_version, "rules_version", lambda: "newer")
    host.report(snapshot(environment(), driver="470.256.02"))
    assert len(lab.alerts()) == 1
    assert set(judged_with) == {0}


def test_the_servers_own_long_write_is_not_taken_for_a_failing_database(open_folder, monkeypatch):
    monkeypatch.setattr(health, "PROBE_SECONDS", 0.02)
    monkeypatch.setattr(health, "STALL_SECONDS", 0.03)
    monkeypatch.setattr(engines, "LOCK_SECONDS", 0.05)
    probes, probe = [], Database._probe
    monkeypatch.setattr(Database, "_probe", lambda *given: probes.append(1) or probe(*given))
    database = Database(engines.sqlite_url(open_folder / "db"))
    with closing(database), database.writing(), database.watched():
        wait_until(lambda: len(probes) > 3)
        assert database.problem() is None


def test_a_long_queue_goes_in_batches_once_each_though_one_message_fails(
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
    assert sorted(body["host"] for body in receiver.wait_for(65)) == names
    assert sorted(tries) == sorted([*names, tries[2]])


def test_a_database_that_fails_while_open_alerts_are_rechecked_does_not_end_the_server(
    new_lab, monkeypatch
):
    lab, tried = new_lab(), []
    for number in range(2):
        lab.host(facts(number), facts(number, "470.256.02"))

    def failing_at_first(_recheck, host_id):
        tried.append(host_id)
        if len(tried) == 1:
            raise OperationalError(None, None, ConnectionError("locked"))

    monkeypatch.setattr(recheck_alerts.AlertRecheck, "_recheck", failing_at_first)
    lab.restart()
    wait_until(lambda: len(tried) == 3)
    assert tried[0] == tried[2] != tried[1]
    assert len(lab.alerts()) == 2


def test_a_short_report_with_much_to_judge_waits_as_a_large_one(new_lab, monkeypatch, held_up):
    lab, home = new_lab(), [environment(name) for name in "abc"]
    stuck, sharing = lab.host(facts(0)), lab.host(snapshot(*home))
    monkeypatch.setattr(reports, "LARGE_ENVIRONMENTS", 2)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(stuck.report, large(0, "470.256.02"))
        wait_until(lambda: held_up.hosts)
        allow_waits_of(monkeypatch, 0)
        sharing.report(snapshot(*home, environment("d")))
        with pytest.raises(ServerError, match="is busy"):
            sharing.report(snapshot(*home, driver="460.91.03"))
        held_up.release.set()
    sharing.beat()
    assert sorted(alert.host for alert in lab.alerts()) == ["ws-0", "ws-07"]


def test_counts_of_usage_that_wait_for_the_database_hold_up_no_heartbeat(new_lab, monkeypatch):
    monkeypatch.setattr(server_module, "THREADS", 1)
    lab, began, release = new_lab(), threading.Event(), threading.Event()
    counting, beating = lab.host(facts(0)), lab.host(facts(1))
    monkeypatch.setattr(usage, "store", lambda *_: began.set() or [release.wait(60) and ""])
    with ThreadPoolExecutor(1) as pool:
        counted = pool.submit(counting.reporter.count_usage, CountUsageRequest())
        assert began.wait(60)
        beating.beat()
        assert not counted.done()
        release.set()
