"""Sentences for CLIP's text tower, as rows of token ids: start, prompts, words, end, padding.

A prompt's place holds a negative id: -1 for the first prompt, -2 for the second. The end token
has the highest id, so its place is a row's argmax.
"""

from collections.abc import Sequence

import numpy as np

from fedprompt.core.architecture import BLOCKED
from fedprompt.core.errors import FedPromptError, require_extra
from fedprompt.formats.bundle import TOKENIZER, Bundle


class Tokenizer:
    """CLIP's tokenizer, which leaves places for prompts."""

    def __init__(self, definition: str, context: int) -> None:
        require_extra("clip", "A method that uses CLIP")
        import tokenizers

        self._words, self._context = tokenizers.Tokenizer.from_str(definition), context

    @classmethod
    def of(cls, bundle: Bundle) -> "Tokenizer":
        return cls(
            bundle.checked_path(TOKENIZER).read_text("utf-8"), bundle.spec.text_tower.context
        )

    def sentences(self, texts: Sequence[str], prompts: int) -> np.ndarray:
        """int64 (texts, S), padded no further than the longest needs."""
        end = self._words.get_vocab_size() - 1
        slots = range(-1, -prompts - 1, -1)
        rows = [[end - 1, *slots, *self._words.encode(text).ids, end] for text in texts]
        for text, row in zip(texts, rows, strict=True):
            if len(row) > self._context:
                raise FedPromptError(
                    f"{text[:60]!r} takes {len(row)} tokens with {prompts} prompts, and the text "
                    f"tower reads {self._context}. Shorten the name, or use fewer prompts."
                )
        length = max(map(len, rows))
        return np.array([row + [0] * (length - len(row)) for row in rows], np.int64)


def causal_mask(ids: np.ndarray) -> np.ndarray:
    """CLIP's own mask, (texts, S, S): a token reads itself and what comes before."""
    texts, length = ids.shape
    return np.tile(np.triu(np.full((length, length), BLOCKED, np.float32), 1), (texts, 1, 1))
