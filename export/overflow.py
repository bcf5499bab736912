"""The check that a mixed-precision graph stays within float16's range.

A CPU runs such a graph in float32, so parity alone would pass one that overflows on a GPU.
"""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

from fedprompt.core.errors import FedPromptError
from fedprompt.engines import open_on_cpu
from fedprompt.formats.tensorfile import Tensors

log = logging.getLogger(__name__)

_LIMIT = float(np.finfo(np.float16).max) / 2  # real images may reach higher than the probes do
_CAN_GROW = ("MatMul", "Add", "Mul", "Cast")


def check_half_range(path: Path, probes: Sequence[Tensors]) -> None:
    model, watched = onnx.shape_inference.infer_shapes(onnx.load(path)), path.with_suffix(".peaks")
    names = _output_peaks(model.graph)
    onnx.save(model, watched, "protobuf")
    engine = open_on_cpu(watched)
    peaks = np.nan_to_num(np.max([engine.run(inputs)[0] for inputs in probes], axis=0), nan=np.inf)
    watched.unlink()
    if (over := np.flatnonzero(peaks > _LIMIT)).size:
        raise FedPromptError(
            f"This backbone does not fit fp16: {names[over[0]]} reaches {peaks[over[0]]:.3g}, "
            f"where {_LIMIT:.0f} is allowed. No bundle was written. Use --precision fp32."
        )
    log.info("The largest float16 value is %.0f, where %.0f is allowed", peaks.max(), _LIMIT)


def _output_peaks(graph: onnx.GraphProto) -> list[str]:
    """Make the output the largest magnitude in each float16 tensor, and return their names."""
    halves = {
        v.name for v in graph.value_info if v.type.tensor_type.elem_type == TensorProto.FLOAT16
    }
    names = [n.output[0] for n in graph.node if n.op_type in _CAN_GROW and n.output[0] in halves]
    for name in names:
        steps = [name, *(f"{name}/{step}" for step in ("wide", "abs", "max", "peak"))]
        graph.node.extend(
            [
                helper.make_node("Cast", steps[:1], steps[1:2], to=TensorProto.FLOAT),
                helper.make_node("Abs", steps[1:2], steps[2:3]),
                helper.make_node("ReduceMax", steps[2:3], steps[3:4], keepdims=0),
                helper.make_node("Flatten", steps[3:4], steps[4:], axis=0),
            ]
        )
    graph.node.append(helper.make_node("Concat", [f"{n}/peak" for n in names], ["peaks"], axis=1))
    del graph.output[:]
    graph.output.append(helper.make_tensor_value_info("peaks", TensorProto.FLOAT, [1, len(names)]))
    return names
