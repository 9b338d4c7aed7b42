"""The HTTP port under slow, idle and broken clients, on real sockets."""

import select
import socket
import ssl
import struct
import sys
import threading
from contextlib import suppress
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from gpufleet_server.metrics.exporter import Exporter
from gpufleet_server.web import http_server
from tests.server.web.visiting import ask
from tests.support.services import wait_until

HEALTH = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n"
FORM = b"POST /sign-in HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9000\r\n\r\n"


@pytest.fixture(params=["plain", "TLS"])
def new_port(request, new_lab, monkeypatch):
    if request.param == "TLS":
        request.getfixturevalue("off_loopback")
    # So that no client is dropped for its slowness, however busy the machine is.
    monkeypatch.setattr(http_server, "TIMEOUT_SECONDS", 600)
    return new_lab


@pytest.fixture
def connect(started):
    def connected(lab, sent=b"", handshake=True):
        url = urlsplit(lab.server.http_url)
        client = socket.create_connection((url.hostname, url.port), 60)
        if url.scheme == "https" and handshake:
            trust = ssl.create_default_context(
                cafile=lab.server.data_dir.authority.certificate_file
            )
            client = trust.wrap_socket(client, server_hostname="localhost")
        started(client).sendall(sent)
        return client

    return connected


def statuses(lab):
    return [ask(lab, path).status for path in ("/healthz", "/metrics")]


def rest_of(client):
    """Return what the client receives until the server closes the connection."""
    received = bytearray()
    with suppress(ConnectionResetError, ssl.SSLEOFError):
        while piece := client.recv(1 << 20):
            received += piece
    return bytes(received)


@pytest.mark.parametrize("count", [16, 200])
def test_clients_that_dribble_headers_or_a_body_hold_up_no_other(new_port, connect, count):
    lab = new_port()
    in_headers = [connect(lab, HEALTH) for _ in range(count)]
    in_body = [connect(lab, FORM) for _ in range(count)]
    for _ in range(3):
        for client in in_headers + in_body:
            client.sendall(b"X-More: 1\r\n")
        assert statuses(lab) == [200, 200]
    # They were waited for all along.
    for client in in_headers:
        client.sendall(b"\r\n")
        assert client.recv(12) == b"HTTP/1.1 200"


def test_idle_clients_hold_up_no_other(new_port, connect):
    lab = new_port()
    for client in [connect(lab, HEALTH + b"Connection: close\r\n\r\n") for _ in range(64)]:
        assert client.recv(12) == b"HTTP/1.1 200"
    for client in [connect(lab, HEALTH + b"\r\n") for _ in range(64)]:
        assert client.recv(12) == b"HTTP/1.1 200"
    silent = [connect(lab, sent, handshake=False) for sent in (b"", b"\x16") for _ in range(32)]
    assert statuses(lab) == [200, 200]
    assert select.select(silent, [], [], 0)[0] == []


def test_clients_that_do_not_read_a_large_reply_hold_up_no_other(new_port, connect, monkeypatch):
    more_than_sockets_hold = [b"#" * (1 << 20)] * 8
    monkeypatch.setattr(Exporter, "scrape", lambda _self: more_than_sockets_hold)
    monkeypatch.setattr(http_server, "THREADS", 2)
    lab = new_port(http_access="token")
    request = f"GET /metrics HTTP/1.0\r\nAuthorization: Bearer {lab.admin}\r\n\r\n"
    stalled = [connect(lab, request.encode()) for _ in range(3)]
    for client in stalled:
        assert client.recv(12) == b"HTTP/1.1 200"
    assert statuses(lab) == [200, 200]
    assert rest_of(stalled[0]).count(b"#") == 8 << 20


def test_a_request_that_is_never_finished_is_dropped(new_port, connect, monkeypatch):
    monkeypatch.setattr(http_server, "TIMEOUT_SECONDS", 1)
    lab = new_port()
    clients = [connect(lab, b"\x16", handshake=False)]
    if lab.server.http_url.startswith("http:"):
        clients += [connect(lab, HEALTH), connect(lab, FORM)]
    assert [rest_of(client)[:4] for client in clients].count(b"HTTP") == 0


def test_at_the_limit_the_oldest_connection_makes_room(new_port, connect, monkeypatch):
    monkeypatch.setattr(http_server, "MAX_CONNECTIONS", 8)
    lab = new_port()
    clients = []
    for _ in range(12):
        clients.append(connect(lab, HEALTH + b"\r\n"))
        assert clients[-1].recv(12) == b"HTTP/1.1 200"
    assert statuses(lab) == [200, 200]
    assert all(rest_of(client).endswith(b"ok\n") for client in clients[:4])
    clients[-1].sendall(HEALTH + b"Connection: close\r\n\r\n")
    assert rest_of(clients[-1]).count(b"ok\n") == 2


def test_a_request_that_is_too_large_is_refused(new_port, connect):
    lab = new_port()
    assert ask(lab, "/healthz", Padding="x" * (http_server.MAX_HEADER_BYTES - 1000)).status == 200
    with pytest.raises((ConnectionError, ssl.SSLError)):
        ask(lab, "/healthz", Padding="x" * http_server.MAX_HEADER_BYTES)
    assert rest_of(connect(lab, FORM.replace(b"9000", b"9000000"))).startswith(b"HTTP/1.1 400")


def test_stopping_closes_every_connection_and_frees_the_port(new_port, connect, caplog):
    before = set(threading.enumerate())
    lab = new_port()
    clients = [connect(lab, sent) for sent in (HEALTH, FORM)]
    assert statuses(lab) == [200, 200]
    threads = [new for new in set(threading.enumerate()) - before if new.name.startswith("http")]
    lab.restart(http_listen=urlsplit(lab.server.http_url).netloc)
    assert [rest_of(client) for client in clients] == [b"", b""]
    assert threads
    wait_until(lambda: not any(thread.is_alive() for thread in threads))
    assert statuses(lab) == [200, 200]
    assert not caplog.text


@pytest.mark.skipif(sys.platform != "linux", reason="Elsewhere the request may come too late")
@pytest.mark.usefixtures("off_loopback")
def test_plain_http_to_the_tls_port_gets_a_hint(new_lab, started):
    connection = started(HTTPConnection(urlsplit(new_lab().server.http_url).netloc, timeout=60))
    connection.request("GET", "/")
    reply = connection.getresponse()
    assert (reply.status, b"https://" in reply.read()) == (400, True)


def test_connections_that_fail_at_any_step_leave_the_port_open(new_port, connect, caplog):
    lab = new_port()
    for sent in (
        b"",
        b"\x16",
        b"\x16\x03\x01\x00\x02no",
        b"GET / HT",
        b"\0\r\n\r\n",
        HEALTH + b"\r\n",
    ):
        with connect(lab, sent, handshake=False) as aborted:
            aborted.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        with connect(lab, sent, handshake=False) as ended, suppress(OSError):
            ended.shutdown(socket.SHUT_WR)
            rest_of(ended)
    if lab.server.http_url.startswith("https:"):
        # As a browser does that does not trust the CA.
        doubter = connect(lab, handshake=False)
        with pytest.raises(ssl.SSLCertVerificationError):
            ssl.create_default_context().wrap_socket(doubter, server_hostname="localhost")
    assert statuses(lab) == [200, 200]
    assert not caplog.text
