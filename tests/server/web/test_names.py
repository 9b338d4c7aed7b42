"""User-chosen names are shown as text, and user names are hidden when that is set."""

import re

import pytest

from gpufleet_proto.facts_pb2 import GpuReading, Transaction
from tests.server.web.visiting import address, ask, crawled
from tests.support.services import wait_until
from tests.support.snapshots import OLD_CUDNN, TF, environment, gpu, snapshot

ODD_NAMES = [
    "<script>",
    "<img src=x onerror=alert(1)>",
    "=1+1",
    '"it\'s" & 100% #1?',
    "two\nlines",
    "实验室",
    "{{ 7*7 }}",
    "[a]*",
]
# What the browser shows of the names, and whether any became an element.
SEEN = """selector => [
  [...document.querySelectorAll(selector)].map((one) => one.innerText),
  document.querySelectorAll("main :is(script, img)").length,
]"""


def broken_host(lab, host, name, owner, *others, **facts):
    """Add a host with a running job and an upgrade that broke it."""
    card = gpu(name)
    working, broken = (
        snapshot(
            environment(name, *packages, owner=owner), *others, name=host, gpus=[card], **facts
        )
        for packages in ([TF], [TF, OLD_CUDNN])
    )
    done = Transaction(tool="apt", user=owner, command=f"apt install /home/{owner}/cudnn.deb")
    reporter = lab.host(working).report(broken, transactions=[done])
    reporter.beat(readings=[GpuReading(uuid=card.uuid, memory_bytes_by_user={owner: 1})])
    wait_until(lambda: 'class="users"' in ask(lab, address("/host", name=host)).body)
    return reporter


def test_odd_names_show_as_that_text_on_every_page(new_lab, browse):
    lab, all_in_one = new_lab(), " ".join(ODD_NAMES)
    names = [*ODD_NAMES, all_in_one]
    for name in names:
        broken_host(lab, name, name, name)
    page = browse(lab)

    def seen(selector, link=None):
        if link:
            assert page.goto(link).status == 200
        texts, elements = page.evaluate(SEEN, selector)
        assert elements == 0
        return sorted(texts)

    assert seen("tbody th a") == sorted(names)
    assert seen("tbody th a, [data-label] a", "/environments") == sorted(names * 3)
    assert seen("h2 a, .changes a", "/alerts") == sorted(names * 2)
    healing = address("/plan", packages="nvidia-cudnn-cu12==9.3.0.75")
    assert seen("tbody th a, [data-label] a", healing) == sorted(names * 3)
    assert seen("h1, tbody a, .users bdi", address("/host", name=all_in_one)) == [all_in_one] * 4
    link = page.locator("tbody th a").get_attribute("href")
    assert seen("h1, .trail bdi, .facts a", link) == [all_in_one] * 3

    # A form sends a line's end as CRLF.
    page.goto(address("/environments", host="two\nlines"))
    with page.expect_navigation():
        page.get_by_role("button", name="Filter").click()
    assert seen("tbody th a") == ["two\nlines"]


@pytest.mark.parametrize("hide_users", [False, True])
def test_the_labels_of_the_metrics_lead_to_the_pages_of_odd_names(new_lab, hide_users):
    lab, hosts = new_lab(hide_users=hide_users), [*ODD_NAMES, "a/../b", "ws-07", "WS-07", "ws-07"]
    for host in hosts:
        name = host if host in ODD_NAMES else "vision"
        lab.host(snapshot(environment(name, owner=f"{name}1"), name=host))
    series = lab.series("gpufleet_environment_status")
    assert len(series) == len(hosts)
    for labels in series:
        host, owner, name = labels["hostname"], labels["owner"], labels["environment"]
        link = address("/environment", host=host, owner=owner, name=name)
        assert ask(lab, link).text.startswith(" ".join(f"{name} on {host} ·".split()))
        assert ask(lab, address("/host", name=host)).text.startswith(" ".join(f"{host} ·".split()))


def test_a_name_cannot_reverse_or_hide_its_neighbours(new_lab):
    lab = new_lab()
    lab.host(snapshot(name="ws\u202e70\x1b"))
    assert ask(lab, "/").rows == ["ws\\u202e70\\x1b"]
    assert not any("\u202e" in reply.body for reply in crawled(lab).values())


@pytest.mark.parametrize("hide_users", [False, True])
def test_one_setting_hides_user_names_from_pages_addresses_and_searches(new_lab, hide_users):
    lab = new_lab(hide_users=hide_users)
    gaps = [{"path": "/home/user3/locked", "reason": "permission denied"}]
    other = environment("user2-thesis", owner="user2")
    host = broken_host(lab, "ws-07", "vision", "user1", other, not_scanned=gaps)
    # One who has left is still in the history, and in an alert that has ended.
    departed = broken_host(lab, "ws-08", "vision", "user4")
    departed.report(snapshot(name="ws-08"))
    host.beat(readings=[GpuReading(uuid=gpu("vision").uuid, memory_bytes_by_user={"user5": 1})])
    wait_until(lambda: "user1 0 GiB" not in ask(lab, "/host?name=ws-07").text)

    pages = crawled(lab, "/plan?driver=470", "/metrics", skipping="status=")
    everything = "".join(link + reply.body for link, reply in pages.items())
    named = set(re.findall(r"user\d", everything))
    assert named == (set() if hide_users else {f"user{number}" for number in range(1, 6)})
    assert ("in place of the alias" in everything) == hide_users
    for path in ("/", "/environments"):
        for key in ("q", "owner"):
            assert bool(ask(lab, address(path, **{key: "user2"})).rows) != hide_users
    assert ("ws-07" in ask(lab, "/alerts?owner=user1").text) != hide_users
    shown = {labels["owner"] for labels in lab.series("gpufleet_environment_status")}
    assert [len(ask(lab, address("/environments", owner=owner)).rows) for owner in shown] == [1, 1]
