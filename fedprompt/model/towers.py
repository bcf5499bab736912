"""A bundle's frozen towers in torch."""

import logging
from dataclasses import dataclass

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from fedprompt.core.architecture import ModelSpec
from fedprompt.core.bundle import WEIGHTS, Bundle
from fedprompt.core.sentences import Tokenizer
from fedprompt.model.text import TextTransformer
from fedprompt.model.vit import VisionTransformer

log = logging.getLogger(__name__)

_TEXT = "text."


@dataclass(frozen=True)
class Towers:
    spec: ModelSpec
    image: VisionTransformer
    text: TextTransformer | None = None
    tokenizer: Tokenizer | None = None

    @classmethod
    def load(
        cls, bundle: Bundle, threads: int | None = None, processor: str | None = None
    ) -> "Towers":
        """By default on the GPU, if there is one."""
        if threads:
            torch.set_num_threads(threads)
        processor = processor or ("cuda" if torch.cuda.is_available() else "cpu")
        log.info("Tuning with torch %s on %s", torch.__version__, processor.upper())
        # Not memory-mapped: a bundle copied over this one must not change the weights under us.
        weights = safetensors.torch.load(bundle.checked_path(WEIGHTS).read_bytes())
        text = {k.removeprefix(_TEXT): weights.pop(k) for k in list(weights) if k.startswith(_TEXT)}
        image = VisionTransformer.from_weights(bundle.architecture, weights).to(processor)
        if bundle.spec.text is None:
            return cls(bundle.spec, image)
        tower = TextTransformer.from_weights(bundle.spec.text, text).to(processor)
        return cls(bundle.spec, image, tower, Tokenizer.of(bundle))

    def encode_weights(self) -> bytes:
        text = self.text.state_dict(prefix=_TEXT) if self.text else {}
        return safetensors.torch.save(self.image.state_dict() | text)

    def tensor(self, array: np.ndarray, *, trained: bool = False) -> Tensor:
        """A copy, where the towers are."""
        return torch.tensor(array, device=self.image.positions.device, requires_grad=trained)
