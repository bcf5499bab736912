"""Projecting prompts to keys and values once a swap, rather than once a call."""

import weakref

import numpy as np

from fedprompt.engines.base import Engine
from fedprompt.formats.reference import PROMPTS
from fedprompt.formats.tensorfile import Tensors
from fedprompt.formats.views import PROJECTED


class ProjectingEngine(Engine):
    """Runs a graph as its two views. The first call with new prompts projects them."""

    def __init__(self, for_prompts: Engine, for_images: Engine) -> None:
        self.for_images = for_images
        self.description = for_images.description
        self._for_prompts = for_prompts
        # By the prompts' id, for as long as they exist: a candidate is tried beside the live ones.
        self._projected: dict[int, np.ndarray] = {}

    def run_all(self, inputs: Tensors) -> Tensors:
        others = {name: array for name, array in inputs.items() if name != PROMPTS}
        return self.for_images.run_all(others | {PROJECTED: self._project(inputs[PROMPTS])})

    def _project(self, prompts: np.ndarray) -> np.ndarray:
        """Without a lock, which tuning could hold at its low priority. Twice does no harm."""
        key = id(prompts)
        if key not in self._projected:
            self._projected[key] = self._for_prompts.run({PROMPTS: prompts[None]})
            weakref.finalize(prompts, _forget, weakref.ref(self), key)
        return self._projected[key]


def _forget(engine: "weakref.ref[ProjectingEngine]", key: int) -> None:
    if alive := engine():
        alive._projected.pop(key, None)
