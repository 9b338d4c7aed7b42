import time
from types import SimpleNamespace
from unittest.mock import patch

from sqlalchemy import func, select

from gpufleet_proto import fleet_pb2 as pb
from gpufleet_server.maintenance import retention
from gpufleet_server.store import tables
from tests.server.maintenance.rig import BROKEN, step, steps_in
from tests.support.services import wait_until
from tests.support.snapshots import OLD_CUDNN, TF, environment, unreadable

GOOD, BAD = environment(), environment("vision", TF, OLD_CUDNN)
OTHER = environment(python="3.12")


def count(lab, table):
    with lab.server.database.reading() as connection:
        return connection.scalar(select(func.count()).select_from(table))


def kept(lab, host):
    return steps_in(lab.server.database, host.state.identity.host_id)


def forget_until(lab, moment):
    with patch.object(retention, "time", SimpleNamespace(time=lambda: moment)):
        retention.prune(lab.server.database, 0)


def test_old_changes_go_with_what_only_they_used_and_recent_ones_are_still_explained(lab):
    host = lab.host(step(0, OTHER), step(1, BAD), step(2, GOOD))
    idle = lab.host(step(0, name="idle"))
    lab.ask("CreateSilence", pb.Silence(host="*", reason="lasting", ends=int(time.time()) + 3600))
    (over,) = lab.ask("CreateSilence", pb.Silence(host="*", reason="r", ends=int(time.time()) + 99))
    lab.ask("EndSilence", pb.EndSilenceRequest(id=over.id))
    cutoff = time.time()
    host.report(step(3, GOOD, driver=BROKEN), step(4, GOOD))
    forget_until(lab, cutoff)
    assert (kept(lab, host), kept(lab, idle)) == ([2, 3, 4], [0])
    assert [alert.changes[0].what for alert in lab.alerts()] == ["driver"]
    assert (count(lab, tables.environments), count(lab, tables.silences)) == (1, 1)
    history = lab.ask("History", pb.HistoryRequest(selection={"hosts": ["ws-07"]}))
    assert [entry.changes[0].after for entry in history if entry.changes] == ["550.120", BROKEN]


def test_the_last_working_facts_stay_for_an_alert_that_is_yet_to_come(lab):
    host = lab.host(step(0, GOOD), step(1, GOOD), step(2, unreadable()), step(3, unreadable()))
    forget_until(lab, time.time())
    assert kept(lab, host) == [1, 3]
    host.report(step(4, BAD))
    forget_until(lab, time.time())
    (alert,) = lab.alerts()
    assert ("nvidia-cudnn-cu12", "9.3.0.75") in [
        (change.what, change.before) for change in alert.changes
    ]
    host.report(step(5, GOOD))
    forget_until(lab, time.time())
    assert (kept(lab, host), lab.alerts(), count(lab, tables.environments)) == ([5], [], 1)


def test_an_environment_that_comes_back_during_the_search_stays(lab, monkeypatch):
    host, search = lab.host(step(0, OTHER), step(1, GOOD)), retention._used_after

    def search_and_be_overtaken(connection, snapshot_id):
        used = search(connection, snapshot_id)
        if not snapshot_id:
            host.report(step(2, OTHER))
        return used

    monkeypatch.setattr(retention, "_used_after", search_and_be_overtaken)
    forget_until(lab, time.time())
    assert kept(lab, host) == [1, 2]


def test_the_setting_forgets_by_itself_but_not_a_message_that_is_still_to_be_sent(
    new_lab, receiver
):
    receiver.status = 503
    lab = new_lab(keep_history=0.1, webhook=receiver.url)
    host = lab.host(step(0, GOOD), step(1, BAD), step(2, GOOD))
    wait_until(lambda: count(lab, tables.snapshots) == 1)
    forget_until(lab, time.time())
    receiver.status = 200
    assert [body["state"] for body in receiver.wait_for(2)] == ["firing", "resolved"]
    wait_until(lambda: not lab.alerts())
    assert (kept(lab, host), count(lab, tables.outbox)) == ([2], 0)


def test_a_silence_that_was_accepted_is_remembered_while_it_lasts(new_lab, sweep):
    lab = new_lab(silent_after=0.4)
    host = lab.host(step(0))
    (alert,) = wait_until(lambda: sweep() or lab.alerts())
    lab.ask("AcceptAlert", pb.AcceptAlertRequest(id=alert.id))
    forget_until(lab, time.time())
    assert lab.states() == [("agent-silent", "accepted")]
    host.reporter.goodbye("shutdown")
    forget_until(lab, time.time())
    assert lab.states() == []
