"""Serving embeddings."""

import numpy as np

from fedprompt.core.vectors import unit
from fedprompt.edge_runtime.runner import (
    BundleLike,
    Images,
    Live,
    PromptsLike,
    Runner,
    gather_rows,
    open_bundle,
    read_prompts,
)


class Embedder(Runner):
    """Turns images into unit vectors. Every method is safe to call from any thread.

    Without `prompts`, it gives the backbone's own output.
    """

    def __init__(
        self,
        bundle: BundleLike,
        prompts: PromptsLike = None,
        *,
        engine: str = "auto",
        threads: int | None = None,
        batch_size: int = 8,
    ) -> None:
        opened = open_bundle(bundle)
        first = Live(prompts=read_prompts(prompts, opened))
        super().__init__(opened, first, engine, threads, batch_size)

    @property
    def width(self) -> int:
        return self.bundle.architecture.embedding_width

    def __call__(self, images: Images) -> np.ndarray:
        """Embed paths, PIL images or RGB arrays as float32 (n, width), one row each, in order."""
        # A graph that gives a feature for every patch gives the image's own first.
        rows = (f[:, 0] if f.ndim == 3 else f for f in self._run(images, self._live))
        return gather_rows(map(unit, rows), self.width)
