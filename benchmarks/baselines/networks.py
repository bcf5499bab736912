"""Networks other than a bundle's, exported to run on the same engines."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import nn

from fedprompt.core.files import sha256_of
from fedprompt.engines import ENGINES
from fedprompt.engines.base import MAX_BATCH, USUAL_BATCH, Batches
from fedprompt.engines.base import Graph as EngineGraph
from fedprompt.export.graph import Graph, write_graph
from fedprompt.formats.reference import FEATURES, IMAGES
from fedprompt.formats.tensorfile import Tensors

Embed = Callable[[np.ndarray], np.ndarray]


class PlainNetwork:
    """An image network in float32. It is spared the normalisation of its input."""

    def __init__(self, network: nn.Module, size: tuple[int, int], path: Path) -> None:
        @cache
        def inputs(batch: int) -> Tensors:
            return {IMAGES: torch.randn(batch, 3, *size).numpy()}

        network.requires_grad_(False).eval()
        traced = Graph(
            network=network, traced=inputs(2), free_axes={IMAGES: {0: "batch"}}, probes=[]
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        write_graph(traced, path, "fp32")
        width = network(torch.zeros(1, 3, *size)).shape[1]
        self._inputs = inputs
        self._graph = EngineGraph(
            path=path,
            sha256=sha256_of(path),
            batches=Batches(1, USUAL_BATCH, MAX_BATCH),
            batched=(IMAGES,),
            inputs=inputs(MAX_BATCH),
            outputs={FEATURES: np.empty((MAX_BATCH, width), np.float32)},
        )

    def on(self, engine: str, threads: int) -> Embed:
        """It runs as many images of its own as it is given."""
        opened = ENGINES[engine](self._graph, threads)
        return lambda pixels: opened.run(self._inputs(len(pixels)))
