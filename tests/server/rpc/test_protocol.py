import ssl
import urllib.error
import urllib.request
from contextlib import closing

import grpc
import pytest
from google.protobuf.message_factory import GetMessageClass

from gpufleet_common.connection import RefusedError, ServerConnection, auth_metadata
from gpufleet_proto import agent_pb2, fleet_pb2
from gpufleet_proto.agent_pb2_grpc import AgentServiceStub
from gpufleet_proto.errors import InputError, ServerError
from gpufleet_proto.fleet_pb2 import HistoryRequest, Selection
from gpufleet_proto.fleet_pb2_grpc import FleetServiceStub
from gpufleet_proto.tokens import decode_token
from gpufleet_server.runtime import addresses
from tests.support.services import free_address, wait_until
from tests.support.snapshots import environment, snapshot

READERS, ADMINS = {"viewer", "admin"}, {"admin"}
ALLOWED = {
    "Enrol": {"join"},
    **{name: {"agent"} for name in ("Report", "ReportPartial")},
    **{name: {"agent"} for name in ("Heartbeat", "CountUsage", "Goodbye", "Ping")},
    **dict.fromkeys(
        ("ListHosts", "ListVerdicts", "ListAlerts", "ListSilences", "History", "Compare", "Plan"),
        READERS,
    ),
    "Find": READERS,
    "Status": READERS,
    "Progress": READERS,
    "AnnounceRollout": ADMINS,
    **dict.fromkeys(("Usage", "Register"), READERS),
    "ImportColumns": ADMINS,
    **dict.fromkeys(("RetireHost", "ListActions"), ADMINS),
    **dict.fromkeys(("AcceptAlert", "CreateSilence", "EndSilence", "TestChannels"), ADMINS),
}


def is_let_in(token, stub, method):
    with closing(ServerConnection(token)) as link:
        try:
            with link.calling() as channel:
                request = GetMessageClass(method.input_type)()
                reply = getattr(stub(channel), method.name)(
                    request, 30, auth_metadata(token) if token.secret else ()
                )
                if method.server_streaming:
                    list(reply)
        except RefusedError:
            return False
        except InputError:
            pass  # Let in, and then told that an empty request is no good.
    return True


def test_every_rpc_lets_in_its_roles_and_no_other(new_lab):
    lab = new_lab()
    tokens = {
        role: decode_token(lab.token(role)) for role in ("join", "viewer", "admin", "wrong", "none")
    }
    tokens["wrong"].secret, tokens["none"].secret = "0" * 48, ""
    tokens["agent"] = decode_token(lab.host().state.identity.token)
    services = [
        (agent_pb2, "AgentService", AgentServiceStub),
        (fleet_pb2, "FleetService", FleetServiceStub),
    ]
    admitted = {
        method.name: {role for role, token in tokens.items() if is_let_in(token, stub, method)}
        for module, name, stub in services
        for method in module.DESCRIPTOR.services_by_name[name].methods
        # It has the roles of the method that it calls: see test_batches.py.
        if method.name != "InBatches"
    }
    assert admitted == ALLOWED


def test_a_client_tries_each_address_and_trusts_only_the_pinned_ca(new_lab):
    lab = new_lab()
    token = decode_token(lab.admin)
    token.addresses.insert(0, free_address())
    with closing(ServerConnection(token)) as link, link.calling():
        assert link.address == lab.server.grpc_address
    token.ca_sha256 = bytes(32)
    with (
        pytest.raises(ServerError, match="its CA is not the token's"),
        ServerConnection(token).calling(),
    ):
        pass


def test_the_port_accepts_only_tls(new_lab):
    with (
        grpc.insecure_channel(new_lab().server.grpc_address) as channel,
        pytest.raises(grpc.RpcError) as refusal,
    ):
        list(FleetServiceStub(channel).ListHosts(Selection(), 10))
    assert refusal.value.code() == grpc.StatusCode.UNAVAILABLE


def test_a_report_sent_again_is_stored_once_and_an_agent_that_is_behind_catches_up(lab):
    host = lab.host(snapshot(driver="550.120"), snapshot(driver="570.133.07"))
    host.state.memory.sequence, host.state.memory.digest = 1, b""
    host.boot("first")
    host.beat()
    assert len(lab.ask("History", HistoryRequest())) == 2
    host.state.memory.sequence = 0
    host.report(snapshot(driver="580.95.05"))
    assert [row.driver_version for row in lab.ask("ListHosts", Selection())] == ["580.95.05"]
    assert host.state.memory.sequence == 3


def test_a_heartbeat_with_a_digest_that_the_server_lacks_brings_a_report(lab):
    host = lab.host(snapshot(driver="550.120"))
    older = host.latest
    host.report(snapshot(driver="570.133.07"))
    host.latest, host.state.memory.digest = older, older.digest
    host.boot("first")
    host.beat()
    assert [row.driver_version for row in lab.ask("ListHosts", Selection())] == ["550.120"]


def test_heartbeats_bring_readings_and_what_is_running(lab):
    idle, busy = environment("a-idle"), environment("b-busy")
    host = lab.host(snapshot(idle, busy))
    host.beat(
        readings=[{"uuid": "GPU-1", "temperature_celsius": 70}],
        activity=[{"environment": busy.path, "last_running": 1000}],
    )
    wait_until(lambda: lab.ask("ListHosts", Selection())[0].readings)
    assert [verdict.environment_name for verdict in lab.ask("ListVerdicts", Selection())] == [
        "b-busy",
        "a-idle",
    ]


def test_a_renamed_host_is_the_same_host(lab):
    lab.host(snapshot(name="before"), snapshot(name="after"))
    assert [host.name for host in lab.ask("ListHosts", Selection())] == ["after"]


def test_a_snapshot_over_the_limit_is_refused(new_lab):
    too_many = snapshot()
    for number in range(1001):
        too_many.environments.add(path=f"/{number}")
    with pytest.raises(InputError, match="1000 environments"):
        new_lab().host(too_many)


def test_off_loopback_http_uses_tls_and_a_token(new_lab, monkeypatch):
    # Tests open no port to the network, so loopback is made to count as some other address.
    monkeypatch.setattr(addresses, "is_loopback", lambda _host: False)
    lab = new_lab()
    context = ssl.create_default_context(cafile=lab.server.data_dir.authority.certificate_file)
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
    )
    assert lab.server.http_url.startswith("https://")
    with pytest.raises(urllib.error.HTTPError, match="401"):
        opener.open(f"{lab.server.http_url}/metrics")
    opener.addheaders = [("Authorization", f"Bearer {lab.token('viewer')}")]
    assert opener.open(f"{lab.server.http_url}/metrics").status == 200


def test_a_wildcard_is_advertised_as_addresses_that_reach_it():
    assert addresses.reachable_addresses("server:7440") == ["server:7440"]
    first, *others = addresses.reachable_addresses("0.0.0.0:7440")
    assert first == "127.0.0.1:7440"
    assert all(
        address.endswith(":7440") and not address.startswith(("0.", "127.")) for address in others
    )
