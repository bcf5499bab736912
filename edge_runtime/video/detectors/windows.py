"""Running the default detector on a part of its input, at a cost in proportion to that part.

It is made of convolutions, and gives rows for each cell of one grid. So a window of whole cells
gives the rows of those cells, much as the whole input would.
"""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from fedprompt.engines import ENGINES
from fedprompt.engines.base import Graph
from fedprompt.formats.free_size import ROWS, with_free_size
from fedprompt.formats.tensorfile import Tensors

_CELL = 16  # pixels
_MARGIN = 40  # pixels of background, without which boxes at the edge shift
_STEP = 2  # cells, between the sizes of windows. An engine prepares each size when it first comes.


class Windows:
    """The detector's graph with a free height and width, on an engine for the CPU."""

    def __init__(self, whole: Graph, engine: str, threads: int) -> None:
        ((self._name, images),) = whole.inputs.items()
        (rows,) = whole.outputs.values()
        self._grid = np.array(images.shape[2:]) // _CELL
        self._rows = np.arange(rows.shape[2]).reshape(*self._grid, -1)
        with tempfile.TemporaryDirectory() as folder:
            path = with_free_size(whole.path, Path(folder, whole.path.name), self._rows.size)
            self._engine = ENGINES[engine](replace(whole, path=path), threads)

    def __call__(self, image: np.ndarray, box: np.ndarray) -> Tensors:
        """The outputs for the part of (3, H, W) round a box: left, top, right, bottom."""
        top, left, bottom, right = self._cells_round(box)
        pixels = image[None, :, top * _CELL : bottom * _CELL, left * _CELL : right * _CELL]
        inputs = {
            self._name: np.ascontiguousarray(pixels),
            ROWS: self._rows[top:bottom, left:right].ravel(),
        }
        return {name: own[0] for name, own in self._engine.run_all(inputs).items()}

    def _cells_round(self, box: np.ndarray) -> tuple[int, ...]:
        """Top, left, bottom and right, within the grid."""
        first, last = (box[1::-1] - _MARGIN) / _CELL, (box[:1:-1] + _MARGIN) / _CELL
        first, last = np.floor(first).clip(0), np.minimum(np.ceil(last), self._grid)
        size = np.minimum(np.ceil((last - first) / _STEP).clip(1) * _STEP, self._grid)
        start = ((first + last - size) // 2).clip(0, self._grid - size)
        return tuple(map(int, (*start, *(start + size))))
