"""The page and the terminal show things as they are now, and all of them can be reached."""

import re
import time

import pytest

from gpufleet_cli.render.alerts import show_alerts
from gpufleet_cli.render.history import show_history
from gpufleet_cli.render.hosts import row_of, show_hosts
from gpufleet_cli.render.output import local_time
from gpufleet_proto import fleet_pb2 as pb
from gpufleet_proto.facts_pb2 import GpuReading, NextBoot, Probe, Transaction
from tests.server.web.visiting import ask, crawled
from tests.support.services import wait_until
from tests.support.snapshots import OLD_CUDNN, READ, TF, environment, gpu, snapshot


def printed(capsys, show, messages):
    capsys.readouterr()
    show(messages)
    return capsys.readouterr().out


def cards_of(lab):
    body = ask(lab, "/host?name=ws-07").body
    return re.findall(r'<article class="card gpu.*?</article>', body, re.S)


def fall_off_the_bus(host):
    host.beat(xid_events=[{"record": 1, "xid": 79, "pci_address": "0000:02:00"}])


@pytest.mark.parametrize("environments", [[], [environment()]], ids=["bare", "in use"])
def test_an_alerted_card_shows_wherever_its_host_does_until_it_ends(new_lab, capsys, environments):
    lab, second = new_lab(), gpu(slot=2)
    host = lab.host(snapshot(*environments, gpus=[gpu(), second]))
    assert lab.series("gpufleet_host_status")[0]["status"] == "ok"
    fall_off_the_bus(host)
    (alert,) = wait_until(lab.alerts)
    cause, broken = alert.findings[0].cause, pb.Selection(statuses=["broken"])

    (summary,) = lab.ask("ListHosts", broken)
    assert [(fault.gpu_id, fault.cause) for fault in summary.faults] == [("0000:02:00.0", cause)]
    assert cause in printed(capsys, show_hosts, [row_of(summary)])
    assert [verdict.gpu_id for verdict in lab.ask("ListVerdicts", broken)] == ["0000:02:00.0"]
    assert len(lab.ask("ListVerdicts", pb.Selection())) == 2 + len(environments)
    assert lab.series("gpufleet_host_status")[0]["status"] == "broken"
    assert lab.series("gpufleet_gpu_fault") == [
        {"hostname": "ws-07", "uuid": second.uuid, "cause": cause}
    ]
    assert "Something is broken on 1 of 1 host" in ask(lab, "/").text
    assert "ws-07broken" in ask(lab, "/host?name=ws-07").text
    assert ["is-broken" in card for card in cards_of(lab)] == [False, True]
    assert ("GPU fault" in ask(lab, "/environments").text) == bool(environments)

    lab.ask("AcceptAlert", pb.AcceptAlertRequest(id=alert.id))
    assert lab.series("gpufleet_host_status")[0]["status"] == "ok"
    assert lab.series("gpufleet_gpu_fault") == lab.ask("ListHosts", broken) == []


def test_a_card_that_needs_a_reset_is_marked_beside_a_cpu_build(new_lab):
    lab, stuck = new_lab(), gpu(slot=2, recovery_action="reset")
    lab.host(snapshot(environment("class", "tensorflow-cpu==2.17.1"), gpus=[gpu(), stuck]))
    (summary,) = lab.ask("ListHosts", pb.Selection(statuses=["broken"]))
    assert [(f.gpu_id, f.cause) for f in summary.faults] == [("0000:02:00.0", "driver-stuck")]
    assert [labels["uuid"] for labels in lab.series("gpufleet_gpu_fault")] == [stuck.uuid]
    assert ["is-broken" in card for card in cards_of(lab)] == [False, True]
    assert ask(lab, "/?q=driver-stuck").rows == ["ws-07"]


def test_a_fault_that_is_both_judged_and_alerted_is_listed_once(new_lab):
    lab = new_lab()
    lab.host(snapshot(environment()), snapshot(environment(), gpus=[gpu(recovery_action="reset")]))
    assert ("gpu-fault", "firing") in lab.states()
    assert [f.cause for f in lab.ask("ListHosts", pb.Selection())[0].faults] == ["driver-stuck"]
    assert [verdict.status for verdict in lab.ask("ListVerdicts", pb.Selection())] == ["broken"]


def test_a_card_that_is_gone_breaks_its_host(new_lab):
    lab = new_lab()
    lab.host(snapshot(environment(), gpus=[gpu(), gpu(slot=2)]), snapshot(environment()))
    assert lab.series("gpufleet_gpu_fault") == [
        {"hostname": "ws-07", "uuid": "0000:02:00.0", "cause": "no-gpu"}
    ]
    assert ask(lab, "/?status=broken").rows == ["ws-07"]


def test_an_open_alert_shows_what_became_of_each_environment(new_lab, capsys):
    lab, names = new_lab(), ("fixed", "deleted", "left")
    good = [environment(name) for name in names]
    bad = [environment(name, TF, OLD_CUDNN) for name in names]
    lab.host(snapshot(*good), snapshot(*bad), snapshot(good[0], bad[2]))
    page = ask(lab, "/alerts")
    for words in ("broken now ok fixed", "broken now gone deleted", "ok → broken left"):
        assert words in page.text
    assert not any("name=deleted" in link for link in page.links)
    terminal = printed(capsys, show_alerts, lab.alerts())
    assert re.search(r"fixed .*: was broken, now ok", terminal)
    assert re.search(r"deleted .*: was broken, now gone", terminal)
    for text in (page.text, terminal):
        assert set(re.findall(r"/(\w+)/bin/python -m pip", text)) == {"left"}


def test_all_that_a_change_broke_can_be_reached_and_the_owners_come_first(new_lab, browse):
    lab = new_lab()
    many = [environment(f"env-{n:02}", owner=f"user{n:02}") for n in range(14)]
    lab.host(snapshot(*many), snapshot(*many, driver="470.256.02"))
    for path, first in (("/alerts?owner=user13", "env-13"), ("/host?name=ws-07", "env-00")):
        page = browse(lab, path)
        links = page.locator(".changes a:visible")
        assert (links.count(), links.first.inner_text()) == (10, first)
        page.get_by_text("and 4 more").click()
        assert links.count() == 14


def test_the_culprit_comes_first_and_outlasts_a_neighbours_changes(new_lab):
    def with_extras(built, version):
        for number in range(35):
            built.sites[0].packages.add(name=f"aaa-{number:02}", version=version)
        return built

    lab, bad = new_lab(), with_extras(environment("vision", TF, OLD_CUDNN), "2")
    other = environment("other")
    host = lab.host(snapshot(with_extras(environment(), "1"), other), snapshot(bad, other))
    for number in range(21):
        other.python_version = f"3.11.{number}"
        host.report(snapshot(bad, other))
    for link in ("/alerts", "/environment?host=ws-07&name=vision", "/host?name=ws-07&changes=100"):
        text = ask(lab, link).text
        assert text.index("9.3.0.75 → 9.1.0.70") < text.index("aaa-00") < text.index("aaa-34"), link
    assert "3.11.20" not in ask(lab, "/environment?host=ws-07&name=vision").text
    newest = ask(lab, "/environment?host=ws-07&name=other")
    assert "/environment?host=ws-07&name=other&changes=100" in newest.links


def test_the_timeline_has_a_new_kernel_and_the_time_of_the_run_that_brought_it(new_lab, capsys):
    def booting(kernel, state):
        boot = NextBoot(probe=READ, kernel=kernel, module_probe={"state": state})
        return snapshot(environment(), next_boot=boot)

    lab, then = new_lab(), int(time.time()) - 3 * 86400 - 60
    run = Transaction(tool="apt", time=then, command="apt upgrade")
    host = lab.host(booting("6.8.0-40", Probe.READ))
    host.report(booting("6.8.0-45", Probe.ABSENT), transactions=[run])
    text = ask(lab, "/host?name=ws-07").text
    assert "6.8.0-40 → 6.8.0-45" in text
    assert "3 days ago, by apt" in text
    terminal = printed(capsys, show_history, lab.ask("History", pb.HistoryRequest()))
    assert "6.8.0-40 -> 6.8.0-45" in terminal
    assert f"{local_time(then)}, by apt" in terminal


def test_the_demos_next_boot_alert_names_both_kernels(demo):
    for link in ("/alerts?kind=next-boot-risk", "/host?name=demo-14"):
        assert "6.8.0-51-generic → 6.8.0-52-generic" in ask(demo, link).text


def test_filters_outlast_a_typo(demo, browse):
    page = browse(demo, "/?status=broken&host=demo-0*&version=driver>1&version=capability>1")
    before = page.locator("tbody th a").all_inner_texts()
    for owner, is_refused in (("no such owner", True), ("", False)):
        page.get_by_label("Owner").fill(owner)
        with page.expect_navigation():
            page.keyboard.press("Enter")
        assert page.get_by_role("alert").count() == is_refused
    assert page.locator("tbody th a").all_inner_texts() == before != []
    assert page.url.count("version=") == 2


@pytest.mark.parametrize("link", ["/?ownr=user01", "/alerts?status=ok", "/alerts?kind=a&kind=b"])
def test_a_part_of_an_address_that_would_be_ignored_is_refused(demo, link):
    reply = ask(demo, link)
    assert (reply.status, bool(re.search("does not take|Give it once", reply.text))) == (400, True)


def test_what_is_silent_or_silenced_does_not_look_live(new_lab, browse):
    lab = new_lab()
    lab.host(snapshot(environment(), name="ws-01"))
    fall_off_the_bus(lab.host(snapshot(name="ws-02", gpus=[gpu(slot=2)])))
    wait_until(lab.alerts)
    ends = int(time.time()) + 600
    lab.ask("CreateSilence", pb.Silence(host="ws-02", reason="known", ends=ends))
    page = browse(lab, "/environments")

    def colour(selector):
        return page.locator(selector).first.evaluate("part => getComputedStyle(part).color")

    muted, live = colour("thead th"), colour(".verdict .status")
    page.goto("/")
    assert page.locator("a.tag").inner_text() == "GPU fault, silenced"
    assert colour("a.tag") == muted != live
    lab.restart(silent_after=0.001)
    page = browse(lab, "/environments?q=silent")
    assert colour(".verdict .status") == muted
    assert "when last heard" in page.locator(".verdict").inner_text()


def test_a_card_says_why_it_has_no_users_or_readings(new_lab):
    lab = new_lab()
    cards = [gpu(driver_model="wddm"), gpu(slot=2, bound_to="vfio-pci", listed_by_nvml=False)]
    host = lab.host(snapshot(gpus=[*cards, gpu(slot=3)]))
    busy = GpuReading(uuid=cards[0].uuid, utilisation_ratio=0.9)
    host.beat(readings=[busy, GpuReading(uuid=gpu(slot=3).uuid, asleep=True)])
    wait_until(lambda: "Utilisation" in cards_of(lab)[0])
    reasons = ("WDDM", "virtual machine", "not woken")
    assert all(why in card for why, card in zip(reasons, cards_of(lab), strict=True))


def test_the_users_of_a_faulty_card_are_shown_unless_they_are_hidden(new_lab, capsys):
    lab, card = new_lab(), gpu(slot=2)
    lab.host(snapshot(gpus=[card])).beat(
        readings=[GpuReading(uuid=card.uuid, memory_bytes_by_user={"user7": 1})],
        xid_events=[{"record": 1, "xid": 79, "pci_address": "0000:02:00"}],
    )
    assert "Jobs on it: user7" in printed(capsys, show_alerts, wait_until(lab.alerts))
    assert "Jobs on ituser7" in ask(lab, "/alerts").text
    lab.restart(hide_users=True)
    (alias,) = lab.alerts()[0].users
    assert alias in ask(lab, f"/alerts?owner={alias}").text
    assert not any("user7" in page.body for page in crawled(lab, skipping="status=|/plan").values())


def test_on_a_phone_the_worst_is_on_the_first_screen_and_the_filters_unfold(demo, browse):
    page = browse(demo, viewport={"width": 360, "height": 640}, java_script_enabled=False)
    box = page.locator(".attention li").first.bounding_box()
    assert box["y"] + box["height"] < 640
    assert page.locator(".attention").bounding_box()["width"] <= 360
    # A list that was asked for has no status above it.
    page.goto("/?status=broken")
    box = page.locator("tbody .verdict").first.bounding_box()
    assert box["y"] + box["height"] < 640
    assert not page.get_by_label("Owner").is_visible()
    page.get_by_label("More filters").check()
    assert page.get_by_label("Owner").is_visible()
