"""How a provisioned fleet signs its keys, so that the aggregator cannot make devices up."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from fedprompt.core.errors import FedPromptError
from fedprompt.core.files import read_bytes
from fedprompt.protocol.mqtt.credentials import AUTHORITY, CERTIFICATE, HOLDER, KEY
from fedprompt.protocol.secure.messages import Keys

# In each device's certificate, and in that of an authority which gives it to no one else.
DEVICE_MARK = x509.SubjectAlternativeName([x509.UniformResourceIdentifier("urn:fedprompt:device")])

_ECDSA = ec.ECDSA(hashes.SHA256())
_UNREADABLE = (ValueError, TypeError, UnsupportedAlgorithm, x509.InvalidVersion)


@dataclass(frozen=True)
class Signer:
    """A member's certificate and key, and the fleet's authority."""

    authority: x509.Certificate
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    @classmethod
    def load(cls, credentials: str | os.PathLike[str] | None) -> Signer | None:
        """None unless `provision` made the folder."""
        if (
            credentials is None
            or not ((folder := Path(credentials).expanduser()) / HOLDER).exists()
        ):
            return None
        try:
            authority, certificate = (
                x509.load_pem_x509_certificate(read_bytes(folder / name))
                for name in (AUTHORITY, CERTIFICATE)
            )
            key = serialization.load_pem_private_key(read_bytes(folder / KEY), None)
            if not isinstance(key, ec.EllipticCurvePrivateKey):
                raise ValueError("the key is of another kind")
        except _UNREADABLE as error:
            raise FedPromptError(f"{folder} is damaged. Copy the folder again.") from error
        return cls(authority, certificate, key)

    def signed(self, keys: Keys, tuned_from: str, attempt: str) -> Keys:
        proof = {
            "certificate": self.certificate.public_bytes(serialization.Encoding.DER),
            "signature": self.key.sign(keys.statement(tuned_from, attempt), _ECDSA),
        }
        return keys.model_copy(update=proof)

    def check(self, roster: Sequence[Keys], tuned_from: str, attempt: str) -> None:
        """Raise unless each was signed by another device of this fleet."""
        holders = {self.holder_of(keys, tuned_from, attempt) for keys in roster}
        if len(holders) < len(roster):
            raise FedPromptError("One certificate signed the keys of two devices.")

    def holder_of(self, keys: Keys, tuned_from: str, attempt: str) -> x509.Name:
        try:
            certificate = x509.load_der_x509_certificate(keys.certificate)
            certificate.verify_directly_issued_by(self.authority)
            public = certificate.public_key()
            is_device = _is_marked(certificate) or not _is_marked(self.authority)
            is_device &= certificate.subject != self.authority.subject
            if not (is_device and isinstance(public, ec.EllipticCurvePublicKey)):
                raise ValueError("it is not a device's")
            public.verify(keys.signature, keys.statement(tuned_from, attempt), _ECDSA)
        except (InvalidSignature, *_UNREADABLE) as error:
            raise FedPromptError(
                "Keys were not signed by a device of this fleet. "
                "Give every device its folder from `fedprompt provision`."
            ) from error
        return certificate.subject


def _is_marked(certificate: x509.Certificate) -> bool:
    return any(extension.value == DEVICE_MARK for extension in certificate.extensions)
