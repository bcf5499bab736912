"""The small JSON messages.

Each states how things are, not what changed. A device repeats its status and the aggregator
answers every one, so a lost message, a restart and a late start all heal in the same way.
"""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt

from fedprompt.core.errors import FedPromptError
from fedprompt.core.records import V, Versioned, decode_record

HEARTBEAT_S = 10.0
SILENCE_S = 3.5 * HEARTBEAT_S  # after which the other side counts as gone
MAX_MESSAGE_BYTES = 8 * 1024

_Token = Annotated[str, Field(pattern=r"^[0-9a-f]{1,64}$")]


class Hello(Versioned):
    """From an aggregator that has just connected: every device answers with its status."""


class Status(Versioned):
    presence: Literal["online", "left", "lost"]  # the broker sends "lost", as the device's will
    fingerprint: _Token
    tunes: bool
    holds: _Token | None = None  # the digest of the prompts that it serves
    wants_prompts: bool = False


class Directive(Versioned):
    action: Literal["wait", "tune", "done"]
    fingerprint: _Token
    made_for: str
    run: _Token
    round: NonNegativeInt  # of the global prompts; "tune" asks for the one after
    prompts: _Token  # their digest
    refusal: str | None = None  # why this round's update was not taken


def decode_message(kind: type[V], payload: bytes) -> V:
    if len(payload) > MAX_MESSAGE_BYTES:
        raise FedPromptError(f"It has {len(payload):,} bytes; the limit is {MAX_MESSAGE_BYTES:,}.")
    return decode_record(kind, payload, "It")
