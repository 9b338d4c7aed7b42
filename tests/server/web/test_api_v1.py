"""/api/v1 and gpufleet.Client give what the commands print, to those whom gRPC admits."""

import importlib
import json
import re
import time
from contextlib import closing

import pytest
from click.testing import CliRunner

from gpufleet import Client
from gpufleet_proto import fleet_pb2 as pb
from gpufleet_server.web import api
from gpufleet_server.web.access import COOKIE
from gpufleet_server.web.api_parameters import ENDPOINTS
from tests.server.web.visiting import ask
from tests.support.lab import Lab
from tests.support.services import wait_until
from tests.support.snapshots import environment, snapshot

# The query, the command, and the Client's method with its arguments.
QUESTIONS = [
    ("hosts", "hosts", "hosts", {}),
    (
        "hosts?host=ws-01&host=ws-03",
        "hosts --host ws-01 --host ws-03",
        "hosts",
        {"host": ["ws-01", "ws-03"]},
    ),
    ("envs", "envs", "envs", {}),
    ("envs?version=driver<550", "envs --version driver<550", "envs", {"version": "driver<550"}),
    ("export?status=broken", "export --status broken", "export", {"status": "broken"}),
    ("alerts?since=7d", "alerts --since 7d", "alerts", {"since": "7d"}),
    ("history?limit=1", "history --limit 1", "history", {"limit": 1}),
    (
        "history?host=ws-01&against=ws-02",
        "history ws-01 --against ws-02",
        "compare",
        {"host": "ws-01", "against": "ws-02"},
    ),
    ("plan?driver=470", "plan --driver 470", "plan", {"driver": "470"}),
    ("plan?safe-drivers", "plan --safe-drivers", "plan", {"safe_drivers": True}),
    ("plan?package=numpy==1.26.4", "plan -p numpy==1.26.4", "plan", {"packages": "numpy==1.26.4"}),
    (
        "find?packages=torch==2.5.1&limit=1",
        "find torch==2.5.1 --limit 1",
        "find",
        {"packages": "torch==2.5.1", "limit": 1},
    ),
    ("status?all", "status --all", "status", {}),
    (
        "usage?by=Host&month=last",
        "usage --by Host --month last",
        "usage",
        {"by": "host", "month": "last"},
    ),
    ("register?search=ws-02", "register ws-02", "register", {"search": "ws-02"}),
    ("silence", "silence", "silences", {}),
    ("silences", "silence", "silences", {}),
    ("audit?limit=2", "audit --limit 2", "audit", {"limit": 2}),
]
# Flags that concern the caller's terminal or files, or that change something.
LOCAL = {"token", "config", "json", "output", "csv", "format", "per", "requirements", "import"}
LOCAL |= {"key", "yes", "inventory", "on", "notify", "silence"}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with closing(Lab(tmp_path_factory.mktemp("api"), hide_users=True)) as lab:
        for name in ("ws-01", "ws-02", "ws-03"):
            host = lab.host(snapshot(environment(), name=name))
            if name == "ws-01":
                host.report(snapshot(environment(), name=name, driver="470.256.02"))
            host.beat(readings=[{"uuid": host.latest.snapshot.gpus[0].uuid}], interval_seconds=3600)
        lab.ask("CreateSilence", pb.Silence(host="ws-03", reason="Holiday", ends=_in_a_day()))
        wait_until(lambda: all(host.readings for host in lab.ask("ListHosts", pb.Selection())))
        yield lab


def _in_a_day():
    return int(time.time()) + 86400


def get(lab, query, method="GET", **headers):
    reply = ask(lab, f"/api/v1/{query}", method, **headers)
    assert reply.headers["Content-Type"] == "application/json"
    return reply.status, json.loads(reply.body)


def command(name):
    return importlib.import_module(f"gpufleet_cli.commands.{name}").command


@pytest.mark.parametrize(("query", "line", "method", "keywords"), QUESTIONS)
def test_an_endpoint_and_the_client_give_what_the_command_prints(
    lab, query, line, method, keywords
):
    name, *flags = line.split()
    flags += ["--json", "--token", lab.admin]
    printed = CliRunner().invoke(command(name), flags, catch_exceptions=False).stdout
    assert get(lab, query) == (200, json.loads(printed))
    assert getattr(Client(lab.admin), method)(**keywords) == json.loads(printed)
    assert any(json.loads(printed).values())
    assert "user1" not in printed


@pytest.mark.parametrize("name", sorted(ENDPOINTS.keys() - {"silences"}))
def test_an_endpoint_takes_each_of_its_commands_flags(name):
    assert name in {query.partition("?")[0] for query, *_ in QUESTIONS}
    flags = {
        max(p.opts, key=len) if "--user" not in p.opts else "--user" for p in command(name).params
    }
    wanted = {flag[2:] for flag in flags if flag.startswith("--")} - LOCAL
    assert wanted <= {key.replace("_", "-") for key in (*ENDPOINTS[name].flags, "limit")}


@pytest.mark.parametrize(
    ("name", "size", "key"),
    [
        ("hosts", "limit", "hosts"),
        ("export", "limit", "verdicts"),
        ("audit", "limit", "actions"),
        ("history", "page-size", "history"),
    ],
)
def test_pages_add_up_to_the_whole(lab, name, size, key):
    path, pages = f"/api/v1/{name}?{size}=2", []
    while path:
        reply = ask(lab, path)
        pages.append(json.loads(reply.body)[key])
        path = (
            reply.headers["Link"] and re.fullmatch('<(.*)>; rel="next"', reply.headers["Link"])[1]
        )
    assert len(pages[0]) == 2
    assert pages[-1]
    assert [item for page in pages for item in page] == get(lab, name)[1][key]
    assert len(pages) > 1


def test_too_long_an_answer_is_refused_and_not_cut(lab, monkeypatch):
    monkeypatch.setattr(api, "MAX_ITEMS", 2)
    assert "limit=" in get(lab, "hosts")[1]["error"]
    assert ask(lab, "/api/v1/hosts?limit=1").headers["X-Total-Count"] == "3"


@pytest.mark.parametrize(
    ("query", "status", "words"),
    [
        ("hosts?hots=ws-01", 400, "no parameter 'hots'"),
        ("hosts?host=", 400, "empty"),
        ("hosts?group=none", 400, "no group"),
        ("hosts?limit=0", 400, "from 1"),
        ("hosts?offset=-1", 400, "from 0"),
        ("alerts?since=soon", 400, "not a time"),
        ("plan?driver=470&driver=550", 400, "once"),
        ("plan?safe-drivers=perhaps", 400, "true or false"),
        ("plan?notify", 400, "no parameter"),
        ("find?requirements=requirements.txt", 400, "no parameter"),
        ("history?against=ws-01", 400, "one HOST"),
        ("retire", 404, "hosts, envs"),
    ],
)
def test_a_mistake_is_named(lab, query, status, words):
    code, body = get(lab, query)
    assert code == status
    assert words in body["error"]


def test_roles_are_those_of_grpc(lab):
    tokens = {role: f"Bearer {lab.token(role)}" for role in ("viewer", "metrics", "join")}
    for name in ENDPOINTS:
        assert get(lab, name, Authorization=tokens["viewer"])[0] == (
            403 if name == "audit" else 200
        )
        for header, status in [
            (tokens["metrics"], 403),
            (tokens["join"], 403),
            (None, 401),
            ("Bearer x", 401),
        ]:
            code, body = get(lab, f"{name}?nonsense", Authorization=header)
            assert (code, list(body)) == (status, ["error"])
    assert get(lab, "hosts", "POST")[0] == 405
    cookie = ask(lab, "/sign-in", form={"token": lab.admin}).headers["Set-Cookie"].partition(";")[0]
    assert cookie.startswith(COOKIE)
    assert get(lab, "hosts", Cookie=cookie)[0] == 401


def test_an_open_page_does_not_open_the_api(new_lab):
    lab = new_lab(http_access="open")
    assert get(lab, "hosts", Authorization=None)[0] == 401
    assert get(lab, "hosts") == (200, {"hosts": []})
