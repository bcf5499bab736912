"""The protocol's building blocks, from `cryptography` and PyCryptodome.

Those are the `secure` extra. Each function imports what it uses, so a plain fleet needs neither.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from fedprompt.core.errors import FedPromptError

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
    from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

SEED_BYTES = 16  # of a secret, and of each of its shares

_NONCE_BYTES = 12


def new_seed() -> bytes:
    return os.urandom(SEED_BYTES)


def exchange_key(seed: bytes) -> X25519PrivateKey:
    from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

    return X25519PrivateKey.from_private_bytes(_derived(seed, b"exchange"))


def signing_key(seed: bytes) -> Ed25519PrivateKey:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    return Ed25519PrivateKey.from_private_bytes(_derived(seed, b"signing"))


def agreed(own: X25519PrivateKey, public: bytes) -> bytes:
    """The secret that two devices have in common."""
    from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PublicKey

    try:
        return own.exchange(X25519PublicKey.from_public_bytes(public))
    except ValueError as error:
        raise FedPromptError("A device's public key is not valid.") from error


def is_signed(public: bytes, signature: bytes, statement: bytes) -> bool:
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    try:
        Ed25519PublicKey.from_public_bytes(public).verify(signature, statement)
    except (InvalidSignature, ValueError):
        return False
    return True


def mask_from(secret: bytes, size: int) -> np.ndarray:
    """`size` values of uint32 from AES-CTR, which look random without the secret."""
    from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

    stream = Cipher(algorithms.AES(_derived(secret, b"mask")), modes.CTR(bytes(16))).encryptor()
    return np.frombuffer(stream.update(bytes(4 * size)), "<u4")


def sealed(secret: bytes, label: bytes, content: bytes) -> bytes:
    nonce = os.urandom(_NONCE_BYTES)
    return nonce + _box_cipher(secret).encrypt(nonce, content, label)


def opened(secret: bytes, label: bytes, box: bytes) -> bytes:
    from cryptography.exceptions import InvalidTag

    nonce, rest = box[:_NONCE_BYTES], box[_NONCE_BYTES:]
    try:
        return _box_cipher(secret).decrypt(nonce, rest, label)
    except (InvalidTag, ValueError) as error:
        raise FedPromptError("Another device's shares were changed on the way.") from error


def split(seed: bytes, threshold: int, count: int) -> list[bytes]:
    """Shamir's shares, of which any `threshold` give the seed, and fewer say nothing of it."""
    from Cryptodome.Protocol.SecretSharing import Shamir

    return [share for _, share in Shamir.split(threshold, count, seed, ssss=False)]


def combined(shares: Mapping[int, bytes]) -> bytes:
    """From exactly a threshold of shares, each under its place in what `split` returned."""
    from Cryptodome.Protocol.SecretSharing import Shamir

    return Shamir.combine([(place + 1, share) for place, share in shares.items()], ssss=False)


def _box_cipher(secret: bytes) -> AESGCM:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    return AESGCM(_derived(secret, b"box"))


def _derived(secret: bytes, purpose: bytes) -> bytes:
    from cryptography.hazmat.primitives.hashes import SHA256
    from cryptography.hazmat.primitives.kdf.hkdf import HKDF

    return HKDF(SHA256(), 32, salt=None, info=b"fedprompt secure 1 " + purpose).derive(secret)
