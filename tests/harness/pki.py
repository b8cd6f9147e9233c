"""A throw-away certificate authority."""

import ssl
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID

from harness.machine import NODE_IP, scratch


@dataclass(frozen=True)
class KeyPair:
    cert: Path
    key: Path


def _subject(name: str, groups: Sequence[str] = ()) -> x509.Name:
    organizations = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, group) for group in groups]
    return x509.Name([*organizations, x509.NameAttribute(NameOID.COMMON_NAME, name)])


class Authority:
    def __init__(self, name: str = "test-ca") -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _subject(name)
        own = self._sign(self._name, self._key, x509.BasicConstraints(ca=True, path_length=None))
        self.cert, self.key = own.cert, own.key

    def issue(
        self, name: str, groups: Sequence[str] = (), serves: Sequence[str] = (), domains: Sequence[str] = ()
    ) -> KeyPair:
        """A pair that serves this machine and those addresses and domains, and names that user and those groups."""
        addresses = [x509.IPAddress(ip_address(address)) for address in {"127.0.0.1", NODE_IP, *serves}]
        names = x509.SubjectAlternativeName([*map(x509.DNSName, ["localhost", *domains]), *addresses])
        return self._sign(_subject(name, groups), ec.generate_private_key(ec.SECP256R1()), names)

    def client_context(self, identity: KeyPair | None = None) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=self.cert)
        if identity:
            context.load_cert_chain(identity.cert, identity.key)
        return context

    def _sign(self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, extension: x509.ExtensionType) -> KeyPair:
        now = datetime.now(UTC)
        certificate = (
            x509.CertificateBuilder()
            .issuer_name(self._name)
            .subject_name(subject)
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - timedelta(hours=1))
            .not_valid_after(now + timedelta(days=365))
            .add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
            .sign(self._key, hashes.SHA256())
        )
        folder = scratch("pki")
        pair = KeyPair(folder / "tls.crt", folder / "tls.key")
        pem = serialization.Encoding.PEM
        pair.cert.write_bytes(certificate.public_bytes(pem))
        pair.key.write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
        return pair
