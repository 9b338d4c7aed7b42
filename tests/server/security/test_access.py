"""Tokens' lifetimes, the audit log, and each credential's rate limits."""

import sqlite3
import threading
import time
from contextlib import ExitStack, closing

import pytest

from gpufleet_common.connection import RefusedError, ServerConnection, auth_metadata
from gpufleet_proto import fleet_pb2 as pb
from gpufleet_proto.agent_pb2 import EnrolRequest
from gpufleet_proto.agent_pb2_grpc import AgentServiceStub
from gpufleet_proto.errors import InputError, ServerError
from gpufleet_proto.tokens import decode_token
from gpufleet_server.rpc import rate_limits
from gpufleet_server.store.credentials import Caller
from tests.support.services import Agent, Server, get, wait_until
from tests.support.snapshots import snapshot
from tests.support.workstation import assert_one_line_error


def enrol(token_text):
    token = decode_token(token_text)
    with closing(ServerConnection(token)) as link, link.calling() as channel:
        return AgentServiceStub(channel).Enrol(
            EnrolRequest(host_name="new"), 30, auth_metadata(token)
        )


def test_a_join_token_that_has_expired_lets_no_one_in(lab):
    assert enrol(lab.token("join", expires_at=time.time() + 600)).credential
    with pytest.raises(RefusedError, match="expired"):
        enrol(lab.token("join", expires_at=time.time() - 1))


def test_hosts_that_join_at_once_get_no_more_uses_than_the_token_has(lab):
    token, outcomes = lab.token("join", max_uses=3), []

    def join():
        try:
            outcomes.append(bool(enrol(token).credential))
        except RefusedError as refusal:
            outcomes.append(str(refusal).count("used up") - 1)

    threads = [threading.Thread(target=join) for _ in range(10)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert sorted(outcomes) == [0] * 7 + [1] * 3


def test_tokens_are_made_listed_and_revoked_and_no_secret_is_kept_or_logged(station, started):
    server = started(Server(station))

    def token(*arguments):
        return station.json("token", *arguments, "--data-dir", server.data)

    join = token("create", "--uses", 1, "--name", "room 2")
    assert 29.9 < (join["expires"] - time.time()) / 86400 < 30
    viewer = token("create", "--role", "viewer")
    assert server.series("gpufleet_host_info") == []
    agent = started(Agent(station, join["token"], "--heartbeat", "1s"))
    wait_until(lambda: server.series("gpufleet_host_info"))
    listed = [(row["name"], row["state"], row["uses"]) for row in token("list")["tokens"]]
    assert listed == [("room 2", "used up", 1), *[(None, "active", None)] * 2]

    (credential,) = token("list", "--role", "agent")["tokens"]
    revoked = token("revoke", credential["id"], viewer["token"])["tokens"]
    assert [row["state"] for row in revoked] == ["revoked"] * 2
    assert_one_line_error(station.run("hosts", GPUFLEET_TOKEN=viewer["token"]), 3, "revoked")
    wait_until(lambda: "revoked" in agent.output())
    assert_one_line_error(
        station.run("token", "revoke", 99, "--data-dir", server.data), 2, "no token 99"
    )

    server.ask("silence", "add", "--reason", "move", "--for", "1h", "--kind", "agent-silent")
    server.ask("retire", credential["host"])
    actions = server.ask("audit")["actions"][::-1]
    assert [row["action"] for row in actions] == [
        *("create-token", "create-token", "create-token", "join"),
        *("revoke-token", "revoke-token", "silence", "retire"),
    ]
    assert actions[3]["actor"] == "token 1 (room 2)"

    own = (station.folder / "agent/identity.json").read_text().split('"')[-2]
    kept = b"".join(path.read_bytes() for path in server.data.rglob("*") if path.is_file())
    output = server.output() + agent.output() + get(f"http://{server.http}/metrics") + str(actions)
    for text in (join["token"], viewer["token"], server.admin, own):
        for secret in (text, decode_token(text).secret):
            assert secret not in output + kept.decode("latin-1")


def test_an_agent_that_takes_anothers_name_writes_only_its_own_host(new_lab):
    lab = new_lab()
    lab.host(snapshot(driver="550.120"), hardware_id="board")
    lab.host(snapshot(driver="470.256.02"), hardware_id="board", boot_id="other")
    (first,) = lab.ask("ListHosts", pb.Selection(hosts=["ws-07"]))
    assert first.driver_version == "550.120"


def test_an_agent_that_floods_is_refused_and_the_others_are_not(new_lab, monkeypatch):
    monkeypatch.setitem(rate_limits.ALLOWANCES, "agent", rate_limits.Allowance(0.01, 20, at_once=2))
    lab = new_lab()
    flooder, other = lab.host(snapshot()), lab.host(snapshot(name="ws-08"))
    with pytest.raises(ServerError, match=r"over its limit .* Try again in \d+ s"):
        flooder.report(*[snapshot()] * 30)
    other.report(snapshot(name="ws-08", driver="570.133.07"))
    assert lab.ask("ListHosts", pb.Selection())[1].driver_version == "570.133.07"


def test_no_credential_and_no_crowd_of_readers_can_hold_every_thread():
    shared = rate_limits.Limits()

    def admitted(stack, role, ids):
        count = 0
        for number in ids:
            try:
                stack.enter_context(
                    shared.within(Caller(number, role, "", 0, *[None] * 3, "", None))
                )
                count += 1
            except rate_limits.OverLimitError:
                pass
        return count

    with ExitStack() as stack:
        assert admitted(stack, "agent", [0] * 50) == 2
        assert admitted(stack, "viewer", range(1, 50)) == rate_limits.THREADS // 2
        assert admitted(stack, "agent", range(50, 60)) == 10
    with ExitStack() as stack:
        assert admitted(stack, "viewer", [1] * 50) == 8


def test_a_heartbeat_or_a_report_that_is_too_large_is_refused_with_its_limit(new_lab):
    host = new_lab().host(snapshot())
    with pytest.raises(InputError, match="64 GPUs"):
        host.beat(readings=[{"uuid": str(number)} for number in range(65)])
    with pytest.raises(InputError, match="too large"):
        host.beat(readings=[{"uuid": "x" * (17 << 20)}])
    host.beat()


def test_a_token_command_says_so_if_the_database_takes_no_writes(new_lab, bare_station):
    folder = new_lab().server.data_dir.path
    with closing(sqlite3.connect(folder / "gpufleet.db")) as other:
        other.execute(
            "CREATE TRIGGER no BEFORE INSERT ON actions BEGIN SELECT RAISE(ABORT, 'refused'); END"
        )
    assert_one_line_error(bare_station.run("token", "create", "--data-dir", folder), 2, "refused")


def test_a_server_with_a_ca_of_its_own_on_a_fleets_database_warns(new_lab, open_folder, caplog):
    url = f"sqlite:///{open_folder}/shared.db"
    new_lab(database=url).host(snapshot())
    assert "replace ca/" not in caplog.text
    new_lab(database=url, data_dir=open_folder / "second")
    assert "replace ca/" in caplog.text
