"""Certificates and addresses can change with no change to any agent."""

import json
import socket
import ssl
from contextlib import closing

import pytest
from cryptography import x509

from gpufleet_proto.errors import InputError, ServerError
from gpufleet_proto.tokens import SERVER_NAME, decode_token, split_address
from gpufleet_server.security import tls
from gpufleet_server.security.ca import CertificateAuthority
from tests.server.maintenance.rig import reaches, step, steps_in
from tests.support.services import free_address, wait_until

LABS_NAME = "fleet.lab.example"


def shown_at(address, name, ca):
    context = ssl.create_default_context(cafile=ca)
    context.set_alpn_protocols(["h2", "http/1.1"])
    with (
        socket.create_connection(("127.0.0.1", split_address(address)[1]), 20) as plain,
        context.wrap_socket(plain, server_hostname=name) as secure,
    ):
        return x509.load_der_x509_certificate(secure.getpeercert(True))


def dial_and_report(host, number):
    host.reporter.close()
    host.report(step(number))


@pytest.fixture
def labs_ca(tmp_path):
    return CertificateAuthority(tmp_path / "labs-ca")


def issue(authority, folder):
    key, chain = authority.server_identity([LABS_NAME])
    (folder / "lab.key").write_bytes(key)
    (folder / "lab.pem").write_bytes(chain)
    return x509.load_pem_x509_certificate(chain)


def test_the_servers_certificate_is_renewed_while_it_runs(new_lab, monkeypatch):
    lab = new_lab()
    host, ca = lab.host(step(0)), lab.server.data_dir.authority.certificate_file
    first = shown_at(lab.server.grpc_address, SERVER_NAME, ca)
    assert shown_at(lab.server.grpc_address, SERVER_NAME, ca) == first
    monkeypatch.setattr(tls, "RENEW_SECONDS", 0)
    assert shown_at(lab.server.grpc_address, SERVER_NAME, ca).public_key() != first.public_key()
    host.report(step(1))
    dial_and_report(host, 2)
    assert steps_in(lab.server.database, host.state.identity.host_id) == [0, 1, 2]


def test_a_lab_brings_its_own_certificate_later_and_replaces_it_with_no_restart(
    new_server, labs_ca, tmp_path
):
    def shown():
        return shown_at(server.address, LABS_NAME, labs_ca.certificate_file)

    server = new_server()
    host, first = server.host(step(0)), issue(labs_ca, tmp_path)
    server.stop()
    server.command += ["--tls-cert", f"{tmp_path}/lab.pem", "--tls-key", f"{tmp_path}/lab.key"]
    server.start()
    assert shown() == first
    dial_and_report(host, 1)
    second = issue(labs_ca, tmp_path)
    assert shown() == second
    (tmp_path / "lab.pem").write_text("half written")
    assert shown() == second
    assert "The last good certificate stays in use" in server.output()
    dial_and_report(host, 2)
    assert server.steps(host) == [0, 1, 2]


def test_the_page_shows_the_labs_certificate_and_then_its_successor(new_lab, labs_ca, tmp_path):
    first = issue(labs_ca, tmp_path)
    files = {"tls_cert": tmp_path / "lab.pem", "tls_key": tmp_path / "lab.key"}
    address = new_lab(http_listen="0.0.0.0:0", **files).server.http_url.removeprefix("https://")
    assert shown_at(address, LABS_NAME, labs_ca.certificate_file) == first
    second = issue(labs_ca, tmp_path)
    assert shown_at(address, LABS_NAME, labs_ca.certificate_file) == second


def test_a_certificate_is_read_however_it_was_saved_and_a_wrong_one_is_explained(
    new_lab, labs_ca, tmp_path
):
    leaf, bundle = issue(labs_ca, tmp_path), tmp_path / "bundle.pem"
    pem, key = tmp_path / "lab.pem", tmp_path / "lab.key"
    text = labs_ca.certificate_file.read_text() + key.read_text() + pem.read_text()
    bundle.write_text(text, "utf-16", newline="\r\n")
    with closing(new_lab(tls_cert=bundle)) as lab:
        assert shown_at(lab.server.grpc_address, LABS_NAME, labs_ca.certificate_file) == leaf
    for files, complaint in [
        ({"tls_key": key}, "needs --tls-cert"),
        ({"tls_cert": pem}, "holds no private key"),
        ({"tls_cert": key}, "holds no certificate"),
        ({"tls_cert": tmp_path / "absent"}, "Cannot read"),
        ({"tls_cert": pem, "tls_key": tmp_path / "labs-ca/other.key"}, "Check --tls-key"),
        ({"tls_cert": labs_ca.certificate_file, "tls_key": key}, "is not that of"),
    ]:
        with pytest.raises(InputError, match=complaint):
            new_lab(**files)


def test_agents_follow_an_address_that_was_announced_and_a_token_leads_the_others(new_server):
    def addresses(host):
        identity = json.loads((host.state.folder / "identity.json").read_text())
        return decode_token(identity["token"]).addresses

    server, new = new_server(), free_address()
    present, absent = server.host(step(0, name="present")), server.host(step(0, name="absent"))
    server.stop()
    server.command += ["--advertise", new]
    server.start()
    wait_until(lambda: reaches(present) and new in addresses(present))
    # The new address does not answer yet.
    present.report(step(1, name="present"))
    server.stop()
    server.command[server.command.index(server.address)] = new
    server.start()
    present.report(step(2, name="present"))
    assert (present.reporter.address, server.steps(present)) == (new, [0, 1, 2])

    with pytest.raises(ServerError):
        absent.report(step(1, name="absent"))
    absent.reporter.close()
    absent.boot("first", decode_token(server.token()))
    absent.report(step(2, name="absent"))
    assert server.steps(absent) == [0, 1, 2]
    assert len(server.series("gpufleet_host_info")) == 2
