"""Additive attention masks of shape (1, T, T+P): tokens read tokens, then prompts.

A block's prompt outputs are discarded, so what a prompt reads cannot matter, and the mask has
no rows for prompts. The bands count only because a patch outside one cannot read its prompts.
"""

import numpy as np

from fedprompt.core.architecture import BLOCKED, Architecture
from fedprompt.methods.fedbprompt.settings import PromptOptions


def band_membership(architecture: Architecture, options: PromptOptions) -> np.ndarray:
    """Whether each patch lies in each prompt's band: (patches, P). Bands overlap by half."""
    rows, columns = architecture.grid
    row = np.arange(rows * columns) // columns
    bands = [(0, rows // 2), (rows // 4, 3 * rows // 4), (rows // 2, rows), (0, rows)]
    inside = np.stack([(top <= row) & (row < bottom) for top, bottom in bands], axis=1)
    return inside.repeat([options.upper, options.mid, options.lower, options.holistic], axis=1)


def attention_mask(
    architecture: Architecture, options: PromptOptions, bias: np.ndarray | float
) -> np.ndarray:
    """`bias` is added to each prompt's logits wherever it may be read."""
    tokens = architecture.tokens
    readable = np.ones((tokens, options.count), dtype=bool)
    patches = readable[architecture.prefix_tokens :]
    if options.mask == "symmetric":
        patches &= band_membership(architecture, options)
    elif options.mask == "official":  # only the class token reads the part prompts
        patches[:, : options.count - options.holistic] = False
    mask = np.zeros((1, tokens, tokens + options.count), dtype=np.float32)
    mask[0, :, tokens:] = np.where(readable, bias, BLOCKED)
    return mask
