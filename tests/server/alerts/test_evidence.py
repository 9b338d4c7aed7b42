"""One event raises one alert, which says what happened and ends only on evidence."""

import json
import time

import pytest
from sqlalchemy import insert

from gpufleet_compat.diff.changes import change_text, changes
from gpufleet_compat.diff.snapshots import JudgedSnapshot, changed_verdicts
from gpufleet_proto.as_json import as_json
from gpufleet_proto.facts_pb2 import (
    Driver,
    GpuReading,
    NextBoot,
    Probe,
    Transaction,
    VariableSource,
    XidEvent,
)
from gpufleet_proto.fleet_pb2 import Alert
from gpufleet_server.alerts import listing
from gpufleet_server.notify.alert_size import MAX_VERDICTS, for_webhook
from gpufleet_server.store import tables
from gpufleet_server.store.database import Database, upgrade
from tests.server.alerts.test_upgrade import ACCEPTED, FIRING, FIXED, bad, good
from tests.server.notify.test_channels import Mailbox
from tests.server.stepped import SteppedServer
from tests.support.snapshots import READ, TF, UNREADABLE, environment, gpu, snapshot, unreadable
from tests.support.varied_fleet import VariedHost

CPU_BUILD = environment("cpu", "tensorflow-cpu==2.18.1")
MISMATCHED = {"driver": "570.133.07", "module": "550.120"}
RECOVERED = ("gpu-fault", "mended")
FIRST, SECOND = gpu(slot=1), gpu(slot=2)
STUCK, LOST = gpu(recovery_action="reset"), gpu(lost=True, listed_by_nvml=False)
EVERY_HOST = pytest.mark.parametrize(
    "installed",
    [[], [CPU_BUILD], [unreadable()], [bad()], [good()]],
    ids=["none", "cpu-only", "unreadable", "broken", "working"],
)


@pytest.fixture
def server(tmp_path, monkeypatch, started):
    return started(SteppedServer(tmp_path, monkeypatch, {}))


def hung(*installed, gpus=None):
    facts = snapshot(*installed, gpus=gpus)
    facts.driver.CopyFrom(Driver(nvml=Driver.HUNG, probe=UNREADABLE))
    for card in facts.gpus:
        card.listed_by_nvml = card.lost = False
    return facts


def xid(number, **fields):
    return [XidEvent(xid=number, pci_address="0000:01:00", **fields)]


def card_faults(database):
    with database.reading() as connection:
        by_host = listing.card_faults(connection)
    return [
        (finding.gpu_id, finding.cause) for findings in by_host.values() for finding in findings
    ]


@EVERY_HOST
def test_a_failed_driver_is_one_alert_whatever_is_installed(server, installed):
    server.report(snapshot(*installed), *[snapshot(*installed, **MISMATCHED)] * 2)
    (alert,) = server.alerts()
    assert [verdict.findings[0].cause for verdict in alert.verdicts] == ["driver-mismatch"]
    server.report(snapshot(*installed))
    assert server.states() == [FIXED]


@EVERY_HOST
@pytest.mark.parametrize("failure", ["reset", "hang", "lost"])
def test_a_failed_card_is_one_alert_whatever_is_installed(server, installed, failure):
    healthy = snapshot(*installed, gpus=[FIRST, SECOND])
    failed = snapshot(*installed, gpus=[LOST if failure == "lost" else STUCK, SECOND])
    failed = hung(*installed, gpus=[FIRST, SECOND]) if failure == "hang" else failed
    server.report(healthy, failed, failed)
    kind, cause = ("gpu-missing", "no-gpu") if failure == "lost" else ("gpu-fault", "driver-stuck")
    assert server.states() == [(kind, "firing")]
    cards = [FIRST, SECOND] if failure == "hang" else [FIRST]
    assert card_faults(server.database) == [(card.pci_address, cause) for card in cards]
    server.report(healthy)
    assert (server.states(), card_faults(server.database)) == ([(kind, "mended")], [])


def test_a_gpus_own_verdict_is_a_change_when_it_appears_and_when_it_goes():
    working, failed = (
        JudgedSnapshot(snapshot(CPU_BUILD)),
        JudgedSnapshot(snapshot(CPU_BUILD, **MISMATCHED)),
    )
    moves = [*changed_verdicts(working, failed), *changed_verdicts(failed, working)]
    assert [(v.environment, v.was, v.status) for v in moves] == [
        ("", "ok", "broken"),
        ("", "broken", "ok"),
    ]


def test_an_alert_on_a_driver_outlasts_the_environments_that_it_listed(server):
    server.report(snapshot(good()), snapshot(good(), **MISMATCHED), snapshot(**MISMATCHED))
    (alert,) = server.alerts()
    assert alert.state == "firing"
    assert [(v.environment_name, v.now) for v in alert.verdicts] == [
        ("vision", "gone"),
        ("", "broken"),
    ]


def test_what_is_read_again_under_a_failed_driver_is_no_second_alert(server):
    server.report(snapshot(good()), snapshot(unreadable(), **MISMATCHED))
    server.report(snapshot(bad(), **MISMATCHED))
    assert server.states() == [FIRING]
    server.report(snapshot(bad()))
    assert server.states() == [FIXED, FIRING]


@pytest.mark.parametrize("xid_is_first", [True, False])
@pytest.mark.parametrize(("number", "card"), [(119, STUCK), (79, LOST)], ids=["stuck", "lost"])
def test_an_xid_and_the_cards_state_are_one_alert(new_lab, xid_is_first, number, card):
    lab = new_lab()
    host = lab.host(snapshot(good()))
    host.beat(xid_events=xid(number) if xid_is_first else [])
    host.report(snapshot(good(), gpus=[card]))
    host.beat(xid_events=xid(number))
    host.boot("second")
    host.beat()
    assert [state for _, state in lab.states()] == ["firing"]
    host.report(snapshot(good()))
    assert [state for _, state in lab.states()] == ["mended"]


def test_an_open_alert_lists_only_the_cards_that_are_still_faulty(server):
    stuck = [gpu(slot=slot, recovery_action="reset") for slot in (1, 2)]
    server.report(snapshot(gpus=[FIRST, SECOND]), snapshot(gpus=stuck))
    server.report(snapshot(gpus=[FIRST, stuck[1]]))
    (alert,) = server.alerts()
    assert alert.summary.endswith(f"needs a reset ({SECOND.pci_address}).")
    assert f"-i {SECOND.pci_address} --gpu-reset" in str(alert)
    assert FIRST.pci_address not in str(alert)
    server.report(snapshot(gpus=[FIRST, SECOND]))
    (ended,) = server.alerts()
    assert [finding.gpu_id for finding in ended.findings] == [FIRST.pci_address, SECOND.pci_address]


def test_an_xid_names_the_cards_users_and_ends_when_the_driver_says_so(new_lab):
    lab = new_lab()
    host = lab.host(snapshot(gpus=[FIRST, SECOND]))
    jobs = [
        GpuReading(uuid=card.uuid, memory_bytes_by_user={user: 1})
        for card, user in ((FIRST, "user1"), (SECOND, "user2"))
    ]
    host.beat(xid_events=[*xid(32), *xid(94)], readings=jobs)
    assert lab.states() == []
    host.beat(xid_events=xid(119, record=5))
    (alert,) = lab.alerts()
    assert (alert.users, alert.findings[0].cause) == (["user1"], "driver-stuck")
    host.beat(xid_events=xid(154, record=6, recovery_action="none"))
    host.beat(xid_events=xid(119, record=5))
    assert lab.states() == [RECOVERED]


def test_a_reading_without_the_count_does_not_make_old_memory_errors_new(new_lab):
    lab = new_lab()
    host, counted = lab.host(snapshot()), [GpuReading(uuid=FIRST.uuid, uncorrected_ecc_errors=2)]
    host.beat(readings=counted)
    host.beat(readings=[GpuReading(uuid=FIRST.uuid)], xid_events=xid(154, recovery_action="none"))
    host.beat(readings=counted)
    assert lab.states() == [RECOVERED]


def test_a_fault_that_was_stored_by_name_marks_its_card(tmp_path):
    database = Database(f"sqlite:///{tmp_path}/old.db", migrate=False)
    body = Alert(findings=[{"cause": "hardware-fault"}]).SerializeToString()
    host = {"name": "", "label": "", "enrolled_at": 0, "sequence": 0, "last_seen": 0}
    alert = {"kind": "gpu-fault", "pending": [["A100 (PCIe) (0000:01:00.0)"]], "started_at": 0}
    with database.writing() as connection:
        upgrade(connection, "0003")
        connection.execute(
            insert(tables.hosts).values(id="h", environment_labels={}, last_running={}, **host)
        )
        connection.execute(insert(tables.alerts).values(id="a", host_id="h", body=body, **alert))
        upgrade(connection)
    assert card_faults(database) == [("0000:01:00.0", "hardware-fault")]
    database.close()


def test_a_driver_that_hangs_does_not_bring_back_a_lost_card(server):
    server.report(snapshot(), snapshot(gpus=[LOST]), hung(), snapshot(gpus=[LOST]))
    assert [state for state in server.states() if state[0] == "gpu-missing"] == [
        ("gpu-missing", "firing")
    ]


@pytest.mark.parametrize("unread", ["left out", "list", "site"])
def test_what_was_not_read_does_not_count_as_fixed(server, unread):
    later = snapshot(good("other"))
    if unread == "left out":
        reason = "a report has no room for it, or for 4 more environments"
        later.not_scanned.add(path="/home/user1/third", reason=reason)
    elif unread == "list":
        later.environments_probe.CopyFrom(UNREADABLE)
    else:
        later.environments.add(path=good().path, probe=READ, sites=[{"probe": UNREADABLE}])
    server.report(snapshot(good()), snapshot(bad()), later)
    assert (server.states(), server.alerts()[0].verdicts[0].now) == ([FIRING], "unknown")
    server.report(snapshot(good("other")))
    assert server.states() == [FIXED]


def needing_a_library_path(value=None, kind=VariableSource.ACTIVATION):
    """Return an environment whose cuDNN can be found only through the library path."""
    installed = environment("vision", TF)
    (folder,) = (folder for folder in installed.folders if "cudnn" in folder.path)
    folder.path = "/opt/cudnn"
    for library in folder.libraries:
        library.path = f"/opt/cudnn/{library.name}"
    if value:
        installed.variable_sources.add(kind=kind, variables={"LD_LIBRARY_PATH": value})
    return installed


def test_a_driver_that_breaks_what_was_unknown_alerts_until_it_is_put_back(server):
    in_doubt = needing_a_library_path("\ufffd")
    server.report(snapshot(in_doubt), snapshot(in_doubt, driver="470.256.02"))
    (alert,) = server.alerts()
    assert [(verdict.was, verdict.status) for verdict in alert.verdicts] == [("unknown", "broken")]
    server.report(snapshot(unreadable()))
    assert server.states() == [FIRING]
    server.report(snapshot(in_doubt))
    assert server.states() == [FIXED]


def test_what_is_merely_found_to_be_broken_raises_no_alert(server):
    server.report(snapshot(needing_a_library_path("\ufffd")), snapshot(needing_a_library_path()))
    server.report(snapshot(unreadable("other")), snapshot(bad("other"), driver="570.133.07"))
    assert server.states() == []


def test_a_past_job_that_is_forgotten_is_no_upgrade(server):
    remembered = snapshot(needing_a_library_path("/opt/cudnn", VariableSource.PROCESS))
    forgotten = snapshot(needing_a_library_path())
    assert [
        v.status for v in changed_verdicts(JudgedSnapshot(remembered), JudgedSnapshot(forgotten))
    ] == ["broken"]
    server.report(remembered, forgotten, snapshot(needing_a_library_path(), driver="570.133.07"))
    assert server.states() == []


def test_an_open_alert_shows_each_environments_present_state(server):
    server.report(snapshot(*map(good, "abcd")), snapshot(*map(bad, "abcd")))
    server.accept(server.alerts()[0], "c")
    server.report(snapshot(good("a"), bad("c"), bad("d")))
    (alert,) = server.alerts()
    present = {verdict.environment_name: verdict.now for verdict in alert.verdicts}
    assert present == {"a": "ok", "b": "gone", "c": "accepted", "d": "broken"}
    assert [step.split()[0] for step in alert.rollback] == ["/home/user1/d/bin/python"]
    server.accept(alert, "d")
    assert server.states() == [ACCEPTED]


def with_next_kernel(name, state, detail="", **facts):
    boot = NextBoot(probe=READ, kernel=name, module_probe=Probe(state=state, detail=detail))
    return snapshot(next_boot=boot, **facts)


def test_a_next_boot_risk_names_the_kernel_and_ends_only_when_the_module_is_seen(server):
    server.report(with_next_kernel("6.8-9", Probe.READ), with_next_kernel("6.8-10", Probe.ABSENT))
    assert [*map(change_text, server.alerts()[0].changes)] == [
        "next boot kernel: 6.8-9 -> 6.8-10",
        "next boot module: installed -> none",
    ]
    server.report(with_next_kernel("6.8-10", Probe.UNREADABLE, "kernel 6.8-10 has no modules.dep"))
    server.report(with_next_kernel("6.8-10", Probe.ABSENT, **MISMATCHED))
    assert server.states() == [("next-boot-risk", "firing"), FIRING]
    listed = with_next_kernel("6.8-10", Probe.UNREADABLE, "modinfo is not installed")
    listed.next_boot.module_is_listed = True
    server.report(listed)
    assert server.states() == [("next-boot-risk", "mended"), FIXED]


def test_the_change_that_broke_something_comes_first():
    before, after = snapshot(good("a"), good("z")), snapshot(good("a"), bad("z"))
    for facts, version in ((before, "1"), (after, "2")):
        facts.host.kernel = version
        for installed in facts.environments:
            for number in range(35):
                installed.conda_packages.add(name=f"library{number}", version=version)
    first = changes(JudgedSnapshot(before), JudgedSnapshot(after))[0]
    assert (first.what, first.environment) == ("nvidia-cudnn-cu12", "/home/user1/z")


@pytest.mark.parametrize(("days_ago", "is_believed"), [(3, True), (5, False), (-1, False)])
def test_an_alert_dates_from_the_run_that_made_the_change(server, days_ago, is_believed):
    server.report(snapshot(good()))
    server.move_clock(4 * 86400)
    now = int(time.time())
    run = Transaction(tool="apt", command="apt upgrade", time=now - days_ago * 86400)
    server.report(snapshot(good(), driver="470.256.02"), transactions=[run])
    assert server.alerts()[0].started == pytest.approx(run.time if is_believed else now, abs=600)


def test_a_large_alert_is_cut_but_reaches_every_owner(tmp_path, monkeypatch, started):
    mailbox = started(Mailbox())
    server = started(SteppedServer(tmp_path, monkeypatch, mailbox.tables()))
    installed = [*(good(f"env{number}") for number in range(59)), good("last", "user2")]
    cards = [gpu(slot=slot) for slot in range(4)]
    server.report(*(snapshot(*installed, gpus=cards, driver=d) for d in ("550.120", "470.256.02")))
    (alert,) = server.alerts()
    assert (len(alert.verdicts), alert.verdicts_left_out) == (60, 180)
    assert {verdict.environment for verdict in alert.verdicts} == {env.path for env in installed}
    body = as_json(for_webhook(alert))
    assert (len(body["verdicts"]), body["verdicts_left_out"]) == (MAX_VERDICTS, 240 - MAX_VERDICTS)
    assert len(json.dumps(body)) < 100_000
    server.report(snapshot(installed[-1], gpus=cards, driver="470.256.02"))
    assert server.states() == [FIRING]
    server.report(snapshot(*installed, gpus=cards))
    server.send()
    firing, resolved = (mail for mail in mailbox.mails if mail["To"] == "user2@lab.example")
    assert ("Fix: " in firing.get_content(), "resolved" in resolved["Subject"]) == (True, True)


def test_the_drivers_own_file_is_no_change_in_each_environment():
    def with_driver(version):
        host = VariedHost(0)
        host.driver, host.recipes = version, host.recipes[:2]
        return JudgedSnapshot(host.snapshot())

    before, after = with_driver("570.133.07"), with_driver("580.95.05")
    assert any("570.133.07" in str(verdict.libraries) for verdict in before.verdicts)
    assert {change.what for change in changes(before, after)} == {"driver", "kernel module"}
