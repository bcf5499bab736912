"""Serving embeddings from a bundle, with prompts that can change between any two calls."""

import itertools
import logging
import os
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from PIL import Image

from fedprompt.core.bundle import GRAPH, Bundle
from fedprompt.core.errors import FedPromptError
from fedprompt.core.images import ImageLike, open_image, to_pixels
from fedprompt.core.prompts import Prompts
from fedprompt.core.tensorfile import Tensors
from fedprompt.engines import open_engine
from fedprompt.methods import engine_inputs

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Live:
    prompts: Prompts | None
    inputs: Tensors


class Embedder:
    """Turns crops of people into unit vectors. Every method is safe to call from any thread.

    Without `prompts`, it gives the backbone's own output.
    """

    def __init__(
        self,
        bundle: str | os.PathLike[str] | Bundle,
        prompts: str | os.PathLike[str] | Prompts | None = None,
        *,
        engine: str = "auto",
        threads: int | None = None,
        batch_size: int = 8,
    ) -> None:
        if batch_size < 1:
            raise FedPromptError(f"batch_size is {batch_size}. Use 1 or more.")
        self.bundle = bundle if isinstance(bundle, Bundle) else Bundle.open(bundle)
        self._batch_size = batch_size
        self.load_prompts(prompts)  # first, as a wrong file is found faster than a graph loads
        self._engine = open_engine(self.bundle.checked_path(GRAPH), engine, threads)
        log.info("Serving %s with %s", self.bundle.description, self.engine)

    @property
    def engine(self) -> str:
        """Which engine runs the graph."""
        return self._engine.description

    @property
    def width(self) -> int:
        return self.bundle.architecture.embedding_width

    @property
    def round(self) -> int | None:
        """The round of the live prompts, or None for the bare backbone."""
        prompts = self._live.prompts
        return prompts.header.round if prompts else None

    def load_prompts(self, prompts: str | os.PathLike[str] | Prompts | None) -> None:
        """Serve these prompts from the next call on; None returns to the bare backbone.

        After an error, the old prompts are still live.
        """
        if isinstance(prompts, Prompts):  # decoded again, to own a copy that is known to fit
            prompts = Prompts.decode(prompts.content, "The set of prompts", self.bundle)
        elif prompts is not None:
            prompts = Prompts.load(prompts, self.bundle)
        self._live = _Live(prompts, engine_inputs(self.bundle, prompts))

    def __call__(self, images: ImageLike | Iterable[ImageLike]) -> np.ndarray:
        """Embed paths, PIL images or RGB arrays as float32 (n, width), one row each, in order."""
        # A swap replaces this one reference, so all rows of a call share one set of prompts.
        inputs = self._live.inputs
        architecture = self.bundle.architecture
        pixels = (to_pixels(open_image(image), architecture) for image in _each(images))
        rows = [np.empty((0, self.width), np.float32)]
        while batch := list(itertools.islice(pixels, self._batch_size)):
            rows.append(self._engine.run(np.stack(batch), inputs))
        features = np.concatenate(rows)
        lengths = np.linalg.norm(features, axis=1, keepdims=True)
        return features / np.maximum(lengths, np.finfo(np.float32).tiny)


def _each(images: ImageLike | Iterable[ImageLike]) -> Iterable[ImageLike]:
    if isinstance(images, np.ndarray):
        return images if images.ndim == 4 else [images]
    if isinstance(images, str | bytes | os.PathLike | Image.Image) or not isinstance(
        images, Iterable
    ):
        return [images]
    return images
