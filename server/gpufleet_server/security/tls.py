"""The certificates of the two ports, checked for changes at each connection.

Agents and commands ask for SERVER_NAME, and always get a certificate of the CA that their token
pins. Browsers, and callers who ask for a name in it, get the lab's own if there is one.
"""

import datetime
import logging
import os
import ssl
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import grpc
from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from gpufleet_common.decoding import decode
from gpufleet_common.private_files import write_private
from gpufleet_proto.errors import InputError
from gpufleet_server.security.ca import CertificateAuthority, key_pem
from gpufleet_server.settings import ServerSettings

RENEW_SECONDS = 30 * 24 * 3600
_MAX_FILE_BYTES = 1 << 20

log = logging.getLogger(__name__)

# A key and its chain, as PEM.
Identity = tuple[bytes, bytes]


class Certificates:
    def __init__(
        self, settings: ServerSettings, ca: CertificateAuthority, folder: Path, names: Iterable[str]
    ) -> None:
        if settings.tls_key and not settings.tls_cert:
            raise InputError("--tls-key needs --tls-cert, the certificate that it belongs to.")
        self._files = (
            (settings.tls_cert, settings.tls_key or settings.tls_cert) if settings.tls_cert else ()
        )
        self._authority = ca
        self._host_names = [] if self._files else list(names)
        self._https_file = folder / "https.pem"
        self._lock = threading.Lock()
        self._stats, self._issued_at = _file_stats(*self._files), time.time()
        self._ca_stats = _file_stats(self._authority.certificate_file)
        supplied = [_read_identity(*self._files)] if self._files else []
        # gRPC chooses by the name that is asked for, and otherwise shows the first.
        self._identities = [self._authority.server_identity(self._host_names), *supplied]

    def grpc_credentials(self) -> grpc.ServerCredentials:
        shown = self._current()

        def fetch() -> grpc.ServerCertificateConfiguration | None:
            nonlocal shown
            before, shown = shown, self._current()
            return None if shown is before else grpc.ssl_server_certificate_configuration(shown)

        first = grpc.ssl_server_certificate_configuration(shown)
        return grpc.dynamic_ssl_server_credentials(first, fetch)  # type: ignore[arg-type]

    def https_contexts(self) -> Callable[[], ssl.SSLContext]:
        """Return a function that gives the context with the current certificate."""
        shown = self._current()[-1]
        context = self._context_of(shown)

        def fetch() -> ssl.SSLContext:
            nonlocal shown, context
            if (identity := self._current()[-1]) != shown:
                try:
                    shown, context = identity, self._context_of(identity)
                except OSError as error:
                    log.debug("The new certificate must wait: %s", error)
            return context

        return fetch

    def _context_of(self, identity: Identity) -> ssl.SSLContext:
        # Python's ssl takes a key from nowhere but a file.
        write_private(self._https_file, b"".join(identity))
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(self._https_file)
        return context

    def _current(self) -> list[Identity]:
        with self._lock:
            if self._files and (stats := _file_stats(*self._files)) != self._stats:
                self._stats = stats
                try:
                    self._identities = [self._identities[0], _read_identity(*self._files)]
                    log.info("Now showing the new certificate in %s", self._files[0])
                except InputError as error:
                    log.warning("%s The last good certificate stays in use.", error)
            if self._has_another_ca() or abs(time.time() - self._issued_at) > RENEW_SECONDS:
                self._issued_at = time.time()
                own = self._authority.server_identity(self._host_names)
                self._identities = [own, *self._identities[1:]]
            return self._identities

    def _has_another_ca(self) -> bool:
        """Reload the CA if its file changed, as in a restore. Return True if it is a new one."""
        stats, before = _file_stats(self._authority.certificate_file), self._authority.fingerprint
        if stats != self._ca_stats:
            with suppress(InputError):
                self._authority.read()
                self._ca_stats = stats
        return self._authority.fingerprint != before


def _file_stats(*files: Path) -> list[tuple[int, ...]]:
    try:
        return [(stat.st_ino, stat.st_size, stat.st_ctime_ns) for stat in map(os.stat, files)]
    except OSError:
        return []


def _read_identity(certificate_file: Path, key_file: Path) -> Identity:
    try:
        chain = x509.load_pem_x509_certificates(_read(certificate_file, "--tls-cert"))
    except ValueError:
        raise InputError(
            f"{certificate_file} holds no certificate. --tls-cert takes PEM: BEGIN CERTIFICATE."
        ) from None
    try:
        key = serialization.load_pem_private_key(_read(key_file, "--tls-key"), None)
    except TypeError:
        raise InputError(
            f"The key in {key_file} has a password. Remove that with `openssl pkey`."
        ) from None
    except (ValueError, UnsupportedAlgorithm):
        raise InputError(
            f"{key_file} holds no private key. --tls-key takes PEM: BEGIN PRIVATE KEY."
        ) from None
    is_rsa = isinstance(key, rsa.RSAPrivateKey) and key.key_size >= 2048
    if not (is_rsa or (isinstance(key, ec.EllipticCurvePrivateKey) and key.key_size >= 256)):
        raise InputError(f"The key in {key_file} must be ECDSA, or RSA of 2048 bits or more.")
    # Bundles come in either order.
    chain.sort(key=lambda cert: cert.public_key() != key.public_key())
    if chain[0].public_key() != key.public_key():
        raise InputError(f"The key in {key_file} is not that of {certificate_file}.")
    if chain[0].not_valid_after_utc < datetime.datetime.now(datetime.timezone.utc):
        log.warning("%s has expired. Browsers will refuse it; agents will not.", certificate_file)
    return key_pem(key), b"".join(cert.public_bytes(serialization.Encoding.PEM) for cert in chain)


def _read(path: Path, flag: str) -> bytes:
    try:
        with path.open("rb") as file:
            return decode(file.read(_MAX_FILE_BYTES)).encode()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check {flag}.") from None
