"""The reason for a refusal goes to the caller and, at a limited rate, to the log."""

import urllib.error
from types import SimpleNamespace

import pytest

from gpufleet._internal.rpc import ask
from gpufleet_proto.errors import ServerError
from gpufleet_proto.fleet_pb2 import RetireHostRequest, Selection
from gpufleet_proto.tokens import decode_token
from gpufleet_server.security import refusals, tokens
from tests.support.services import Prometheus, get
from tests.support.snapshots import environment, snapshot


def lines(caplog):
    return [record.message for record in caplog.records if record.name == refusals.__name__]


def revoke(lab, token):
    with lab.server.database.writing() as connection:
        return tokens.revoke(connection, [token])[0]["id"]


def test_a_refused_join_is_logged_once_for_each_token(new_lab, caplog, monkeypatch):
    lab = new_lab()
    expired, revoked = lab.token("join", expires_at=1, name="room 1"), lab.token("join")
    revoke(lab, revoked)
    for token in (expired, revoked) * 3:
        monkeypatch.setattr(lab, "token", lambda _role, token=token: token)
        with pytest.raises(ServerError):
            lab.host()
        lab.folder /= "next"
    assert lines(caplog) == [
        "Refused a join from 127.0.0.1: token 2 (room 1) is expired.",
        "Refused a join from 127.0.0.1: token 3 is revoked.",
    ]
    assert not any(decode_token(token).secret in caplog.text for token in (expired, revoked))


def test_a_retired_hosts_agent_is_logged_by_its_name(new_lab, caplog):
    lab = new_lab()
    host = lab.host(snapshot(environment()))
    lab.ask("RetireHost", RetireHostRequest(host="ws-07"))
    with pytest.raises(ServerError):
        host.report(snapshot())
    (line,) = lines(caplog)
    assert line.startswith("Refused an agent from 127.0.0.1 (ws-07")
    assert line.endswith("the host of token 3 is retired.")


def test_a_later_line_counts_the_refusals_that_were_left_out(caplog, monkeypatch):
    log = refusals.RefusalLog()
    for now in (0, 1, 59, 60, 61):
        with monkeypatch.context() as patch:
            patch.setattr(refusals, "time", SimpleNamespace(monotonic=lambda now=now: now))
            log.note("a join", "192.0.2.7", None, "why.")
    assert lines(caplog) == [
        "Refused a join from 192.0.2.7: why.",
        "Refused a join from 192.0.2.7: why. 2 more since the last such line.",
    ]


def test_a_refused_scrape_is_explained_in_the_reply_and_the_log(new_lab, caplog):
    lab = new_lab()
    token = lab.token("metrics")
    revoke(lab, token)
    for header, why in [(None, "it has no token"), (f"Bearer {token}", "token 2 is revoked")] * 2:
        with pytest.raises(urllib.error.HTTPError, match="401") as refused:
            get(f"{lab.server.http_url}/metrics", Authorization=header)
        for output in (refused.value.read().decode(), caplog.text):
            assert f"{why}. Make one with `gpufleet token create --role metrics`" in output
    assert len(lines(caplog)) == 2


def test_a_metrics_token_serves_the_shipped_settings_and_no_command(new_lab, started, tmp_path):
    lab = new_lab()
    lab.host(snapshot(environment()))
    token = lab.token("metrics")
    target = lab.server.http_url.removeprefix("http://")
    started(Prometheus(tmp_path, target, token=f"{token}\n")).wait_for("gpufleet_host_info")
    with pytest.raises(ServerError, match="not metrics"):
        ask(token, "ListHosts", Selection())
