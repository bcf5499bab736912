"""What the aggregator asks of a device in a secure round, and what the device answers.

Devices know each other only by their places in the roster. A question may be repeated, and always
gets the same answer.
"""

import base64
import hashlib
import struct
from collections.abc import Sequence
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import BeforeValidator, Field, PlainSerializer

from fedprompt.core.errors import FedPromptError
from fedprompt.core.records import Extensible, V, Versioned, decode_record
from fedprompt.protocol.mqtt.messages import MAX_TEXT

MIN_DEVICES = 3  # of two, each could work out the other's update
MAX_DEVICES = 100  # every pair has a mask, and the roster must fit one message
MAX_MESSAGE_BYTES = 120 * 1024
MAGIC = b"FPSA"  # which tells these messages from the chunks on the same topics

Step: TypeAlias = Literal["keys", "shares", "masked", "confirm", "reveal"]


def _from_base64(value: Any) -> Any:
    return base64.b64decode(value, validate=True) if isinstance(value, str) else value


def _blob(shortest: int, longest: int) -> Any:
    return Field(min_length=shortest, max_length=longest)


Blob: TypeAlias = Annotated[
    bytes,
    BeforeValidator(_from_base64),
    PlainSerializer(lambda value: base64.b64encode(value).decode(), when_used="json"),
]
Place: TypeAlias = Annotated[int, Field(ge=0, lt=MAX_DEVICES)]
Box: TypeAlias = Annotated[Blob, _blob(1, 256)]
Share: TypeAlias = Annotated[Blob, _blob(16, 16)]
Signature: TypeAlias = Annotated[Blob, _blob(0, 80)]
_PublicKey: TypeAlias = Annotated[Blob, _blob(32, 32)]
_Token: TypeAlias = Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]


def threshold_of(devices: int) -> int:
    """How many of a roster's devices must last to the end. A third may drop out."""
    return devices - devices // 3


class Keys(Extensible):
    """A device's public keys for one attempt at one round."""

    masking: _PublicKey
    sealing: _PublicKey
    confirming: _PublicKey
    noise: float = Field(default=0.0, ge=0, le=1e12)  # its part of the shared noise, on each value
    certificate: Annotated[Blob, _blob(0, 640)] = b""  # as DER, in a provisioned fleet
    signature: Signature = b""  # of `statement`, by that certificate's key

    def statement(self, tuned_from: str, attempt: str) -> bytes:
        """It names the prompts, so that devices which were given different ones never add up."""
        keys = self.masking + self.sealing + self.confirming + struct.pack(">d", self.noise)
        return b"fedprompt keys 1" + bytes.fromhex(tuned_from + attempt) + keys


class Question(Versioned, Extensible):
    """From the aggregator, to one device."""

    tuned_from: _Token
    attempt: _Token
    step: Step
    roster: tuple[Keys, ...] = ()  # for "shares"
    boxes: dict[Place, Box] = Field(default_factory=dict)  # for "masked", by their senders
    survivors: frozenset[Place] = frozenset()  # for "confirm" and "reveal": who is in the sum
    signatures: dict[Place, Signature] = Field(default_factory=dict)  # for "reveal"


class Answer(Versioned, Extensible):
    """From a device. It answers "masked" with a transfer instead, unless it declines."""

    attempt: _Token
    step: Step
    declined: str | None = Field(default=None, min_length=1, max_length=MAX_TEXT)
    keys: Keys | None = None
    boxes: dict[Place, Box] = Field(default_factory=dict)  # by their recipients
    signature: Signature = b""
    shares: dict[Place, Share] = Field(default_factory=dict)  # by whose secret each is of


def roster_digest(tuned_from: str, attempt: str, roster: Sequence[Keys]) -> bytes:
    return hashlib.sha256(b"".join(keys.statement(tuned_from, attempt) for keys in roster)).digest()


def confirmation(roster: bytes, sharers: frozenset[int], survivors: frozenset[int]) -> bytes:
    """What devices sign, to be sure that all were told the same about who dropped out."""
    lists = bytes([len(sharers), *sorted(sharers), *sorted(survivors)])
    return b"fedprompt survivors 1" + roster + lists


def framed(message: Question | Answer) -> bytes:
    return MAGIC + message.encode()


def unframed(kind: type[V], payload: bytes) -> V:
    if len(payload) > MAX_MESSAGE_BYTES:
        raise FedPromptError(f"It is larger than the limit of {MAX_MESSAGE_BYTES:,} bytes.")
    return decode_record(kind, payload.removeprefix(MAGIC), "It")
