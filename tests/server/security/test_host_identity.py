"""Nothing that happens to a machine merges it with another, or raises a false upgrade alert."""

import shutil

import pytest

from gpufleet_common.connection import RefusedError
from gpufleet_proto import fleet_pb2 as pb
from gpufleet_proto.errors import InputError
from gpufleet_proto.tokens import decode_token
from gpufleet_server.alerts import agent_silent
from tests.support.services import wait_until
from tests.support.snapshots import OLD_CUDNN, TF, environment, gpu, snapshot

GOOD, BAD = environment(), environment("vision", TF, OLD_CUDNN)
FIRST, SECOND = gpu(uuid="GPU-first"), gpu(uuid="GPU-second")


def fleet(lab):
    return {host.name: host for host in lab.ask("ListHosts", pb.Selection())}


def statuses(lab):
    return {
        name.partition("~")[0] + "~" * ("~" in name): host.status
        for name, host in fleet(lab).items()
    }


def clone_of(lab, original, hardware_id):
    shutil.copytree(original.state.folder, lab.next_folder)
    return lab.host(boot_id="the clone's", hardware_id=hardware_id)


@pytest.mark.parametrize("hardware_id", ["another board", "board"])
def test_a_clone_becomes_a_host_of_its_own_even_with_the_same_board_id(lab, hardware_id):
    original = lab.host(snapshot(GOOD, gpus=[FIRST]), hardware_id="board")
    clone = clone_of(lab, original, hardware_id)
    for _ in range(3):
        clone.report(snapshot(GOOD, gpus=[SECOND], driver="470.256.02"))
        original.beat()
    assert statuses(lab) == {"ws-07": "ok", "ws-07~": "broken"}
    assert clone.state.identity.token != original.state.identity.token
    assert [entry.is_first_report for entry in lab.ask("History", pb.HistoryRequest())] == [
        True,
        True,
    ]
    assert lab.states() == []


def test_a_clone_that_starts_while_its_original_is_off_does_not_take_its_place(new_lab):
    lab = new_lab()
    original = lab.host(snapshot(GOOD, gpus=[FIRST]))
    original.reporter.goodbye("shutdown")
    clone_of(lab, original, "another board").report(snapshot(BAD, gpus=[SECOND], name="ws-08"))
    assert {name: row.presence for name, row in fleet(lab).items()} == {
        "ws-07": "off",
        "ws-08": "online",
    }
    assert lab.states() == []


def test_a_new_board_or_a_new_card_alone_is_the_same_host(new_lab):
    lab = new_lab()
    host = lab.host(snapshot(GOOD, gpus=[FIRST]))
    known = fleet(lab)["ws-07"].id
    host.boot("second", hardware_id="new board")
    host.beat(readings=[{"uuid": FIRST.uuid}])
    host.reporter.goodbye("shutdown")
    host.boot("third", hardware_id="new board")
    host.report(snapshot(GOOD, gpus=[SECOND]))
    assert [(row.id, row.gpus[0].uuid) for row in fleet(lab).values()] == [(known, SECOND.uuid)]
    assert lab.states() == []


def test_a_reinstalled_machine_takes_its_name_back_and_starts_afresh(lab):
    lab.host(snapshot(GOOD), hardware_id="board").reporter.goodbye("shutdown")
    lab.host(snapshot(BAD), boot_id="after", hardware_id="board")
    assert statuses(lab) == {"ws-07": "broken", "ws-07~": "ok"}
    assert lab.states() == []


def test_two_systems_on_one_machine_keep_their_names_and_neither_is_called_silent(
    new_lab, monkeypatch, sweep
):
    monkeypatch.setattr(agent_silent, "MAX_BACK_OFF_SECONDS", -3600)
    lab = new_lab(silent_after=0.4)
    under_windows = snapshot()
    under_windows.host.os = "windows"
    linux = lab.host(snapshot(GOOD), hardware_id="board")
    # It is switched off at the wall, so it says no goodbye.
    windows = lab.host(under_windows, boot_id="windows", hardware_id="board")
    names = list(fleet(lab))
    windows.beat(interval_seconds=600)
    wait_until(lambda: sweep() or fleet(lab)["ws-07"].presence == "off")
    windows.reporter.goodbye("shutdown")
    linux.boot("again", hardware_id="board")
    linux.beat(interval_seconds=600)
    sweep()
    assert {name: row.presence for name, row in fleet(lab).items()} == dict(
        zip(names, ["online", "off"], strict=True)
    )
    assert lab.states() == []


@pytest.mark.usefixtures("sweep")
def test_a_card_that_turns_up_in_another_host_was_moved(new_lab):
    # The setting also says how often the server looks for missing cards.
    lab = new_lab(silent_after=1)
    moved = gpu(slot=2, uuid="GPU-moved")
    giver = lab.host(snapshot(GOOD, gpus=[FIRST, moved]))
    taker = lab.host(snapshot(GOOD, gpus=[SECOND], name="ws-08"))
    giver.report(snapshot(GOOD, gpus=[FIRST]))
    assert lab.states() == [("gpu-missing", "firing")]
    taker.report(snapshot(GOOD, gpus=[SECOND, moved], name="ws-08"))
    wait_until(lambda: giver.beat() or taker.beat() or lab.states() == [("gpu-missing", "moved")])
    assert [len(row.gpus) for row in fleet(lab).values()] == [1, 2]


def test_a_retired_host_leaves_every_view_and_its_name_goes_to_its_replacement(lab):
    old = lab.host(snapshot(GOOD), snapshot(BAD))
    lab.host(snapshot(GOOD))
    with pytest.raises(InputError, match="exact name"):
        lab.ask("RetireHost", pb.RetireHostRequest(host="ws-0?"))
    lab.ask("RetireHost", pb.RetireHostRequest(host="ws-07"))
    assert statuses(lab) == {"ws-07": "ok"}
    assert lab.series("gpufleet_alert_active") == []
    with pytest.raises(RefusedError):
        old.beat()
    old.boot("later", decode_token(lab.token("join")))
    old.beat()
    assert statuses(lab) == {"ws-07": "ok", "ws-07~": "broken"}


def test_a_server_that_was_away_gives_agents_time_to_come_back(new_lab, sweep):
    lab = new_lab()
    lab.host(snapshot())
    lab.restart(silent_after=0.4)
    wait_until(lambda: fleet(lab)["ws-07"].presence == "silent")
    sweep()
    assert lab.states() == []
