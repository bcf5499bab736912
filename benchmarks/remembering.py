"""Running many scenes of the same crops, at the cost of embedding them once."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fedprompt.core.images import open_image
from fedprompt.diagnostics.scenes.plan import Pass
from fedprompt.edge_runtime import Embedder, Gallery
from fedprompt.edge_runtime.crops.embedding import spread, version_of
from fedprompt.edge_runtime.inference.runner import Images, each_image
from fedprompt.protocol.tracks import FIRST_CROPS, Sighting


class RememberingEmbedder(Embedder):
    """Embeds a picture only once with each set of prompts."""

    def __init__(self, bundle: Path, threads: int | None) -> None:
        super().__init__(bundle, threads=threads)
        self._known: dict[tuple[str, bytes], np.ndarray] = {}

    def __call__(self, images: Images, *, hidden: object = None) -> np.ndarray:
        opened = [open_image(image) for image in each_image(images)]
        keys = [(version_of(self), hashlib.sha256(one.tobytes()).digest()) for one in opened]
        new = {key: one for key, one in zip(keys, opened, strict=True) if key not in self._known}
        self._known.update(zip(new, super().__call__(new.values()), strict=True))
        return np.reshape([self._known[key] for key in keys], (len(keys), self.width))


def identify(gallery: Gallery, one: Pass, began: float = 0.0) -> Sighting:
    crops = [crop.open() for crop in spread(one.crops, FIRST_CROPS)]
    return gallery.identify(crops, one.camera, start=began + one.start, end=began + one.end)


def by_end(passes: Sequence[Pass]) -> list[Pass]:
    return sorted(passes, key=lambda one: one.end)
