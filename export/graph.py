"""Tracing a network to ONNX, with prompts and mask as inputs and the batch as the one free axis."""

import hashlib
import warnings
from pathlib import Path

import onnx
import torch
from torch import nn

from fedprompt.core.architecture import Architecture
from fedprompt.core.tensorfile import Tensors

# The first opset with LayerNormalization as one node, and the last that TensorRT 8.6 parses.
OPSET = 17
IR_VERSION = 8
_OUTPUT = "features"
_TRACED_BATCH = 2  # tracing with one image would freeze the axis


def write_graph(
    network: nn.Module, architecture: Architecture, inputs: Tensors, path: Path
) -> None:
    images = torch.zeros(_TRACED_BATCH, *architecture.size, 3, dtype=torch.uint8)
    with warnings.catch_warnings():
        # The newer exporter cannot be relied on for opset 17, and the sizes traced are fixed.
        warnings.simplefilter("ignore", DeprecationWarning)
        warnings.simplefilter("ignore", torch.jit.TracerWarning)
        torch.onnx.export(
            network,
            (images, *map(torch.tensor, inputs.values())),
            str(path),
            input_names=["images", *inputs],
            output_names=[_OUTPUT],
            dynamic_axes={"images": {0: "batch"}, _OUTPUT: {0: "batch"}},
            opset_version=OPSET,
            dynamo=False,
        )
    model = onnx.load(path)
    _share_equal_weights(model.graph)
    model.ir_version = IR_VERSION
    model.graph.output[0].type.tensor_type.shape.dim[1].dim_value = architecture.embedding_width
    onnx.save(model, path)
    onnx.checker.check_model(path)


def _share_equal_weights(graph: onnx.GraphProto) -> None:
    """The exporter stores the key and value weights twice: for the tokens and for the prompts."""
    first_named: dict[bytes, str] = {}
    renamed: dict[str, str] = {}
    for index in reversed(range(len(graph.initializer))):
        tensor = graph.initializer[index]
        form = f"{tensor.data_type}{list(tensor.dims)}".encode()
        key = form + hashlib.sha256(onnx.numpy_helper.to_array(tensor).tobytes()).digest()
        if first_named.setdefault(key, tensor.name) != tensor.name:
            renamed[tensor.name] = first_named[key]
            del graph.initializer[index]
    for node in graph.node:
        node.input[:] = [renamed.get(name, name) for name in node.input]
