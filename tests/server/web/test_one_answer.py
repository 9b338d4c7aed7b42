"""The commands, the export, the page and its tiles give the same answer to each query."""

import csv
import html
import io
import json
import random
import re
from collections import Counter
from contextlib import closing
from urllib.parse import urlencode

import pytest
from click.testing import CliRunner

from gpufleet_cli.commands import alerts, envs, export, hosts
from gpufleet_compat.model.status import WORST_FIRST
from gpufleet_proto.errors import InputError
from gpufleet_proto.facts_pb2 import GpuReading
from tests.server.web.visiting import ask
from tests.support.lab import Lab
from tests.support.services import wait_until
from tests.support.snapshots import OLD_CUDNN, TF, environment, gpu, snapshot, unreadable

FILTERS = {
    "host": ["ws-1*", "WS-2", "ws-?", "ws-10"],
    "group": ["room-1", "room-2"],
    "owner": ["user1", "User2", "user3"],
    "status": WORST_FIRST,
    "gpu": ["4090", "=RTX 3060", "rtx3060", "NVIDIA GeForce RTX 3090", "quadro"],
    "version": [
        "driver<560",
        "driver==460 or 570",
        "capability>=8",
        "torch",
        "tf>=2.18 or torch<2.6",
        "cudnn<9.3",
    ],
    "presence": ["online", "off"],
}


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """Hosts whose cards, and whose owners' environments, fare differently."""
    tf, torch = environment(), environment("speech", "torch==2.5.1", owner="user2")
    bad, cpu = (
        environment("thesis", TF, OLD_CUDNN, owner="user2"),
        environment("class", "tensorflow-cpu==2.17.1", owner="user3"),
    )
    old, new = gpu("Quadro M4000", "5.2", 2), gpu("NVIDIA GeForce RTX 4090", "8.9")
    groups = {"room-1": ["ws-1", "ws-2", "ws-3", "ws-10"], "room-2": ["ws-[3-6]"]}
    with closing(Lab(tmp_path_factory.mktemp("mixed"), tables={"groups": groups})) as lab:
        lab.host(snapshot(tf, torch, name="ws-1", gpus=[new, old]))
        good = environment("thesis", owner="user2")
        lab.host(*(snapshot(tf, env, torch, name="ws-2") for env in (good, bad)))
        lab.host(snapshot(cpu, unreadable(), name="ws-3", gpus=[gpu("RTX 3060 Ti")]))
        lab.host(snapshot(tf, name="ws-4", gpus=[gpu("GeForce RTX 3090")], driver="460.91.03"))
        card = gpu("NVIDIA GeForce RTX 3090")
        lab.host(snapshot(torch, name="ws-5", gpus=[card])).reporter.goodbye("shutdown")
        lab.host(snapshot(name="ws-6", driver="570.133.07"))
        lab.host(snapshot(cpu, name="ws-11", driver="570.133.07", module="550.120"))
        faulty = lab.host(snapshot(tf, torch, name="ws-10", gpus=[new, gpu(slot=2)]))
        faulty.beat(
            readings=[GpuReading(uuid=new.uuid, memory_bytes_by_user={"user3": 1})],
            xid_events=[{"record": 1, "xid": 79, "pci_address": "0000:01:00"}],
        )
        wait_until(lambda: ("gpu-fault", "firing") in lab.states())
        wait_until(lambda: "1 is off" in ask(lab, "/").text)
        yield lab


def questions(*keys, count):
    """Yield each filter value alone, then seeded combinations, some with a key given twice."""
    yield from ([(key, value)] for key in keys for value in FILTERS[key])
    seeded = random.Random(0)
    for _ in range(count):
        chosen = seeded.choices(keys, k=seeded.randint(2, 4))
        yield [(key, seeded.choice(FILTERS[key])) for key in chosen]


def run(lab, module, question, *flags):
    arguments = [*flags, "--token", lab.admin, *(f"--{key}={value}" for key, value in question)]
    return CliRunner().invoke(module.command, arguments, catch_exceptions=False).stdout


def listed(lab, module, question, key):
    return json.loads(run(lab, module, question, "--json"))[key]


def exported(lab, question, *flags):
    return list(csv.DictReader(io.StringIO(run(lab, export, question, *flags).lstrip("\ufeff"))))


def page_of(lab, path, question):
    return ask(lab, f"{path}?{urlencode(question)}")


def rows_of(reply):
    """Each row's linked names, and its status."""
    return [
        (*re.findall(r"<a [^>]*><bdi>(.*?)<", row), re.search(r"</svg>([\w-]+)", row)[1])
        for row in re.findall(r'<th scope="row">.*?</tr>', reply.body, re.S)
    ]


def tiles_of(reply):
    tiles = re.findall(r'<a class="tile[^"]*" href="([^"]*)"[^>]*><b>(\d+)', reply.body)
    pairs = [(html.unescape(link), int(count)) for link, count in tiles]
    return dict(zip([None, *WORST_FIRST], pairs, strict=True))


def with_status(question, status):
    return [pair for pair in question if pair[0] != "status"] + [("status", status)] * bool(status)


def test_hosts_are_the_same_every_way(mixed):
    sizes = set()
    for number, question in enumerate(questions(*FILTERS, count=20)):
        answer = sorted((h["name"], h["status"]) for h in listed(mixed, hosts, question, "hosts"))
        page = page_of(mixed, "/", question)
        assert sorted(rows_of(page)) == answer, question
        if all(key != "presence" for key, _ in question):
            rows = exported(mixed, question, "--per=host")
            assert sorted((row["host"], row["host_status"]) for row in rows) == answer, question
        for status, (link, count) in list(tiles_of(page).items())[number % 3 :: 3]:
            names = [
                h["name"] for h in listed(mixed, hosts, with_status(question, status), "hosts")
            ]
            assert (sorted(ask(mixed, link).rows), count) == (sorted(names), len(names)), link
        sizes.add(len(answer))
    assert len(sizes) > 5


def test_environments_are_the_same_every_way(mixed):
    def distinct(verdicts):
        keys = ("environment_name", "owner", "host", "status")
        return sorted({tuple(v[key] for key in keys) for v in verdicts if v["environment"]})

    sizes = set()
    for number, question in enumerate(questions(*list(FILTERS)[:-1], count=20)):
        answer = distinct(listed(mixed, envs, question, "verdicts"))
        page = page_of(mixed, "/environments", question)
        assert sorted(rows_of(page)) == answer == distinct(exported(mixed, question)), question
        for status, (link, count) in list(tiles_of(page).items())[number % 3 :: 3]:
            expected = distinct(listed(mixed, envs, with_status(question, status), "verdicts"))
            assert (sorted(rows_of(ask(mixed, link))), count) == (expected, len(expected)), link
        sizes.add(len(answer))
    assert len(sizes) > 5


def test_alerts_are_the_same_on_their_page_and_behind_the_fleets_link(mixed):
    def shown(reply):
        return re.findall(r'id="alert-(\w+)"', reply.body)

    for question in questions("host", "group", "owner", count=10):
        answer = listed(mixed, alerts, question, "alerts")
        ids = [alert["id"] for alert in answer]
        assert shown(page_of(mixed, "/alerts", question)) == ids, question
        link = re.search(r'"([^"]*)">(\d+) ha(?:s an|ve) open', page_of(mixed, "/", question).body)
        assert int(link[2] if link else 0) == len({alert["host"] for alert in answer}), question
        assert not link or shown(ask(mixed, html.unescape(link[1]))) == ids


def test_a_hosts_status_is_its_worst_verdict_in_the_metrics_too(mixed):
    statuses = {host["name"]: host["status"] for host in listed(mixed, hosts, [], "hosts")}
    series = mixed.series("gpufleet_host_status")
    assert {labels["hostname"]: labels["status"] for labels in series} == statuses
    verdicts = sorted(
        listed(mixed, envs, [], "verdicts"), key=lambda v: -WORST_FIRST.index(v["status"])
    )
    assert {verdict["host"]: verdict["status"] for verdict in verdicts} == statuses
    assert list(statuses) == [f"ws-{number}" for number in (1, 2, 3, 4, 5, 6, 10, 11)]


@pytest.mark.parametrize(
    ("question", "names"),
    [
        ([("owner", "user1"), ("status", "broken")], "1 4 10"),
        ([("owner", "user2"), ("status", "broken")], "2 10"),
        ([("owner", "user1"), ("gpu", "4090"), ("status", "broken")], "10"),
        ([("version", "torch"), ("status", "broken")], "10"),
        ([("owner", "user1"), ("status", "ok")], "2"),
        ([("owner", "user1"), ("gpu", "=RTX 3060"), ("status", "ok")], "2 10"),
        ([("status", "broken")], "1 2 4 10 11"),
        ([("version", "driver==460 or 570")], "4 6 11"),
        ([("version", "driver>460"), ("version", "driver<570")], "1 2 3 5 10"),
        ([("version", "torch>=2.5"), ("version", "tensorflow>=2.18")], "1 2 10"),
        ([("version", "torch>=2.5"), ("version", "jax>=99")], ""),
        ([("version", "torch>=2.5 or tensorflow>=2.18")], "1 2 4 5 10"),
        ([("version", "torch>=2.6 or tensorflow"), ("version", "torch<2.6")], "1 2 10"),
        ([("version", "torch"), ("version", "tensorflow"), ("owner", "user2")], "2"),
        ([("gpu", "=RTX 3090")], "4 5"),
        ([("gpu", "NVIDIA GeForce RTX 3090")], "4 5"),
        ([("gpu", "=RTX 3060")], "2 6 10 11"),
        ([("gpu", "RTX 3060")], "2 3 6 10 11"),
    ],
    ids=str,
)
def test_the_common_answer_is_the_right_one(mixed, question, names):
    listed_names = [host["name"] for host in listed(mixed, hosts, question, "hosts")]
    assert listed_names == [f"ws-{number}" for number in names.split()]


@pytest.mark.parametrize("key", FILTERS)
@pytest.mark.parametrize("blank", ["", " "])
def test_a_blank_is_no_filter_on_the_page_or_in_a_command(mixed, key, blank):
    names = sorted(host["name"] for host in listed(mixed, hosts, [(key, blank)], "hosts"))
    assert names == sorted(page_of(mixed, "/", [(key, blank)]).rows)
    assert len(names) == 8


@pytest.mark.parametrize("status", ["ok", "broken"])
def test_a_listed_host_shows_the_status_that_was_asked_for(mixed, status):
    question = [("owner", "user1"), ("status", status)]
    assert {host["status"] for host in listed(mixed, hosts, question, "hosts")} == {status}
    assert {row[-1] for row in rows_of(page_of(mixed, "/", question))} == {status}


def test_an_environment_has_the_verdict_of_the_card_that_was_asked_for(mixed):
    def statuses(*question):
        page = page_of(mixed, "/environments", [("host", "ws-1"), ("owner", "user1"), *question])
        return [row[-1] for row in rows_of(page)]

    assert statuses() == ["broken", "ok"]
    assert (statuses(("gpu", "4090")), statuses(("gpu", "M4000"))) == (["ok"], ["broken"])


def test_the_menu_has_one_entry_for_a_model_however_its_driver_spells_it(mixed):
    entries = Counter(re.findall(r'<option value="(=[^"]*)"', ask(mixed, "/").body))
    assert entries == Counter(
        ["=Quadro M4000", "=RTX 3060", "=RTX 3060 Ti", "=RTX 3090", "=RTX 4090"]
    )


def test_whoever_has_a_gpu_environment_beside_a_faulty_card_finds_its_alert(mixed):
    for question in ([("owner", "user1")], [("owner", "user1"), ("version", "tensorflow")]):
        assert page_of(mixed, "/alerts", question).body.count('id="alert-') == 1
    matching = listed(mixed, alerts, [("owner", "user1")], "alerts")
    assert [(alert["host"], alert["kind"]) for alert in matching] == [("ws-10", "gpu-fault")]
    assert 'id="alert-' not in page_of(mixed, "/alerts", [("version", "jax")]).body


def test_whoever_ran_jobs_on_a_faulty_card_finds_its_alert(mixed):
    matching = listed(mixed, alerts, [("owner", "user3")], "alerts")
    assert [(alert["host"], alert["kind"]) for alert in matching] == [("ws-10", "gpu-fault")]


@pytest.mark.parametrize(
    ("question", "words"),
    [
        ([("owner", "usr2")], "No owner is called 'usr2'. Nearest: user2"),
        ([("host", "sw-10")], "No host is called 'sw-10'. Nearest: ws-10"),
        ([("group", "room-3")], "room-1, room-2"),
        ([("gpu", "RTX 4080")], "Nearest: RTX 4090"),
        ([("version", "driver==460"), ("version", "driver==570")], "join them with 'or'"),
        ([("version", "driver<500 or torch<2")], "Ask for each by itself"),
        ([("status", "silent")], "Filter by the presence silent"),
    ],
    ids=str,
)
def test_a_mistake_gets_the_same_refusal_every_way(mixed, question, words):
    for module in (hosts, envs, export):
        with pytest.raises(InputError, match=re.escape(words)):
            run(mixed, module, question)
    for path in ("/", "/environments", *["/alerts"] * (question[0][0] != "status")):
        page = page_of(mixed, path, question)
        assert (page.status, words in page.text) == (400, True), path


@pytest.mark.parametrize(
    ("path", "words", "names"),
    [
        ("/", "off", ["ws-5"]),
        ("/", "unknown", ["ws-3"]),
        ("/", "GPU fault", ["ws-10"]),
        ("/", "broken tensorflow 2.18 3090", ["ws-4"]),
        ("/", "/home/user2/thesis", ["ws-2"]),
        ("/environments", "ok ws-2", ["vision", "speech"]),
        ("/environments", "PyTorch 2.5 off", ["speech"]),
        ("/environments", "/home/user2/thesis", ["thesis"]),
        ("/environments", "needs cuDNN 9.1", ["thesis"]),
    ],
)
def test_what_a_list_shows_can_be_searched_for(mixed, path, words, names):
    assert sorted(page_of(mixed, path, [("q", words)]).rows) == sorted(names)
