"""Hiding the parts of a crop that do not show its person, through the attention mask."""

import numpy as np
from PIL import Image

from fedprompt.core.architecture import BLOCKED, Architecture
from fedprompt.core.errors import FedPromptError
from fedprompt.formats.tensorfile import Tensors

_MASK = "attention_mask"


def with_hidden(inputs: Tensors, hidden: np.ndarray, architecture: Architecture) -> Tensors:
    """The engine's inputs for one crop, in which no token reads a patch that is mostly hidden."""
    if architecture.pooling != "class_token" or architecture.resize == "crop":
        raise FedPromptError(
            "Parts of a crop can be hidden only in a ReID bundle whose feature is the class token. "
            "Leave `hidden` out."
        )
    if (
        not isinstance(hidden, np.ndarray)
        or hidden.dtype != bool
        or hidden.ndim != 2
        or not hidden.size
    ):
        raise FedPromptError("Each of `hidden` must be None, or a bool array of height by width.")
    cover = Image.fromarray(hidden.astype(np.float32))
    pixels = np.asarray(cover.resize(architecture.size[::-1], Image.Resampling.BOX))
    patches = np.lib.stride_tricks.sliding_window_view(pixels, (architecture.patch,) * 2)
    is_hidden = patches[:: architecture.stride, :: architecture.stride].mean((2, 3)).ravel() > 0.5
    if is_hidden.all():
        raise FedPromptError(
            "`hidden` covers a whole crop. Mark with True only what is in the way."
        )
    mask = inputs[_MASK].copy()
    mask[:, :, architecture.prefix_tokens + np.flatnonzero(is_hidden)] = BLOCKED
    return inputs | {_MASK: mask}
