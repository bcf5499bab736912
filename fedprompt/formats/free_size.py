"""A converted SSD with one grid of priors, rewritten to take images of any height and width."""

from pathlib import Path

import onnx
from onnx import TensorProto, helper, numpy_helper

ROWS = "rows"  # the new input: which priors of the whole grid the image covers


def with_free_size(source: Path, target: Path, priors: int) -> Path:
    """Tables that have a row for each prior then give only the rows that are asked for."""
    model = onnx.load(source)
    graph = model.graph
    for axis, name in zip(graph.input[0].type.tensor_type.shape.dim[2:], "hw", strict=True):
        axis.dim_param = name
    graph.input.append(helper.make_tensor_value_info(ROWS, TensorProto.INT64, ["n"]))
    graph.output[0].type.tensor_type.ClearField("shape")
    del graph.value_info[:]
    shapes = {node.input[1] for node in graph.node if node.op_type == "Reshape"}
    for tensor in graph.initializer:
        if tensor.name in shapes:
            shape = numpy_helper.to_array(tensor).copy()
            shape[shape.argmax()] = -1
            tensor.CopyFrom(numpy_helper.from_array(shape, tensor.name))
        elif priors in tensor.dims:
            wanted, tensor.name = tensor.name, f"{tensor.name}/all"
            axis = list(tensor.dims).index(priors)
            gather = helper.make_node("Gather", [tensor.name, ROWS], [wanted], axis=axis)
            graph.node.insert(0, gather)
    onnx.save(model, target)
    return target
