"""Give ONNX files to NVIDIA's own parser and builder, as a device would. It needs no GPU.

pip install tensorrt-rtx-cu13, then: python -m tests.support.build_plans FILE...
"""

import sys
import time
from pathlib import Path

import numpy as np
import onnx

from fedprompt import FedPromptError
from fedprompt.engines.base import MAX_BATCH, USUAL_BATCH, Batches, Graph


def declared_graph(path):
    """The first input has the batch axis. No other axis may be free."""
    graph = onnx.load(path, load_external_data=False).graph
    weights = {weight.name for weight in graph.initializer}
    shapes = {
        value.name: [axis.dim_value for axis in value.type.tensor_type.shape.dim]
        for value in graph.input
        if value.name not in weights
    }
    images, (batch, *_) = next(iter(shapes.items()))
    return Graph(
        path=path,
        sha256="",
        batches=Batches(batch, batch, batch) if batch else Batches(1, USUAL_BATCH, MAX_BATCH),
        batched=(images,),
        inputs={name: np.empty(shape) for name, shape in shapes.items()},
        outputs={},
    )


def main(paths):
    from fedprompt.engines.tensorrt import plans

    failures = 0
    for path in paths:
        start = time.perf_counter()
        try:
            plan = plans.build(declared_graph(path))
            print(f"built {path}: {len(plan):,} bytes in {time.perf_counter() - start:.1f} s")
        except FedPromptError as error:
            print(f"failed {path}: {error}")
            failures += 1
    return failures


if __name__ == "__main__":
    sys.exit(1 if main(map(Path, sys.argv[1:])) else 0)
