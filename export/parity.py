"""The check that a written graph computes what the torch network does."""

from pathlib import Path

import numpy as np
import torch
from torch import nn

from fedprompt.core.architecture import Architecture
from fedprompt.core.errors import FedPromptError
from fedprompt.core.records import Record
from fedprompt.core.seeding import seeded_rng
from fedprompt.engines import open_engine
from fedprompt.methods.base import Method

MAX_RELATIVE_ERROR = 1e-3


def check_parity(
    graph: Path, network: nn.Module, architecture: Architecture, method: Method, options: Record
) -> float:
    """Return the worst relative error of any feature, or refuse the graph.

    No input and no batch size here was seen in tracing, so whatever was baked in shows.
    """
    rng, engine = seeded_rng("parity"), open_engine(graph, "cpu")
    errors = []
    for batch in (1, 3):
        images = rng.integers(256, size=(batch, *architecture.size, 3), dtype=np.uint8)
        tensors = {
            name: rng.standard_normal(shape, dtype=np.float32)
            for name, shape in method.shapes(architecture, options).items()
        }
        inputs = method.engine_inputs(architecture, options, tensors)
        with torch.no_grad():
            expected = network(torch.tensor(images), *map(torch.tensor, inputs.values())).numpy()
        difference = engine.run(images, inputs) - expected
        errors += list(np.linalg.norm(difference, axis=1) / np.linalg.norm(expected, axis=1))
    worst = float(np.max(errors))
    if not worst <= MAX_RELATIVE_ERROR:
        raise FedPromptError(
            f"The ONNX graph disagrees with torch: relative error {worst:.1e}, where "
            f"{MAX_RELATIVE_ERROR:.0e} is allowed. No bundle was written. Check that the "
            "backbone's weights are finite, or try other releases of torch and onnxruntime."
        )
    return worst
