"""Long lists are read a batch at a time, and what is kept between queries never goes stale."""

import json
import time
from http.client import IncompleteRead

import pytest
from sqlalchemy import delete

from gpufleet_cli.render import output
from gpufleet_proto import fleet_pb2 as pb
from gpufleet_proto.as_json import as_plain, json_line, json_pieces
from gpufleet_proto.facts_pb2 import Activity
from gpufleet_server.alerts import stored
from gpufleet_server.fleet import background_judging, loading
from gpufleet_server.queries import listings
from gpufleet_server.status import concerns
from gpufleet_server.store import tables
from gpufleet_server.verdict_cache.cache import VerdictCache
from gpufleet_server.web import api, spool, wsgi
from tests.server.web.visiting import ask
from tests.support.services import wait_until
from tests.support.snapshots import OLD_CUDNN, TF, environment, gpu, snapshot

CARDS = [gpu(slot=slot) for slot in (1, 2, 3)]
GOOD = [environment(), environment("speech", "torch==2.5.1")]
BAD = [environment("vision", TF, OLD_CUDNN), GOOD[1]]


@pytest.fixture
def fleet(new_lab):
    lab = new_lab()
    for name in ("ws-01", "ws-02", "ws-03"):
        lab.host(snapshot(*GOOD, name=name, gpus=CARDS), snapshot(*BAD, name=name, gpus=CARDS))
    lab.host(snapshot(name="ws-04", gpus=CARDS))
    return lab


def noting(monkeypatch, owner, name):
    """Return a list that gets the items of each call's last argument."""
    noted, original = [], getattr(owner, name)

    def wrapper(first, items):
        noted.extend(items := list(items))
        return original(first, items)

    monkeypatch.setattr(owner, name, wrapper)
    return noted


def test_pages_and_streams_give_the_whole_list_and_read_only_their_part(fleet, monkeypatch):
    keys = {"envs": "verdicts", "export": "verdicts", "alerts": "alerts", "history": "history"}
    whole = {name: json.loads(ask(fleet, f"/api/v1/{name}").body) for name in keys}
    assert [len(whole[name][key]) for name, key in keys.items()] == [21, 21, 3, 7]
    monkeypatch.setattr(api, "MAX_BUFFERED_ITEMS", 0)
    monkeypatch.setattr(spool, "MAX_BYTES_IN_MEMORY", 1)
    monkeypatch.setattr(wsgi, "PIECE_BYTES", 100)
    for name, key in keys.items():
        streamed, items = ask(fleet, f"/api/v1/{name}"), whole[name][key]
        assert streamed.headers["Transfer-Encoding"] == "chunked"
        assert json.loads(streamed.body)[key] == items
        size = "page-size" if name == "history" else "limit"
        for offset in range(0, len(items), 2):
            page = ask(fleet, f"/api/v1/{name}?{size}=2&offset={offset}")
            assert json.loads(page.body)[key] == items[offset : offset + 2]
            assert page.headers["X-Total-Count"] == str(len(items))

    stacks = noting(monkeypatch, VerdictCache, "serialised")
    for path in ("/", "/?q=torch", "/metrics", "/api/v1/hosts", "/api/v1/status"):
        assert ask(fleet, path).status == 200
    ask(fleet, "/api/v1/export?limit=2")
    ask(fleet, "/environments?q=speech+ws-02")
    assert len([stack for stack in stacks if stack.digest]) == 2


def test_an_answer_that_fails_midway_is_cut_short_and_frees_its_place(fleet, monkeypatch):
    def failing(*_):
        raise OSError("The disk failed.")

    monkeypatch.setattr(api, "MAX_BUFFERED_ITEMS", 0)
    monkeypatch.setattr(wsgi, "PIECE_BYTES", 1)
    monkeypatch.setattr(listings, "verdicts_of", failing)
    for _ in range(api.MAX_AT_ONCE + 1):
        with pytest.raises(IncompleteRead):
            ask(fleet, "/api/v1/envs")
    assert ask(fleet, "/api/v1/hosts").status == 200


def test_an_alert_is_read_again_only_when_it_or_a_silence_changes(lab, monkeypatch):
    def listed():
        (reply,) = lab.ask("Status", pb.StatusRequest())
        return reply.hosts_by_kind["alert"], reply.silenced_alerts

    lab.host(snapshot(*GOOD), snapshot(*BAD))
    (alert,) = lab.alerts()
    read = noting(monkeypatch, stored, "_read")
    assert [listed(), listed(), len(read)] == [(1, 0), (1, 0), 1]
    request = pb.Silence(host="*", reason="works", ends=int(time.time()) + 3600)
    (silence,) = lab.ask("CreateSilence", request)
    assert listed() == (0, 1)
    assert len(lab.series("gpufleet_alert_silenced")) == 1
    lab.ask("EndSilence", pb.EndSilenceRequest(id=silence.id))
    assert listed() == (1, 0)
    lab.ask("AcceptAlert", pb.AcceptAlertRequest(id=alert.id))
    assert listed() == (0, 0)


def test_environments_that_are_yet_to_be_judged_are_listed_as_unknown(new_lab, monkeypatch):
    lab = new_lab()
    lab.host(snapshot(*BAD))
    monkeypatch.setattr(background_judging.BackgroundJudging, "resume", lambda _: None)
    monkeypatch.setattr(loading, "JUDGED_AT_ONCE", 0)
    with lab.server.database.writing() as connection:
        connection.execute(delete(tables.host_verdicts))
    lab.restart()
    verdicts = lab.ask("ListVerdicts", pb.Selection())
    assert sorted((v.environment_name, v.status) for v in verdicts) == [
        ("speech", "unknown"),
        ("vision", "unknown"),
    ]
    assert "still being judged" in ask(lab, "/environments").text
    assert "still to be judged" in ask(lab, "/").text


@pytest.mark.parametrize("count", [0, 2, 1001])
def test_json_in_pieces_is_the_json_of_the_whole(count, capsys):
    hosts = [pb.HostSummary(name=f"ws-é{n}", environments={"ok": n}) for n in range(count)]
    content = {"hosts": hosts, "status": "ok", "gpus": pb.HostSummary(gpus=CARDS).gpus}
    assert "".join(json_pieces(content)) == f"{json.dumps(as_plain(content))}\n"
    output.print_json(hosts=hosts)
    expected = capsys.readouterr().out
    output.print_json_list("hosts", list(map(json_line, hosts)))
    assert capsys.readouterr().out == expected


def test_a_broken_environment_needs_attention_only_while_it_is_in_use(new_lab, monkeypatch):
    def in_use():
        return lab.ask("Status", pb.StatusRequest())[0].hosts_by_kind["environment"]

    lab = new_lab()
    host = lab.host(snapshot(*BAD))
    assert in_use() == 0
    host.beat(activity=[Activity(environment=BAD[0].path, last_running=int(time.time()) - 3600)])
    wait_until(in_use)
    monkeypatch.setattr(concerns, "IN_USE_SECONDS", 60)
    assert in_use() == 0
