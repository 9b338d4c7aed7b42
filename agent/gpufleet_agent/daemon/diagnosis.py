"""Why an agent's reports do not reach its server. It writes nothing, here or there."""

import hashlib
import socket
import ssl
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import NamedTuple

import grpc

from gpufleet_common import connection
from gpufleet_common.connection import CONNECT_SECONDS, RefusedError, ServerConnection
from gpufleet_proto.agent_pb2 import PingReply, PingRequest, Token
from gpufleet_proto.agent_pb2_grpc import AgentServiceStub
from gpufleet_proto.errors import ServerError
from gpufleet_proto.tokens import split_address

CALL_SECONDS = 20
MAX_SKEW_SECONDS = 300
# OpenSSL's codes for a certificate that is not yet valid, and for one that has expired.
_OUT_OF_DATE = (9, 10)

JOIN = (
    "Get a token from `gpufleet token create` on the server, and give it to "
    "`gpufleet service install --join-file -`."
)
_SET_CLOCK = "Set the clock: `timedatectl set-ntp true`, or on Windows `w32tm /resync`."


class Check(NamedTuple):
    check: str
    # "ok", "warning", "failed" or "unknown".
    status: str
    summary: str
    fix: str | None = None


def diagnose(token: Token) -> tuple[str, list[Check]]:
    """Return the server's address that works best, and its checks up to the first failure."""
    with ThreadPoolExecutor() as pool:
        tried = list(pool.map(partial(_checks, token), token.addresses))

    def progress(pair: tuple[str, list[Check]]) -> tuple[bool, int]:
        return pair[1][-1].status != "failed", len(pair[1])

    # Another server at a spare address must not hide why the agent's own cannot be reached.
    pairs = list(zip(token.addresses, tried, strict=True))
    own = [pair for pair in pairs if any(c[:2] == ("certificate", "ok") for c in pair[1])]
    return max(own, key=progress) if own else pairs[0]


def _checks(token: Token, address: str) -> list[Check]:
    checks = list(_reach(address, token.ca_sha256))
    if checks[-1].status != "failed":
        checks += _ask(Token(secret=token.secret, ca_sha256=token.ca_sha256, addresses=[address]))
    return checks


def _reach(address: str, pin: bytes) -> Iterator[Check]:
    host, port = split_address(address)
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        fix = f"Mend DNS or the hosts file. If the server has moved: {JOIN}"
        yield Check("name", "failed", f"{host} cannot be resolved: {_reason(error)}.", fix)
        return
    yield Check("name", "ok", f"{host} is {', '.join(dict.fromkeys(str(f[4][0]) for f in found))}.")

    try:
        socket.create_connection((host, port), CONNECT_SECONDS).close()
    except OSError as error:
        fix = f"Check the network, and that firewalls let this machine reach TCP port {port}."
        if isinstance(error, ConnectionRefusedError):
            fix = f"Start the server, and check that its --listen and firewall open {address}."
        yield Check("port", "failed", f"{address} does not answer: {_reason(error)}.", fix)
        return
    yield Check("port", "ok", f"{address} takes connections.")

    try:
        chain = connection.handshake(address).certificates
        authority = next((der for der in chain if hashlib.sha256(der).digest() == pin), None)
        if authority:
            connection.handshake(address, authority)
    except OSError as error:
        if getattr(error, "verify_code", None) in _OUT_OF_DATE:
            yield Check("certificate", "ok", "It shows the CA that this host joined.")
            today = time.strftime("%Y-%m-%d")
            summary = f"By this machine's date, {today}, the server's {_reason(error)}."
            fix = f"{_SET_CLOCK} If that date is right, check the server's clock and CA."
            yield Check("clock", "failed", summary, fix)
        else:
            fix = "Check that this is the server's --listen port, and that no proxy opens its TLS."
            yield Check("certificate", "failed", f"TLS fails: {_reason(error)}.", fix)
        return
    if authority:
        yield Check("certificate", "ok", "It is signed by the CA that this host joined.")
    else:
        summary = "Its CA is not the one that this host joined: it is another server, or a proxy."
        fix = f"Restore the server's data folder, or bypass the proxy. To join this one: {JOIN}"
        yield Check("certificate", "failed", summary, fix)


def _ask(token: Token) -> Iterator[Check]:
    valid = Check("clock", "ok", "It is within the dates of the server's certificate.")
    try:
        with closing(ServerConnection(token)) as server, server.calling() as channel:
            metadata = connection.auth_metadata(token)
            try:
                reply = AgentServiceStub(channel).Ping(PingRequest(), CALL_SECONDS, metadata)
            except grpc.RpcError as error:
                if error.code() != grpc.StatusCode.UNIMPLEMENTED:
                    raise
                yield valid
                yield Check("token", "unknown", "The server is too old to say.", "Upgrade it.")
                return
    except RefusedError as error:
        yield from (valid, Check("token", "failed", str(error), JOIN))
        return
    except ServerError as error:
        yield from (valid, Check("token", "unknown", str(error), "See the server's log."))
        return
    skew = time.time() - reply.time
    if abs(skew) > MAX_SKEW_SECONDS:
        gap = f"{abs(skew) / 60:,.0f} min {'ahead of' if skew > 0 else 'behind'}"
        summary = f"It is {gap} the server's. That does not stop reports."
        yield Check("clock", "warning", summary, _SET_CLOCK)
    else:
        yield Check("clock", "ok", "It agrees with the server's.")
    yield Check("token", "ok", f"The server knows this host as {reply.host}.")
    yield _reports(reply)


def _reports(reply: PingReply) -> Check:
    fix = "Start or restart the agent, and read its log."
    if not reply.HasField("last_seen"):
        summary = "The server has had no report from it."
        return Check("reports", "failed", summary, f"A first scan can take minutes. Then: {fix}")
    age = max(reply.time - reply.last_seen, 0)
    ago = f"{age:.0f} s ago" if age < 120 else f"{age / 60:,.0f} min ago"
    if reply.said_goodbye:
        return Check("reports", "failed", f"The agent signed off {ago}.", fix)
    summary = f"The server last heard from it {ago}."
    if age > max(3 * reply.heartbeat_seconds, 60):
        return Check("reports", "failed", summary, fix)
    return Check("reports", "ok", summary)


def _reason(error: Exception) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return error.verify_message
    if isinstance(error, ssl.SSLError):
        return str(error.reason or "no handshake").replace("_", " ").lower()
    return str(getattr(error, "strerror", "") or error).lower()
