"""The check that a written graph computes what the torch network does."""

from dataclasses import replace
from pathlib import Path

import torch

from fedprompt.core.errors import FedPromptError
from fedprompt.engines import open_on_cpu
from fedprompt.export.graph import Graph
from fedprompt.export.overflow import check_half_range
from fedprompt.formats.bundle import Precision
from fedprompt.formats.reference import Reference

# Relative errors. An engine is later allowed a multiple of what the export showed, or the least.
_MOST_AT_EXPORT = {"fp32": 1e-3, "fp16": 2e-2, "int8": 0.15}
_LEAST_AT_LOAD = {"fp32": 2e-3, "fp16": 3e-2, "int8": 3e-2}
_MARGIN_AT_LOAD = 2


def check_parity(graph: Graph, path: Path, precision: Precision) -> tuple[float, list[Reference]]:
    """Return the worst relative error and references to check engines by, or refuse the file.

    The probes were not seen in tracing, so whatever was baked in shows.
    """
    if precision == "fp16":
        check_half_range(path, graph.probes)
    engine, allowed = open_on_cpu(path), _MOST_AT_EXPORT[precision]
    references = []
    for inputs in graph.probes:
        with torch.no_grad():
            features = graph.network(*map(torch.tensor, inputs.values())).numpy()
        references.append(Reference(inputs=inputs, features=features, tolerance=allowed))
    errors = [reference.error_of(engine.run) for reference in references]
    worst = max(errors)
    if not worst <= allowed:
        other = "other releases of torch and onnxruntime" if precision == "fp32" else "fp32"
        raise FedPromptError(
            f"{path.name} disagrees with torch: relative error {worst:.1e}, where {allowed:.1e} "
            f"is allowed in {precision}. No bundle was written. Check that the backbone's weights "
            f"are finite, or try {other}."
        )
    return worst, [
        replace(reference, tolerance=max(_MARGIN_AT_LOAD * error, _LEAST_AT_LOAD[precision]))
        for reference, error in zip(references, errors, strict=True)
    ]
