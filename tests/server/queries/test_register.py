"""Where each card is and has been, and what counts as a change or a loss of hardware."""

import time

import pytest

from gpufleet_compat.diff.changes import change_text, changes
from gpufleet_compat.diff.hardware import Memory
from gpufleet_compat.diff.snapshots import JudgedSnapshot
from gpufleet_compat.judge.cache_key import NormalisedHost
from gpufleet_proto import fleet_pb2 as pb
from gpufleet_proto.facts_pb2 import Board, Gpu
from gpufleet_server.maintenance.retention import prune
from tests.server.maintenance.releases import RELEASES, Released
from tests.support.register import card, computer
from tests.support.services import get
from tests.support.snapshots import READ, UNREADABLE, snapshot

A, B = card("a", "0324718012345"), card("b", slot=2)


def listed(lab, **request):
    hosts = lab.ask("Register", pb.RegisterRequest(**request))
    return [(host.name, gpu.uuid, gpu.state) for host in hosts for gpu in host.gpus]


def found(lab, search):
    (host,) = lab.ask("Register", pb.RegisterRequest(search=search))
    (gpu,) = host.gpus
    return gpu


def places(lab, search):
    return [(at.host, at.HasField("until")) for at in found(lab, search).history]


def changed(before, after):
    return list(map(change_text, changes(JudgedSnapshot(before), JudgedSnapshot(after))))


def test_a_cards_history_spans_retired_hosts_and_outlives_retention(lab):
    lab.host(computer("ws-01", A, B))
    lab.ask("RetireHost", pb.RetireHostRequest(host="ws-01"))
    second = lab.host(computer("ws-02", A))
    lab.host(computer("ws-03"), computer("ws-03", A))
    second.report(computer("ws-02"))
    prune(lab.server.database, 0)
    assert places(lab, "4718012") == [("ws-03", False), ("ws-02", True), ("ws-01", True)]
    assert found(lab, "GPU-bbbb").history[0].host_is_retired
    assert listed(lab) == [("ws-03", A.uuid, "installed")]
    assert listed(lab, all=True) == [("ws-03", A.uuid, "installed"), ("ws-01", B.uuid, "installed")]


def test_a_card_taken_from_a_host_that_is_off_is_counted_once(new_lab):
    lab = new_lab()
    lab.host(computer("ws-01", A, B)).reporter.goodbye("shutdown")
    second = lab.host(computer("ws-02", A))
    assert listed(lab) == [("ws-01", B.uuid, "installed"), ("ws-02", A.uuid, "installed")]
    second.report(computer("ws-02"))
    assert listed(lab, search=A.board.serial) == [("ws-02", A.uuid, "removed")]
    assert listed(lab) == [("ws-01", B.uuid, "installed")]


def test_a_card_that_cannot_be_read_stays_with_its_serial(new_lab):
    lab = new_lab()
    host = lab.host(computer("ws-01", A))
    unseen = computer("ws-01")
    unseen.gpus_probe.CopyFrom(UNREADABLE)
    for later in [
        computer("ws-01", card("a", board=Board(serial_probe=UNREADABLE))),
        computer("ws-01", Gpu(probe=READ, pci_address=A.pci_address), driver="none"),
        unseen,
        computer("ws-01", card("a", board=None)),
    ]:
        host.report(later)
        assert listed(lab) == [("ws-01", A.uuid, "installed")]
        assert places(lab, A.board.serial) == [("ws-01", False)]


def test_a_card_that_no_driver_has_named_is_listed(new_lab):
    lab = new_lab()
    lab.host(computer("ws-01", A, Gpu(probe=READ, pci_address="0000:02:00.0", bound_to="vfio-pci")))
    assert listed(lab) == [("ws-01", A.uuid, "installed"), ("ws-01", "", "installed")]


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_releases_cards_get_their_history(release, open_folder, database_url, new_lab):
    started = time.time()
    lab = new_lab(database=Released(release, open_folder, database_url).database)
    # Its hosts had the same made-up cards, one after another, and ws-02 lost its second.
    first, second = found(lab, "RTX 3060-1"), found(lab, "RTX 3060-2")
    assert {"ws-01", "ws-02", "ws-07"} <= {at.host for at in first.history}
    assert all(0 < at.since < started for at in first.history)
    assert (second.state, places(lab, second.uuid)) == ("removed", [("ws-02", True)])


def test_the_page_and_the_metrics_show_it(new_lab):
    lab = new_lab()
    worn = card("a", board=Board(serial="<b>7", serial_probe=READ, remapped_rows=3))
    lab.host(computer("ws-01", worn), computer("ws-01"))
    lab.host(computer("ws-02", worn, serial="CZC1"))
    page = get(f"{lab.server.http_url}/register?q=%3Cb%3E7")
    assert all(text in page for text in ("&lt;b&gt;7", "ws-01", "ws-02", "CZC1", "Remapped rows"))
    assert "<b>7" not in page
    assert f'gpufleet_gpu_remapped_rows{{hostname="ws-02",uuid="{A.uuid}"}} 3' in lab.metrics()
    assert [series["serial"] for series in lab.series("gpufleet_host_machine_info")] == ["", "CZC1"]


def test_the_registers_facts_are_no_change_at_first_and_split_no_cache():
    older = snapshot(gpus=[card("a", board=None)], name="ws-01")
    newer = computer("ws-01", A, serial="CZC1", modules=[32, 32])
    older.host.memory_bytes = newer.host.memory_bytes = 62 << 30
    assert changed(older, newer) == changed(newer, older) == []
    assert NormalisedHost(older).key == NormalisedHost(newer).key


def test_a_swap_for_the_same_model_and_added_memory_are_changes():
    before = computer("ws-01", A, usable=31, modules=[32])
    assert changed(before, computer("ws-01", card("c"), usable=62, modules=[32, 32])) == [
        "gpu: RTX 3060 (serial 0324718012345) -> RTX 3060 (GPU-cccccccc)",
        "memory: 32 GiB -> 64 GiB",
        "memory in DIMM1: none -> 32 GiB",
    ]


@pytest.mark.parametrize(
    ("before", "after", "is_loss"),
    [
        ((15.5, []), (15.0, []), False),
        ((125.6, []), (121.6, []), False),
        ((62.7, [32, 32]), (54.7, [32, 32]), False),
        ((62.7, [32, 32]), (62.7, []), False),
        ((62.7, []), (0, []), False),
        ((15.5, []), (11.6, []), True),
        ((377, []), (361.3, []), True),
        ((62.7, [32, 32]), (31.2, [32, 32]), True),
        ((62.7, [32, 32]), (31.2, [32]), True),
    ],
)
def test_reserved_memory_is_no_loss_and_a_module_is(before, after, is_loss):
    had, has = (Memory.of(computer("", usable=u, modules=m).host) for u, m in (before, after))
    assert had.exceeds(has) == is_loss


def test_a_loss_of_memory_is_one_alert_until_it_is_back(new_lab):
    lab = new_lab()
    host = lab.host(*(computer("ws-01", A, usable=size) for size in (62.7, 62.2, 31.2, 31.1)))
    assert lab.states() == [("memory-missing", "firing")]
    assert "from 62.2 GiB usable to 31.2 GiB usable" in lab.alerts()[0].summary
    host.report(computer("ws-01", A, usable=61.9))
    assert lab.states() == [("memory-missing", "mended")]
