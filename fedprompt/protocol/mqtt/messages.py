"""The small JSON messages.

Each states how things are, not what changed. A device repeats its status, and the aggregator
answers unless the device has heard that answer, so a lost message, a restart and a late start all
heal in the same way.
"""

from typing import Annotated, Any, Literal, TypeAlias

import xxhash
from pydantic import Field, ValidationError, ValidatorFunctionWrapHandler, field_validator

from fedprompt.core.errors import FedPromptError
from fedprompt.core.records import Extensible, V, Versioned, decode_record
from fedprompt.protocol.mqtt.health import Health

HEARTBEAT_S = 10.0
SILENCE_S = 3.5 * HEARTBEAT_S  # after which the other side counts as gone
MAX_HEARTBEAT_S = 160.0  # of an idle device in a large fleet
MAX_MESSAGE_BYTES = 8 * 1024
MAX_REQUESTED_CHUNKS = 32
MAX_TEXT = 500  # characters of a reason
MAX_LABEL = 100  # characters of a version or an engine

Presence: TypeAlias = Literal["online", "left", "lost"]  # the broker sends "lost", as the will
Action: TypeAlias = Literal["wait", "tune", "done"]
Vote: TypeAlias = Literal["checking", "passed", "refused", "undecided"]  # one device's, on prompts
Verdict: TypeAlias = Literal["passed", "refused", "awaited", "unchecked"]  # the fleet's

_Token = Annotated[str, Field(pattern=r"^[0-9a-f]{1,64}$")]
_Count = Annotated[int, Field(ge=0, lt=2**32)]
_Text = Annotated[str, Field(max_length=MAX_TEXT)]
_Label = Annotated[str, Field(max_length=MAX_LABEL)]
_Score = Annotated[float, Field(ge=0, le=100)]


class Hello(Versioned, Extensible):
    """From an aggregator that has just connected: every device answers with its status."""


class Request(Extensible):
    """Asks the other side to send these chunks, once."""

    transfer: _Token
    chunks: list[_Count] = Field(min_length=1, max_length=MAX_REQUESTED_CHUNKS)


class Offer(Extensible):
    """An update that is ready, and will be sent on request."""

    tuned_from: _Token
    transfer: _Token
    size: _Count = Field(gt=0)


class Check(Extensible):
    """What a device found when it tried prompts on its held-out data."""

    round: _Count
    passed: bool
    score: _Score | None = None


class Gain(Extensible):
    """What a device serves, against its bundle as exported, on the same held-out data."""

    tuned: _Score
    untuned: _Score
    margin: float = Field(ge=0, le=200)  # two standard errors of their difference


class Status(Versioned, Extensible):
    """A device's heartbeat: what it holds, serves, offers and asks for."""

    presence: Presence
    instance: _Token  # drawn at each start, which tells two devices with one id apart
    fingerprint: _Token
    tunes: bool
    masks: bool = False  # it can take part in secure rounds
    holds: _Token | None = None  # the digest of the newest global prompts that it has
    serves: _Count | None = None  # the round of its live prompts; None for the bare backbone
    check: Check | None = None  # the last
    vote: Vote | None = None  # on the prompts that it holds; None from a device that checks none
    gain: Gain | None = None
    version: _Label | None = None  # of fedprompt
    engine: _Label | None = None
    epsilon: float | None = Field(default=None, ge=0)  # spent so far
    problem: _Text | None = None
    health: Health | None = None
    offer: Offer | None = None
    request: Request | None = None
    heard: _Token | None = None  # the digest of its last directive, which it need not be sent again

    def without_gauges(self) -> "Status":
        """Drop the figures that always move. Any other change is worth a message."""
        return self.model_copy(update={"health": self.health and self.health.without_gauges()})

    def within_limit(self) -> "Status":
        """Cut its health down to what fits, since a message that is too large is ignored."""
        status = self
        while status.health and len(status.encode()) > MAX_MESSAGE_BYTES:
            status = status.model_copy(update={"health": status.health.shortened()})
        return status

    @field_validator("health", mode="wrap")
    @classmethod
    def _drop_unreadable(cls, value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        """Rounds do not depend on it, so it must not cost a device its place in them."""
        try:
            return validate(value)
        except ValidationError:
            return None


class Directive(Versioned, Extensible):
    """The aggregator's answer to a status: the current prompts, and what to do."""

    action: Action
    instance: _Token | None  # of the device that may use this id
    fingerprint: _Token
    made_for: _Text
    run: _Token
    round: _Count  # of the global prompts; "tune" asks for the one after
    prompts: _Token  # their digest, which also names their transfer
    size: _Count
    stored: bool = False  # this device's update from these prompts is on disk, and will count
    secure: bool = False  # updates must be masked
    endless: bool = False  # the run has no last round, so devices with nothing new may rest
    verdict: Verdict = "unchecked"  # on these prompts, for the devices that cannot tell
    deadline_s: float | None = Field(default=None, gt=0)  # how long a round waits for an update
    heartbeat_s: float = Field(default=HEARTBEAT_S, ge=HEARTBEAT_S, le=3600)  # if it has no offer
    refusal: _Text | None = None
    request: Request | None = None


def digest_of(payload: bytes) -> str:
    return xxhash.xxh3_64_hexdigest(payload)


def decode_message(kind: type[V], payload: bytes) -> V:
    if len(payload) > MAX_MESSAGE_BYTES:
        raise FedPromptError(f"It is larger than the limit of {MAX_MESSAGE_BYTES:,} bytes.")
    return decode_record(kind, payload, "It")
