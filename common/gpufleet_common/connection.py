"""A connection to the server that a token names, trusted only if it presents the token's CA."""

import hashlib
import queue
import socket
import ssl
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import grpc

from gpufleet_proto.agent_pb2 import Token
from gpufleet_proto.errors import InputError, ServerError
from gpufleet_proto.tokens import MAX_MESSAGE_BYTES, SERVER_NAME, split_address

CONNECT_SECONDS = 3
HEAD_START_SECONDS = 0.5
_OPTIONS = [
    ("grpc.ssl_target_name_override", SERVER_NAME),
    ("grpc.enable_http_proxy", 0),
    ("grpc.max_receive_message_length", 4 * MAX_MESSAGE_BYTES),
]
# How gRPC begins to say that a call was cut off.
_CUT_OFF = ("Cancelling all calls", "Stream removed", "Socket closed")


class RefusedError(ServerError):
    """The server rejects this secret. Retrying will not help."""


class DeniedError(RefusedError):
    """The server knows this secret, but it has been revoked or is of another role."""


class TooOldError(ServerError):
    """The server does not have this call."""


class UnavailableError(ServerError):
    """A reachable server failed the call. Another server may succeed."""


class _Peer(NamedTuple):
    # For gRPC, with the name resolved: its own resolver knows neither mDNS nor the rest of NSS.
    target: str
    certificates: list[bytes]


class ServerConnection:
    def __init__(self, token: Token) -> None:
        self._token = token
        self._channel: grpc.Channel | None = None
        self._dialled_at = 0.0
        # The addresses at which calls have failed, the latest last.
        self._failed: list[str] = []
        self.address = token.addresses[0]

    @contextmanager
    def calling(self) -> Iterator[grpc.Channel]:
        """Yield the channel. After a failure the next call redials, other addresses first."""
        self._channel = self._channel or self._dial()
        try:
            yield self._channel
        except grpc.RpcError as error:
            raise self._failure(error.code(), error.details() or "") from None
        self._failed.clear()

    def prefer_first_address(self, after: float) -> None:
        """Disconnect after `after` seconds on a fallback address, so that the next call redials."""
        is_elsewhere = self.address != self._token.addresses[0]
        if is_elsewhere and time.monotonic() - self._dialled_at >= after:
            self.close()

    def close(self) -> None:
        if self._channel:
            self._channel.close()
        self._channel = None

    def _failure(self, code: grpc.StatusCode, details: str) -> Exception:
        server = f"The server at {self.address}"
        if code == grpc.StatusCode.INVALID_ARGUMENT:
            return InputError(details)
        if code == grpc.StatusCode.RESOURCE_EXHAUSTED:
            # gRPC has one status for too large and for too often.
            if "larger than max" in details:
                return InputError(f"That is too large for the server at {self.address}: {details}")
            # The connection stays: a busy server needs no more handshakes.
            return ServerError(f"{server} is busy: {details}")
        self.close()
        if code == grpc.StatusCode.UNAUTHENTICATED:
            return RefusedError(f"{server} refuses: {details}")
        if code == grpc.StatusCode.PERMISSION_DENIED:
            return DeniedError(f"{server} refuses: {details}")
        if code == grpc.StatusCode.UNIMPLEMENTED:
            return TooOldError(f"{server} failed: it is too old for this; upgrade it.")
        self._failed = [*(other for other in self._failed if other != self.address), self.address]
        # gRPC's message chains those of its layers, and the last is the most specific.
        reason = details.rpartition(": ")[2] if "last error" in details else details
        if reason.startswith(_CUT_OFF):
            reason = "it stopped, or the connection was lost, before it answered. Try again"
        return UnavailableError(f"{server} failed: {' '.join(reason.split()).rstrip('.')}.")

    def _dial(self) -> grpc.Channel:
        known = list(self._token.addresses)
        untried = [address for address in known if address not in self._failed]
        failed = [address for address in self._failed if address in known]
        failures = []
        for address, peer in _peers(untried + failed):
            if isinstance(peer, str):
                failures.append(f"{address} ({peer})")
                continue
            pin = self._token.ca_sha256
            pinned = [der for der in peer.certificates if hashlib.sha256(der).digest() == pin]
            if pinned:
                self.address, self._dialled_at = address, time.monotonic()
                roots = ssl.DER_cert_to_PEM_cert(pinned[0]).encode()
                credentials = grpc.ssl_channel_credentials(roots)
                return grpc.secure_channel(peer.target, credentials, _OPTIONS)
            failures.append(f"{address} (its CA is not the token's, so it is another server)")
        raise ServerError(
            f"Cannot reach the server at {', '.join(failures)}. "
            "Check that it runs, and that the token was made on it."
        )


def _peers(addresses: list[str]) -> Iterator[tuple[str, _Peer | str]]:
    """Yield each address with its peer or error, as they answer. Each gets a short head start."""
    answers: queue.SimpleQueue[tuple[str, _Peer | str]] = queue.SimpleQueue()

    def connect(address: str) -> None:
        try:
            answers.put((address, handshake(address)))
        except (OSError, ValueError, InputError) as error:
            answers.put((address, (getattr(error, "strerror", "") or str(error)).lower()))

    unanswered = 0
    for address in addresses:
        threading.Thread(target=connect, args=(address,), daemon=True).start()
        try:
            yield answers.get(timeout=HEAD_START_SECONDS)
        except queue.Empty:
            unanswered += 1
    for _ in range(unanswered):
        yield answers.get()


def auth_metadata(token: Token) -> tuple[tuple[str, str], ...]:
    return (("authorization", f"Bearer {token.secret}"),)


def handshake(address: str, authority: bytes | None = None) -> _Peer:
    """Fetch the certificates, sending nothing. They are verified only if a CA is given."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if authority:
        context.load_verify_locations(cadata=authority)
    else:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(["h2"])
    with (
        socket.create_connection(split_address(address), CONNECT_SECONDS) as plain,
        context.wrap_socket(plain, server_hostname=SERVER_NAME) as secure,
    ):
        return _Peer(_target_of(secure), _certificates_of(secure))


def _target_of(connected: socket.socket) -> str:
    host, port, *rest = connected.getpeername()
    if connected.family == socket.AF_INET:
        return f"ipv4:{host}:{port}"
    # A link-local address, as mDNS may give, needs its interface.
    zone = f"%25{rest[1]}" if rest[1] else ""
    return f"ipv6:[{host.partition('%')[0]}{zone}]:{port}"


def _certificates_of(secure: Any) -> list[bytes]:
    if hasattr(secure, "get_unverified_chain"):
        return list(secure.get_unverified_chain())
    # Public only from Python 3.13.
    chain = secure._sslobj.get_unverified_chain() or []
    return [ssl.PEM_cert_to_DER_cert(certificate.public_bytes()) for certificate in chain]
