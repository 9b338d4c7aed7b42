"""Heartbeats that skip the database must miss nothing that the others would see."""

import pytest
from sqlalchemy import literal, null, select

from gpufleet_common.connection import RefusedError
from gpufleet_proto import fleet_pb2 as pb
from gpufleet_proto.agent_pb2 import CountUsageRequest
from gpufleet_server import server
from gpufleet_server.rpc import credential_cache
from gpufleet_server.security import tokens
from gpufleet_server.store import credentials
from tests.support.services import wait_until
from tests.support.snapshots import gpu, snapshot


@pytest.fixture
def cached_host(new_lab, database_url, monkeypatch):
    """A lab, a host, and a function that waits until one of its heartbeats costs no query."""
    for module in (server, credential_cache):
        monkeypatch.setattr(module, "REFRESH_SECONDS", 0.02)
    lab, asked, ask = new_lab(database=database_url), [], credentials.caller_by_secret
    monkeypatch.setattr(
        credentials, "caller_by_secret", lambda *given: asked.append(1) or ask(*given)
    )
    host = lab.host(snapshot())

    def settle(**fields):
        wait_until(lambda: asked.clear() or host.beat(**fields) or not asked)

    settle()
    return lab, host, settle


def summary(lab):
    return lab.ask("ListHosts", pb.Selection())[0]


def test_readings_faults_and_a_return_from_sleep_all_arrive(cached_host):
    lab, host, settle = cached_host
    settle(readings=[{"uuid": gpu().uuid, "temperature_celsius": 61}])
    wait_until(lambda: [r.temperature_celsius for r in summary(lab).readings] == [61])
    host.reporter.goodbye("sleep")
    host.beat()
    assert summary(lab).presence == "online"
    settle()
    host.beat(xid_events=[{"record": 1, "xid": 79, "pci_address": "0000:01:00"}])
    assert lab.states() == [("gpu-fault", "firing")]


def test_no_report_is_taken_on_the_word_of_the_cache(cached_host, monkeypatch):
    lab, host, _ = cached_host
    monkeypatch.setattr(credential_cache, "_REVOKED", select(literal(0), null()))
    with lab.server.database.writing() as connection:
        tokens.revoke(connection, [host.state.identity.token])
    with pytest.raises(RefusedError):
        host.report(snapshot(driver="570.133.07"))
    assert summary(lab).driver_version == snapshot().driver.library_version


def test_once_it_is_revoked_none_of_its_calls_is_taken(cached_host):
    lab, host, _ = cached_host
    last_accepted = host.latest
    with lab.server.database.writing() as connection:
        tokens.revoke(connection, [host.state.identity.token])

    def is_refused():
        try:
            host.beat()
        except RefusedError:
            return True

    wait_until(is_refused)
    with pytest.raises(RefusedError):
        host.reporter.count_usage(CountUsageRequest())
    with pytest.raises(RefusedError):
        host.report(snapshot(driver="570.133.07"))
    assert summary(lab).driver_version == last_accepted.snapshot.driver.library_version
