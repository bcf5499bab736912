"""Tracing a network to ONNX. Prompts and masks are inputs, never constants."""

import copy
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import onnx
import torch
from torch import nn

from fedprompt.core.bundle import Precision
from fedprompt.core.reference import FEATURES
from fedprompt.core.tensorfile import Tensors
from fedprompt.export.quantise import quantise
from fedprompt.model.blocks import narrow

# The first opset with LayerNormalization as one node, and the last that TensorRT 8.6 parses.
OPSET = 17
IR_VERSION = 8


@dataclass(frozen=True, kw_only=True)
class Graph:
    network: nn.Module
    traced: Tensors  # inputs in the network's order; a free axis of length 1 would be frozen
    free_axes: Mapping[str, Mapping[int, str]]
    probes: list[Tensors]  # other values, and other lengths of the free axes, for the parity check


def write_graph(graph: Graph, path: Path, precision: Precision) -> None:
    network, inputs = graph.network, tuple(map(torch.tensor, graph.traced.values()))
    if precision == "fp16":
        narrow(network := copy.deepcopy(network), torch.float16)
    with warnings.catch_warnings():
        # The newer exporter cannot be relied on for opset 17, and the sizes traced are fixed.
        warnings.simplefilter("ignore", DeprecationWarning)
        warnings.simplefilter("ignore", torch.jit.TracerWarning)
        torch.onnx.export(
            network.eval(),
            inputs,
            str(path),
            input_names=list(graph.traced),
            output_names=[FEATURES],
            dynamic_axes={**graph.free_axes, FEATURES: {0: "batch"}},
            opset_version=OPSET,
            dynamo=False,
        )
    model = onnx.load(path)
    model.ir_version = IR_VERSION
    fixed_axes = model.graph.output[0].type.tensor_type.shape.dim[1:]
    for axis, length in zip(fixed_axes, graph.network(*inputs).shape[1:], strict=True):
        axis.dim_value = length
    if precision == "int8":
        quantise(model.graph)
    onnx.save(model, path)
    onnx.checker.check_model(path)
