"""Turning a caller's images into batches of pixels for an engine."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from fedprompt.core.architecture import ImageModel
from fedprompt.core.images import ImageLike, open_image, to_pixels
from fedprompt.engines.base import niceness


class Batcher:
    """Resizes images on the caller's thread, or with `workers` above 1, on several.

    A GPU embeds a crop sooner than one core resizes it. So workers resize a batch together, and
    the next one while the engine runs.
    """

    def __init__(self, model: ImageModel, size: int, workers: int) -> None:
        self._model = model
        self._size = size
        self._workers = workers
        self._pools: dict[int, ThreadPoolExecutor] = {}  # by priority, which their threads inherit

    def __call__(self, images: Iterable[ImageLike]) -> Iterator[np.ndarray]:
        pixels = self._resized(images)
        while batch := list(itertools.islice(pixels, self._size)):
            yield np.stack(batch)

    def _resized(self, images: Iterable[ImageLike]) -> Iterator[np.ndarray]:
        if self._workers < 2:
            yield from (to_pixels(open_image(image), self._model) for image in images)
            return
        if (priority := niceness()) not in self._pools:
            self._pools[priority] = ThreadPoolExecutor(self._workers, "resizing")
        under_way = deque[Future[np.ndarray]]()
        for image in images:
            own = open_image(image).copy()  # the caller may reuse its buffer for the next
            under_way.append(self._pools[priority].submit(to_pixels, own, self._model))
            if len(under_way) > self._size:
                yield under_way.popleft().result()
        yield from (future.result() for future in under_way)
