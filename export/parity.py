"""The check that a written graph computes what the torch network does."""

from pathlib import Path

import numpy as np
import torch

from fedprompt.core.errors import FedPromptError
from fedprompt.engines import open_engine
from fedprompt.export.graph import Graph

MAX_RELATIVE_ERROR = 1e-3


def check_parity(graph: Graph, path: Path) -> float:
    """Return the worst relative error of any feature, or refuse the file.

    The probes were not seen in tracing, so whatever was baked in shows.
    """
    engine, errors = open_engine(path, "cpu"), []
    for inputs in graph.probes:
        with torch.no_grad():
            expected = graph.network(*map(torch.tensor, inputs.values())).numpy()
        difference = np.linalg.norm(engine.run(inputs) - expected, axis=-1)
        errors.append(np.max(difference / np.linalg.norm(expected, axis=-1)))
    worst = float(np.max(errors))
    if not worst <= MAX_RELATIVE_ERROR:
        raise FedPromptError(
            f"{path.name} disagrees with torch: relative error {worst:.1e}, where "
            f"{MAX_RELATIVE_ERROR:.0e} is allowed. No bundle was written. Check that the "
            "backbone's weights are finite, or try other releases of torch and onnxruntime."
        )
    return worst
