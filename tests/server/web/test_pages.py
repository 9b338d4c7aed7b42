import re
import socket
from urllib.parse import urlsplit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpufleet_proto.facts_pb2 import GpuReading
from gpufleet_server.fleet.host import HostView
from gpufleet_server.web.pages import PAGES, alerts, environments, fleet, plan
from tests.server.web.visiting import address, ask, crawled
from tests.support.services import wait_until
from tests.support.snapshots import OLD_CUDNN, TF, environment, gpu, snapshot


def test_every_link_of_the_demo_lab_leads_to_a_page_of_this_server(demo):
    # One of each kind of filter stands for the rest.
    pages = crawled(demo, skipping=r"/plan\?host=demo-(?!01)|owner=.*&status=|&.*&status=")
    for link, reply in pages.items():
        assert not re.search(r"\bNone\b(?! is known)|\bFalse\b|\bnan\b", reply.text), link
    assert {urlsplit(link).path for link in pages} >= PAGES.keys()


def test_the_labels_of_the_metrics_are_the_addresses_of_the_pages(demo):
    series = demo.series("gpufleet_environment_status")
    assert {labels["status"] for labels in series} == {
        "broken",
        "unknown",
        "cpu-only",
        "degraded",
        "ok",
    }
    for labels in series:
        link = address(
            "/environment",
            host=labels["hostname"],
            owner=labels["owner"],
            name=labels["environment"],
        )
        assert (
            f"{labels['environment']}{labels['status']} Owner{labels['owner']}"
            in ask(demo, link).text
        )


@pytest.fixture
def three_hosts(new_lab):
    lab = new_lab(tables={"groups": {"room-101": ["ws-01", "ws-03"]}})
    lab.host(snapshot(environment("speech", "torch==2.5.1"), name="ws-01", driver="535.183.01"))
    lab.host(snapshot(environment(owner="user2"), name="ws-02", gpus=[gpu("RTX 4090", "8.9")]))
    broken = environment("thesis", TF, OLD_CUDNN, owner="user2")
    lab.host(snapshot(environment(), broken, name="ws-03")).reporter.goodbye("shutdown")
    return lab


def test_the_fleet_puts_the_worst_first_and_narrows_by_each_filter(three_hosts):
    wait_until(lambda: "1 is off" in ask(three_hosts, "/").text)
    assert "Something is broken on 1 of 3 hosts" in ask(three_hosts, "/").text
    for values, numbers in {
        "": "312",
        "q=USER2+4090": "2",
        "q=cudnn-too-old": "3",
        "status=OK": "12",
        "owner=user2+": "32",
        "gpu=RTX+4090": "2",
        "group=room-101": "31",
        "version=driver<550": "1",
        "presence=off": "3",
        "group=room-101&status=ok&q=&owner=": "1",
        "q=nothing": "",
    }.items():
        assert ask(three_hosts, f"/?{values}").rows == [f"ws-0{number}" for number in numbers], (
            values
        )


def test_a_model_from_the_menu_is_not_also_its_longer_namesake(new_lab):
    lab = new_lab()
    for name, model in (("plain", "RTX 3060"), ("ti", "RTX 3060 Ti")):
        lab.host(snapshot(environment(name), name=name, gpus=[gpu(model)]))
    for path in ("/", "/environments"):
        assert ask(lab, address(path, gpu="=RTX 3060")).rows == ["plain"]
        assert ask(lab, address(path, gpu="3060")).rows == ["plain", "ti"]


def test_a_failing_card_shows_though_every_verdict_on_it_is_sound(new_lab):
    lab = new_lab()
    lab.host(snapshot(environment("class", "tensorflow-cpu==2.17.1"), name="ws-01"))
    host = lab.host(snapshot(environment(), name="ws-02"))
    host.beat(xid_events=[{"record": 1, "xid": 79, "pci_address": "0000:01:00"}])
    wait_until(lambda: "GPU fault" in ask(lab, "/").text)
    assert ask(lab, "/").rows == ["ws-02", "ws-01"]
    assert "hardware fault" in ask(lab, "/environment?host=ws-02&name=vision").text


def test_the_fleet_is_listed_with_no_snapshot_read_and_no_verdict_written(demo, monkeypatch):
    whole = ask(demo, "/?q=a&version=torch>=2").rows
    for detail in ("host_facts", "of"):
        monkeypatch.delattr(HostView, detail)
    assert ask(demo, "/?q=a&version=torch>=2").rows == whole != []


def test_namesakes_are_told_apart_by_their_owner(new_lab):
    lab = new_lab()
    lab.host(snapshot(environment(), environment("vision", TF, OLD_CUDNN, owner="user2")))
    link = "/environment?host=ws-07&name=vision"
    assert "Add 'owner='" in ask(lab, link).text
    assert "visionok" in ask(lab, f"{link}&owner=user1").text
    assert "visionbroken" in ask(lab, f"{link}&owner=user2").text


def test_environments_are_narrowed_one_by_one_and_not_by_their_host(three_hosts):
    for values, names in {
        "": ["thesis", "speech", "vision", "vision"],
        "owner=user2": ["thesis", "vision"],
        "owner=user1&host=ws-03": ["vision"],
        "status=broken": ["thesis"],
        "q=ws-03+VISION": ["vision"],
        "q=cudnn-too-old": ["thesis"],
        "q=pytorch": ["speech"],
        "version=cudnn>=9.3": ["vision", "vision"],
        "gpu=4090": ["vision"],
    }.items():
        assert ask(three_hosts, f"/environments?{values}").rows == names, values


def walked(lab, link):
    """Yield each page of a list, following its Next links."""
    yield (reply := ask(lab, link))
    if following := re.search(r'rel="next" href="([^"#]+)', reply.body):
        yield from walked(lab, following[1].replace("&amp;", "&"))


@pytest.mark.parametrize(
    ("module", "link"),
    [
        (fleet, "/?group=room-101"),
        (environments, "/environments?group=room-101"),
        (alerts, "/alerts?q="),
        (plan, "/plan?driver=470&host=demo-0[1-4]"),
    ],
)
def test_paging_gives_each_row_once_and_keeps_the_filter(demo, monkeypatch, module, link):
    def rows(reply):
        return re.findall(r'<th scope="row">.*?</th>|<article[^>]*>', reply.body)

    whole = rows(ask(demo, link))
    monkeypatch.setattr(module, "PAGE_SIZE", 3)
    pages = [rows(reply) for reply in walked(demo, link)]
    assert len(pages) > 1
    assert [row for page in pages for row in page] == whole
    assert rows(ask(demo, f"{link}&page=999")) == pages[-1]


def test_a_host_shows_the_readings_that_it_has_and_none_once_it_is_off(new_lab):
    lab, card = new_lab(), gpu(memory_bytes=12 << 30)
    host = lab.host(snapshot(environment(), gpus=[card, gpu(slot=2)]))
    reading = GpuReading(
        uuid=card.uuid,
        utilisation_ratio=0,
        memory_used_bytes=3 << 29,
        power_watts=151.2,
        power_limit_watts=170,
        throttle_reasons=0x21,
        pcie_generation=1,
        pcie_width=8,
        memory_bytes_by_user={"user5": 1 << 30},
    )
    host.beat(
        readings=[reading, GpuReading(uuid=gpu(slot=2).uuid, asleep=True)],
        xid_events=[{"record": 1, "xid": 13, "pci_address": "0000:01:00"}],
    )
    wait_until(lambda: "XID 13" in ask(lab, "/host?name=ws-07").text)
    wait_until(lambda: "Utilisation" in ask(lab, "/host?name=ws-07").text)
    text = ask(lab, "/host?name=ws-07").text
    for words in ("Utilisation0%", "1.5 of 12 GiB", "151 of 170 W", "user5 1 GiB", "Asleep"):
        assert words in text
    assert re.search(r"PCIe linkGen 1 .8", text)
    assert "Slowed by" in text
    assert not re.search("Fan|Temperature|ECC|idle", text)
    host.reporter.goodbye("shutdown")
    wait_until(lambda: "This host is off" in ask(lab, "/host?name=ws-07").text)
    text = ask(lab, "/host?name=ws-07").text
    assert ("Utilisation" in text, "RTX 3060" in text, "vision" in text) == (False, True, True)


def test_an_upgrade_shows_in_the_alerts_and_timelines_and_then_as_ended(new_lab):
    lab, other = new_lab(), environment("speech", "torch==2.5.1")
    working = snapshot(environment(), other)
    host = lab.host(working, snapshot(environment("vision", TF, OLD_CUDNN), other))
    change = "nvidia-cudnn-cu12 9.3.0.75 → 9.1.0.70"
    for link in ("/alerts", "/host?name=ws-07", "/environment?host=ws-07&name=vision"):
        assert change in (text := ask(lab, link).text)
        assert "ok → broken vision of user1" in text
    assert "1 has an open alert" in ask(lab, "/").text
    assert "nvidia-cudnn-cu12==9.3.0.75" in ask(lab, "/alerts").text
    for link in ("/environment?host=ws-07&name=speech", "/alerts?kind=gpu-fault"):
        assert change not in ask(lab, link).text
    host.report(working)
    assert "No alert is open" in ask(lab, "/alerts").text
    assert "mended" in ask(lab, "/alerts?state=ended").text
    newest = ask(lab, "/host?name=ws-07&changes=1")
    assert (change in newest.text, "/host?name=ws-07&changes=5" in newest.links) == (False, True)


def test_an_empty_lab_and_a_host_with_no_environment_say_what_there_is(new_lab):
    lab = new_lab()
    assert "No workstation has reported yet" in ask(lab, "/").text
    for link in ("/environments", "/alerts", "/plan?driver=590", "/plan?branches=1"):
        assert ask(lab, link).status == 200
    lab.host(snapshot(driver="570.133.07", module="550.120"))
    for link in ("/", "/host?name=ws-07"):
        assert "driver-mismatch" in ask(lab, link).text
    assert ask(lab, "/?q=driver-mismatch").rows == ["ws-07"]
    assert "heal the driver" in ask(lab, "/plan?driver=570").text


@pytest.mark.parametrize(
    ("link", "status", "words"),
    [
        ("/?page=two", 400, "'page' takes a whole number"),
        ("/environments?page=0", 400, "'page' takes a whole number"),
        ("/?status=fine", 400, "There is no status 'fine'. Give broken, unknown"),
        ("/?group=attic", 400, "There is no group 'attic'"),
        ("/?version=newest", 400, "newest"),
        ("/?q=" + "x" * 4001, 400, "'q' is too long"),
        ("/alerts?kind=x", 400, "There is no kind 'x'"),
        ("/host", 400, "lacks 'name='"),
        ("/host?name=demo-*", 400, "matches 20 hosts"),
        ("/host?name=ws-99", 404, "No host is called 'ws-99'"),
        ("/host?name=demo-01&changes=-1", 400, "'changes' takes a whole number"),
        ("/environment?host=demo-01&owner=root&name=vision", 404, "has no environment 'vision'"),
        ("/plan?driver=soon", 400, "soon"),
        ("/plan?run=1", 400, "Name a change"),
        ("/nowhere", 404, "Not found"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_value_gets_a_clear_message(demo, link, status, words):
    reply = ask(demo, link)
    assert (reply.status, words in reply.text) == (status, True), reply.text


def test_an_address_that_is_not_utf_8_is_answered(demo):
    url = urlsplit(demo.server.http_url)
    with socket.create_connection((url.hostname, url.port)) as connection:
        headers = f"Host: localhost\r\nAuthorization: Bearer {demo.admin}\r\n\r\n"
        connection.sendall(b"GET /?q=\xff%ff HTTP/1.1\r\n" + headers.encode())
        assert connection.recv(12) in (b"HTTP/1.1 200", b"HTTP/1.1 400")


KEYS = "q status owner host name gpu group version presence page kind state changes branches"
KEYS += " driver cuda cudnn remove_cuda remove_cudnn packages environment"
ODD = ["\0", "[", "*", " ", "9" * 3000, "1e9", "²", "none", "12", "torch==", "torch>=2,", "-r x"]


@settings(max_examples=100)
@given(
    path=st.sampled_from(sorted(PAGES)),
    values=st.dictionaries(
        st.sampled_from(KEYS.split()), st.sampled_from(ODD) | st.text(max_size=12), max_size=4
    ),
)
def test_no_value_makes_a_page_fail(demo, path, values):
    usual = {"host": "demo-02", "name": "demo-02" if path == "/host" else "vision"}
    assert ask(demo, address(path, **usual | values)).status in (200, 400, 404)
