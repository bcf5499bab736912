"""Tracing a network to ONNX, with prompts and mask as inputs and the batch as the one free axis."""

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
    model.ir_version = IR_VERSION
    model.graph.output[0].type.tensor_type.shape.dim[1].dim_value = architecture.embedding_width
    onnx.save(model, path)
    onnx.checker.check_model(path)
