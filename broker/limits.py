"""What the aggregator takes from a device, and what it refuses."""

import math

import numpy as np
from pydantic import Field

from fedprompt.core.errors import FedPromptError
from fedprompt.core.records import Record
from fedprompt.formats.bundle import Bundle
from fedprompt.formats.prompts import MAX_SAMPLES, PROTOTYPE_CLASSES, Prompts, Update, check_update
from fedprompt.formats.tensorfile import Tensors

MESSAGES_PER_S = 50  # of one device, beside the chunks that it was asked for
MESSAGE_BURST = 250
MUTED_S = 60.0  # after it has sent more
TRANSFERS_PER_ROUND = 3  # that one device may begin
ATTEMPTS = 3  # in one round, after which an error is taken to be lasting

_SOURCE = "The update"


class Limits(Record):
    """The limits that an operator may change."""

    max_devices: int = Field(default=10_000, ge=1)
    max_samples: int = Field(default=1_000_000, ge=1, le=MAX_SAMPLES)
    max_change: float = Field(default=100.0, gt=0, le=1e6)  # root mean square, of any one tensor


def admitted(content: bytes, device: str, start: Prompts, bundle: Bundle, limits: Limits) -> Update:
    """Decode and check an update, or raise the reason for refusing it."""
    update = decoded(content, device, start, bundle)
    header = update.header
    if header.samples > limits.max_samples:
        raise FedPromptError(
            f"{_SOURCE} claims {header.samples:,} samples. --max-samples is {limits.max_samples:,}."
        )
    tensors = update.expanded(start).tensors
    check_update(tensors, _SOURCE, bundle)
    check_change(tensors, start, limits, _SOURCE)
    return update


def decoded(content: bytes, device: str, start: Prompts, bundle: Bundle) -> Update:
    """Decode an update, and check that it is this device's and this round's."""
    update = Update.decode(content, _SOURCE, bundle)
    header = update.header
    if header.sender != device:
        raise FedPromptError(f"{_SOURCE} names another sender than its topic.")
    expected = start.digest, start.header.run, start.header.round + 1
    if (header.tuned_from, header.run, header.round) != expected:
        raise FedPromptError(f"{_SOURCE} was not tuned from this round's prompts.")
    return update


def check_change(tensors: Tensors, start: Prompts, limits: Limits, source: str) -> None:
    for name in sorted(tensors.keys() - {PROTOTYPE_CLASSES}):
        with np.errstate(over="ignore"):
            change = (tensors[name] - start.tensors.get(name, 0)).ravel()
            rms = math.sqrt(np.einsum("i,i", change, change) / max(change.size, 1))
        if rms > limits.max_change:
            raise FedPromptError(
                f"{source} changes {name!r} by {rms:.3g} (root mean square). "
                f"--max-change is {limits.max_change:g}."
            )
