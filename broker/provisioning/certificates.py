"""A small certificate authority."""

import ipaddress
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fedprompt.protocol.secure.signing import DEVICE_MARK

# A board without a clock battery boots in 1970, and must still be able to connect.
_VALID_FROM = datetime(1970, 1, 1, tzinfo=timezone.utc)
_LIFETIME = timedelta(days=20 * 365)


@dataclass(frozen=True)
class KeyPair:
    """A certificate and its private key."""

    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    @classmethod
    def decode(cls, certificate: bytes, key: bytes) -> "KeyPair":
        public = x509.load_pem_x509_certificate(certificate)
        private = serialization.load_pem_private_key(key, None)
        if not isinstance(private, ec.EllipticCurvePrivateKey) or (
            private.public_key() != public.public_key()
        ):
            raise ValueError("the key is not the certificate's")
        return cls(public, private)

    def names(self, hosts: Sequence[str]) -> bool:
        """Whether it is a server's at just these hosts."""
        wanted = x509.SubjectAlternativeName(map(_name_of, hosts))
        return any(extension.value == wanted for extension in self.certificate.extensions)

    @property
    def certificate_pem(self) -> bytes:
        return self.certificate.public_bytes(serialization.Encoding.PEM)

    @property
    def key_pem(self) -> bytes:
        return self.key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )


def new_authority(name: str) -> KeyPair:
    usage = x509.KeyUsage(
        digital_signature=False,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=True,
        crl_sign=True,
        encipher_only=False,
        decipher_only=False,
    )
    return _issue(name, None, [usage, DEVICE_MARK])


def for_client(authority: KeyPair, name: str, *, is_device: bool = False) -> KeyPair:
    """Issue a certificate for a client alone, so that a stolen one cannot pose as the broker."""
    usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH])
    return _issue(name, authority, [usage, DEVICE_MARK] if is_device else [usage])


def for_broker(authority: KeyPair, hosts: Sequence[str]) -> KeyPair:
    return _for_server(authority, "broker", hosts)


def for_console(authority: KeyPair, hosts: Sequence[str]) -> KeyPair:
    return _for_server(authority, "console", hosts)


def _for_server(authority: KeyPair, name: str, hosts: Sequence[str]) -> KeyPair:
    usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
    return _issue(name, authority, [usage, x509.SubjectAlternativeName(map(_name_of, hosts))])


def _name_of(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _issue(name: str, issuer: KeyPair | None, extensions: Sequence[x509.ExtensionType]) -> KeyPair:
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
    signer = issuer.key if issuer else key
    builder = x509.CertificateBuilder(
        issuer_name=issuer.certificate.subject if issuer else subject,
        subject_name=subject,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=_VALID_FROM,
        not_valid_after=datetime.now(timezone.utc) + _LIFETIME,
    ).add_extension(x509.BasicConstraints(ca=issuer is None, path_length=None), critical=True)
    for extension in (
        x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()),
        *extensions,
    ):
        builder = builder.add_extension(extension, critical=isinstance(extension, x509.KeyUsage))
    return KeyPair(builder.sign(signer, hashes.SHA256()), key)
