"""Tracing a network to ONNX. Prompts and masks are inputs, never constants."""

import copy
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import onnx
import torch
from torch import Tensor, nn

from fedprompt.core.architecture import BLOCKED
from fedprompt.export.quantise import quantise
from fedprompt.export.rotation import Rotated
from fedprompt.formats.bundle import Precision
from fedprompt.formats.reference import FEATURES, PROMPTS
from fedprompt.formats.tensorfile import Tensors
from fedprompt.methods.classifying.networks import Unprompted
from fedprompt.model.vit import VisionTransformer, narrow

# The first opset with LayerNormalization as one node, and the last that TensorRT 8.6 parses.
OPSET = 17
IR_VERSION = 8
_KEY_MULTIPLE = 8  # 16 bytes in float16


@dataclass(frozen=True, kw_only=True)
class Graph:
    network: nn.Module
    traced: Tensors  # inputs in the network's order; a free axis of length 1 would be frozen
    free_axes: Mapping[str, Mapping[int, str]]
    probes: list[Tensors]  # other values, and other lengths of the free axes, for the parity check


def write_graph(graph: Graph, path: Path, precision: Precision) -> None:
    network = _prepared(graph, precision)
    inputs = tuple(map(torch.tensor, graph.traced.values()))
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
        quantise(model.graph, is_rotated=isinstance(network, Rotated))
    _turn_keys_in_two_steps(model.graph)
    onnx.save(model, path)
    onnx.checker.check_model(path)


class _AlignedKeys(nn.Module):
    """Adds prompts that nothing reads, until the keys are a number that tensor cores take."""

    def __init__(self, backbone: VisionTransformer) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(
        self, images: Tensor, prompts: Tensor, mask: Tensor, adapters: Tensor | None = None
    ) -> Tensor:
        depth, _, width = map(int, prompts.shape)
        _, tokens, keys = map(int, mask.shape)
        if missing := -keys % _KEY_MULTIPLE:
            prompts = torch.cat([prompts, torch.zeros(depth, missing, width)], dim=1)
            mask = torch.cat([mask, torch.full((1, tokens, missing), BLOCKED)], dim=2)
        return self.backbone(images, prompts, mask.half(), adapters)


def _prepared(graph: Graph, precision: Precision) -> nn.Module:
    """The network in the form that is fastest in this precision. The graph's own is not changed."""
    network = graph.network.backbone if isinstance(graph.network, Unprompted) else graph.network
    if precision == "fp16":
        network = copy.deepcopy(network)
        narrow(network, torch.float16)
        if isinstance(network, VisionTransformer) and PROMPTS in graph.traced:
            return _AlignedKeys(network)
    if precision == "int8" and isinstance(network, VisionTransformer):
        return Rotated(network)
    return network


def _turn_keys_in_two_steps(graph: onnx.GraphProto) -> None:
    """Split by heads, then transpose. OpenVINO fuses attention whole only in this form."""
    nodes = []
    for node in graph.node:
        nodes.append(node)
        if node.op_type == "Transpose" and node.attribute[0].ints == [0, 2, 3, 1]:
            turned = node.output[0]
            node.output[0] = f"{turned}/heads"
            node.attribute[0].ints[:] = [0, 2, 1, 3]
            nodes.append(
                onnx.helper.make_node("Transpose", node.output, [turned], perm=[0, 1, 3, 2])
            )
    del graph.node[:]
    graph.node.extend(nodes)
