"""The text masks that keep the prompt from altering the words."""

import numpy as np

from fedprompt.core.architecture import BLOCKED
from fedprompt.methods.gpr_niam.settings import GprOptions


def isolating_mask(ids: np.ndarray, options: GprOptions) -> np.ndarray:
    """(classes, S, S), in place of CLIP's causal mask. Rows read columns."""
    return np.stack([_sentence_mask(row, options) for row in ids])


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
    bias = np.zeros(reads.shape, np.float32)
    bias[end, reweighted] = options.reweighting
    return np.where(reads, bias, np.float32(BLOCKED))
