from contextlib import closing

import grpc
import pytest

from gpufleet._internal.rpc import ask
from gpufleet_common.connection import RefusedError, ServerConnection, auth_metadata
from gpufleet_proto import fleet_pb2 as pb
from gpufleet_proto.errors import InputError, ServerError
from gpufleet_proto.fleet_pb2_grpc import FleetServiceStub
from gpufleet_proto.tokens import decode_token
from gpufleet_server.rpc import batches
from gpufleet_server.rpc.fleet_service import FleetService
from tests.support.snapshots import snapshot


def call(token_text, method, request):
    token = decode_token(token_text)
    with closing(ServerConnection(token)) as link, link.calling() as channel:
        return list(getattr(FleetServiceStub(channel), method)(request, 30, auth_metadata(token)))


def test_batches_hold_the_replies_of_the_plain_stream_and_keep_its_roles(new_lab, monkeypatch):
    lab = new_lab()
    for number in range(3):
        lab.host(snapshot(name=f"ws-0{number}"))
    plain = [host.id for host in call(lab.admin, "ListHosts", pb.Selection())]
    assert len(plain) == 3
    monkeypatch.setattr(batches, "BATCH_SECONDS", 1000)
    for limit, count in ((1 << 20, 1), (1, 3)):
        monkeypatch.setattr(batches, "BATCH_BYTES", limit)
        assert len(call(lab.admin, "InBatches", pb.BatchRequest(method="ListHosts"))) == count
        assert [host.id for host in ask(lab.admin, "ListHosts", pb.Selection())] == plain

    for role, method in (("join", "ListHosts"), ("viewer", "ListActions")):
        with pytest.raises(RefusedError, match="takes a token of role"):
            call(lab.token(role), "InBatches", pb.BatchRequest(method=method))
    for method in ("", "RetireHost", "InBatches", "fleet"):
        with pytest.raises(ServerError, match="too old"):
            call(lab.admin, "InBatches", pb.BatchRequest(method=method))
    with pytest.raises(InputError, match="no request of ListHosts"):
        call(lab.admin, "InBatches", pb.BatchRequest(method="ListHosts", request=b"\xff"))


def test_a_server_that_has_no_batches_still_answers(new_lab, monkeypatch):
    def unimplemented(_service, _request, context):
        context.abort(grpc.StatusCode.UNIMPLEMENTED, "Method not found!")

    monkeypatch.setattr(FleetService, "InBatches", unimplemented)
    lab = new_lab()
    lab.host(snapshot(name="ws-01"))
    assert [host.name for host in ask(lab.admin, "ListHosts", pb.Selection())] == ["ws-01"]
