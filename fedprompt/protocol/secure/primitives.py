"""The protocol's building blocks, from `cryptography` and PyCryptodome."""

import os
from collections.abc import Mapping

import numpy as np
from Cryptodome.Protocol.SecretSharing import Shamir
from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fedprompt.core.errors import FedPromptError

SEED_BYTES = 16  # of a secret, and of each of its shares

_NONCE_BYTES = 12


def new_seed() -> bytes:
    return os.urandom(SEED_BYTES)


def exchange_key(seed: bytes) -> X25519PrivateKey:
    return X25519PrivateKey.from_private_bytes(_derived(seed, b"exchange"))


def signing_key(seed: bytes) -> Ed25519PrivateKey:
    return Ed25519PrivateKey.from_private_bytes(_derived(seed, b"signing"))


def agreed(own: X25519PrivateKey, public: bytes) -> bytes:
    """The secret that two devices have in common."""
    try:
        return own.exchange(X25519PublicKey.from_public_bytes(public))
    except ValueError as error:
        raise FedPromptError("A device's public key is not valid.") from error


def is_signed(public: bytes, signature: bytes, statement: bytes) -> bool:
    try:
        Ed25519PublicKey.from_public_bytes(public).verify(signature, statement)
    except (InvalidSignature, ValueError):
        return False
    return True


def mask_from(secret: bytes, size: int) -> np.ndarray:
    """`size` values of uint32 from AES-CTR, which look random without the secret."""
    stream = Cipher(algorithms.AES(_derived(secret, b"mask")), modes.CTR(bytes(16))).encryptor()
    return np.frombuffer(stream.update(bytes(4 * size)), "<u4")


def sealed(secret: bytes, label: bytes, content: bytes) -> bytes:
    nonce = os.urandom(_NONCE_BYTES)
    return nonce + AESGCM(_derived(secret, b"box")).encrypt(nonce, content, label)


def opened(secret: bytes, label: bytes, box: bytes) -> bytes:
    nonce, rest = box[:_NONCE_BYTES], box[_NONCE_BYTES:]
    try:
        return AESGCM(_derived(secret, b"box")).decrypt(nonce, rest, label)
    except (InvalidTag, ValueError) as error:
        raise FedPromptError("Another device's shares were changed on the way.") from error


def split(seed: bytes, threshold: int, count: int) -> list[bytes]:
    """Shamir's shares, of which any `threshold` give the seed, and fewer say nothing of it."""
    return [share for _, share in Shamir.split(threshold, count, seed, ssss=False)]


def combined(shares: Mapping[int, bytes]) -> bytes:
    """From exactly a threshold of shares, each under its place in what `split` returned."""
    return Shamir.combine([(place + 1, share) for place, share in shares.items()], ssss=False)


def _derived(secret: bytes, purpose: bytes) -> bytes:
    return HKDF(SHA256(), 32, salt=None, info=b"fedprompt secure 1 " + purpose).derive(secret)
