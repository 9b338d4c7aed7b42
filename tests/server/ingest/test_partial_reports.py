"""The server's side of reports that name their environments by digest."""

import zlib
from contextlib import closing

import pytest

from gpufleet_common.connection import ServerConnection, auth_metadata
from gpufleet_proto.agent_pb2 import Origin, PartialReportRequest, ReportReply, ReportRequest
from gpufleet_proto.digest import digest, digest_of_bytes
from gpufleet_proto.errors import InputError
from gpufleet_proto.fleet_pb2 import Selection
from gpufleet_proto.tokens import decode_token
from gpufleet_server.ingest import received, reports
from gpufleet_server.store import tables
from tests.support.snapshots import OLD_CUDNN, TF, environment, snapshot

WORKS, BROKEN, OTHER = environment(), environment("vision", TF, OLD_CUDNN), environment("other")


def packed(facts):
    return zlib.compress(facts.SerializeToString(deterministic=True))


def call(host, method, request):
    token = decode_token(host.state.identity.token)
    with closing(ServerConnection(token)) as link, link.calling() as channel:
        send = channel.unary_unary(f"/gpufleet.v1.AgentService/{method}")
        return ReportReply.FromString(send(request.SerializeToString(), 60, auth_metadata(token)))


def request(sequence, *environments):
    return ReportRequest(
        origin=Origin(boot_id="first"), sequence=sequence, snapshot=snapshot(*environments)
    )


def partial(host, sequence, named, carried=()):
    report = PartialReportRequest(
        report=request(sequence),
        environment_digests=[one if isinstance(one, bytes) else digest(one) for one in named],
        environments=[one if isinstance(one, bytes) else packed(one) for one in carried],
    )
    return call(host, "ReportPartial", report)


def statuses(lab):
    return sorted((v.environment_name, v.status) for v in lab.ask("ListVerdicts", Selection()))


def test_the_server_asks_for_what_it_lacks_and_stores_nothing_until_it_has_it(lab):
    host = lab.host()
    call(host, "Report", request(1, WORKS, OTHER))
    reply = partial(host, 2, [BROKEN, OTHER])
    assert (reply.sequence, reply.missing_digests) == (1, [digest(BROKEN)])
    assert statuses(lab) == [("other", "ok"), ("vision", "ok")]
    for carried in ([BROKEN], []):
        reply = partial(host, 2, [BROKEN, OTHER], carried)
        assert (reply.sequence, reply.missing_digests) == (2, [])
    assert statuses(lab) == [("other", "ok"), ("vision", "broken")]
    assert lab.states() == [("incompatible-upgrade", "firing")]


def test_a_shared_environment_that_retention_deletes_meanwhile_is_stored_again(lab, monkeypatch):
    first, second = lab.host(), lab.host()
    partial(first, 1, [WORKS], [WORKS])
    partial(first, 2, [OTHER], [OTHER])
    prepare = reports.PreparedReport.__init__

    def prepare_and_prune(*given):
        prepare(*given)
        is_old = tables.environments.c.digest == digest(WORKS).hex()
        with lab.server.database.writing() as connection:
            assert connection.execute(tables.environments.delete().where(is_old)).rowcount

    monkeypatch.setattr(reports.PreparedReport, "__init__", prepare_and_prune)
    assert partial(second, 1, [WORKS]).sequence == 1
    lab.restart()
    assert statuses(lab) == [("other", "ok"), ("vision", "ok")]


def test_what_does_not_match_its_digest_or_the_limits_is_refused(new_lab, monkeypatch):
    lab = new_lab()
    host, nonsense = lab.host(), b"\xff" * 10
    monkeypatch.setattr(received, "MAX_ENVIRONMENT_BYTES", 1 << 20)
    monkeypatch.setattr(received, "MAX_FACTS_BYTES", WORKS.ByteSize() * 3 // 2)
    for named, carried, why in [
        ([WORKS], [BROKEN], "does not name"),
        ([b"short"], [], "16 bytes"),
        ([WORKS], [b"not zlib"], "not compressed"),
        ([WORKS], [packed(WORKS)[:-1]], "not compressed"),
        ([WORKS], [packed(WORKS) + b"more"], "not compressed"),
        ([digest_of_bytes(nonsense)], [zlib.compress(nonsense)], "not a report"),
        ([WORKS], [zlib.compress(bytes(2 << 20))], "An environment may have 1 MiB"),
        ([WORKS, OTHER], [WORKS, OTHER], "A host's environments may have"),
        ([WORKS] * 1001, [], "1000 environments"),
    ]:
        with pytest.raises(InputError, match=why):
            partial(host, 1, named, carried)
    with pytest.raises(InputError, match="by a digest"):
        call(host, "ReportPartial", PartialReportRequest(report=request(1, WORKS)))
    assert partial(host, 1, [WORKS]).missing_digests == [digest(WORKS)]


def test_a_host_cannot_outgrow_the_limit_one_environment_at_a_time(new_lab, monkeypatch):
    host = new_lab().host()
    monkeypatch.setattr(received, "MAX_FACTS_BYTES", WORKS.ByteSize() * 3 // 2)
    partial(host, 1, [WORKS], [WORKS])
    with pytest.raises(InputError, match="A host's environments may have"):
        partial(host, 2, [WORKS, OTHER], [OTHER])
    assert partial(host, 2, [OTHER], [OTHER]).sequence == 2
