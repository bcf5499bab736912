"""The text masks that keep the prompt from altering the words."""

import numpy as np

from fedprompt.core.architecture import BLOCKED
from fedprompt.methods.gpr_niam.settings import GprOptions


def isolating_mask(ids: np.ndarray, options: GprOptions) -> np.ndarray:
    """(classes, S, S), in place of CLIP's causal mask. Rows read columns."""
    return np.stack([_sentence_mask(row, options) for row in ids])


def with_prompts_last(ids: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Move the prompts behind the end token, so that the words keep CLIP's own positions.

    Who reads whom stays the same.
    """
    is_padding = np.arange(ids.shape[1]) > ids.argmax(1)[:, None]
    order = np.argsort((ids < 0) + 2 * is_padding, axis=1, kind="stable")  # words, prompts, padding
    moved = [own[np.ix_(places, places)] for own, places in zip(mask, order, strict=True)]
    return np.take_along_axis(ids, order, axis=1), np.stack(moved)


def _sentence_mask(ids: np.ndarray, options: GprOptions) -> np.ndarray:
    place, end = np.arange(len(ids)), ids.argmax()
    prompt, present = ids < 0, place <= end
    word = ~prompt & (place > 0) & (place < end)
    reads = np.tri(len(ids), dtype=bool) & present  # padding is never read
    reweighted = word | (place == end)
    if options.mask == "official":
        reads[word] &= ~prompt
        reads[prompt] = present & ~prompt
    elif options.mask == "paper":  # which has no start token; here it counts as a word
        reweighted = word | (place == 0)
        reads[word], reads[prompt], reads[end, end] = reweighted, prompt, False
    if options.start == "zero-shot":
        reweighted = ~prompt & present  # so the words keep their weights among themselves
    bias = np.zeros(reads.shape, np.float32)
    bias[end, reweighted] = options.reweighting
    return np.where(reads, bias, np.float32(BLOCKED))
