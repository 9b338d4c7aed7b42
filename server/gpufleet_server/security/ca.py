"""The server's own certificate authority, which every token pins."""

import datetime
import ipaddress
import os
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from gpufleet_common.private_files import write_private
from gpufleet_proto.errors import InputError
from gpufleet_proto.tokens import SERVER_NAME

# A workstation whose clock has been reset must still be able to report.
_NOT_BEFORE = datetime.datetime(2000, 1, 1, tzinfo=datetime.timezone.utc)
_LIFETIME = datetime.timedelta(days=30 * 365)
_PEM = serialization.Encoding.PEM


class CertificateAuthority:
    def __init__(self, folder: Path) -> None:
        self.is_new = not folder.exists()
        if self.is_new:
            _create(folder)
        self.certificate_file = folder / "ca.pem"
        self.read()

    def read(self) -> None:
        """Load the CA, at the start or after a restore. On failure, keep the one loaded before."""
        folder = self.certificate_file.parent
        try:
            certificate = x509.load_pem_x509_certificate(self.certificate_file.read_bytes())
            key = serialization.load_pem_private_key((folder / "ca.key").read_bytes(), None)
            if key.public_key() != certificate.public_key():
                raise ValueError
        except (OSError, ValueError, TypeError) as error:
            why = error.strerror if isinstance(error, OSError) else "a file in it is damaged"
            raise InputError(
                f"Cannot read the CA in {folder}: {why}. Restore it from a backup: with a new one, "
                "every workstation must join again."
            ) from None
        assert isinstance(key, ec.EllipticCurvePrivateKey)
        self._key, self._certificate = key, certificate

    @property
    def fingerprint(self) -> bytes:
        return self._certificate.fingerprint(hashes.SHA256())

    def server_identity(self, host_names: Iterable[str]) -> tuple[bytes, bytes]:
        """Return a new key and its chain, which ends in the CA so that clients can check a pin."""
        key = ec.generate_private_key(ec.SECP256R1())
        names = map(_alternative_name, dict.fromkeys([SERVER_NAME, *host_names]))
        leaf = (
            _builder(SERVER_NAME, key, self._certificate.not_valid_after_utc)
            .issuer_name(self._certificate.subject)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(x509.SubjectAlternativeName(names), critical=False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .add_extension(
                x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
                critical=False,
            )
            .sign(self._key, hashes.SHA256())
        )
        return key_pem(key), leaf.public_bytes(_PEM) + self._certificate.public_bytes(_PEM)


def _create(folder: Path) -> None:
    """Create the CA in a temporary folder and rename it, so that of two first starts one wins."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = f"gpufleet CA {os.urandom(4).hex()}"
    signs_only = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    certificate = (
        _builder(name, key, datetime.datetime.now(datetime.timezone.utc) + _LIFETIME)
        .issuer_name(_name(name))
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(signs_only, critical=True)
        .sign(key, hashes.SHA256())
    )
    scratch = Path(tempfile.mkdtemp(dir=folder.parent))
    write_private(scratch / "ca.key", key_pem(key))
    write_private(scratch / "ca.pem", certificate.public_bytes(_PEM))
    try:
        scratch.rename(folder)
    except OSError:
        shutil.rmtree(scratch)


def _builder(
    name: str, key: ec.EllipticCurvePrivateKey, until: datetime.datetime
) -> x509.CertificateBuilder:
    return (
        x509.CertificateBuilder()
        .subject_name(_name(name))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(_NOT_BEFORE)
        .not_valid_after(until)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def key_pem(key: PrivateKeyTypes) -> bytes:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
