"""The one message that devices share sightings and erasures in. See docs/protocol.md."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from fedprompt.core.errors import FedPromptError
from fedprompt.core.records import Extensible, Versioned
from fedprompt.core.vectors import unit
from fedprompt.formats.tensorfile import Tensors, decode_tensors, encode_tensors
from fedprompt.protocol.mqtt.defaults import MAX_PAYLOAD_BYTES
from fedprompt.protocol.mqtt.topics import MAX_NAME_BYTES
from fedprompt.protocol.tracks import FIRST_CROPS

MAX_SHARED = 1000  # the newest sightings of one device
SIGHTINGS_PER_MESSAGE = 16
ERASURES_PER_MESSAGE = 256

_AGES_S = 1e12

_FleetId = Annotated[str, Field(pattern=r"^[0-9a-f]{16}$")]


class SharedSighting(Extensible):
    """A sighting as other devices hear of it."""

    key: int = Field(ge=0, lt=2**63)
    fleet_id: _FleetId
    camera: str = Field(min_length=1, max_length=MAX_NAME_BYTES)
    age_s: float = Field(ge=0)  # since it was stored; not a time, since clocks differ
    began_s: float | None = Field(default=None, gt=-_AGES_S, lt=_AGES_S)  # ago
    duration_s: float = Field(default=0, ge=0, lt=_AGES_S)
    crops_seen: int = Field(default=FIRST_CROPS, ge=1, lt=2**31)  # behind its vector


class SharingHeader(Versioned, Extensible):
    """All of a message but its tensors."""

    kind: Literal["sightings"] = "sightings"
    fingerprint: str
    prompts: str = Field(pattern=r"^([0-9a-f]{32}|bare)$")  # that made the vectors
    asks: bool  # for everyone's sightings and erasures, as it may have missed some
    sightings: Annotated[list[SharedSighting], Field(max_length=SIGHTINGS_PER_MESSAGE)]
    forgotten: Annotated[list[_FleetId], Field(max_length=ERASURES_PER_MESSAGE)]


@dataclass(frozen=True)
class SharingMessage:
    """Some of a device's sightings and erasures, and the keys of all sightings that it holds."""

    header: SharingHeader
    vectors: np.ndarray  # (sightings, width)
    held: list[int]

    def encode(self) -> bytes:
        tensors: Tensors = {
            "vectors": self.vectors.astype(np.float16),
            "held": np.array(self.held, np.int64),
        }
        return encode_tensors(self.header, tensors)

    @classmethod
    def decode(cls, payload: bytes, fingerprint: str, width: int) -> "SharingMessage":
        if len(payload) > MAX_PAYLOAD_BYTES:
            raise FedPromptError(f"It is larger than the limit of {MAX_PAYLOAD_BYTES:,} bytes.")
        header, tensors = decode_tensors(SharingHeader, payload, "It")
        if header.fingerprint != fingerprint:
            raise FedPromptError("Its sender has another bundle.")
        vectors = tensors.get("vectors", np.zeros(0))
        distinct = len({sent.key for sent in header.sightings})
        fits = distinct == len(header.sightings) and vectors.shape == (distinct, width)
        if not (fits and vectors.dtype == np.float16 and np.isfinite(vectors).all()):
            raise FedPromptError("It needs one finite float16 vector for each distinct sighting.")
        held = tensors.get("held", np.zeros(0))
        if held.dtype != np.int64 or held.ndim != 1 or len(held) > MAX_SHARED:
            raise FedPromptError(f"Its `held` must be {MAX_SHARED:,} int64 keys at most.")
        return cls(header, unit(vectors.astype(np.float32)), held.tolist())
