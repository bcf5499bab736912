"""A finished model's ONNX graph, run in torch so that its prompts get a gradient.

It knows the operators of convolutional ReID models, in their usual forms. So a caller must check it
against the bundle's reference outputs.
"""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import onnx
import torch
import torch.nn.functional as F
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor

from fedprompt.formats.reference import FEATURES, IMAGES, PROMPTS

_INDEX_TYPES = (TensorProto.INT32, TensorProto.INT64)

_PLAIN: dict[str, Callable[..., Tensor]] = {
    "Add": torch.add,
    "Div": torch.div,
    "Identity": lambda x: x,
    "MatMul": torch.matmul,
    "Mul": torch.mul,
    "Pow": torch.pow,
    "Relu": torch.relu,
    "Sigmoid": torch.sigmoid,
    "Sqrt": torch.sqrt,
    "Sub": torch.sub,
}


class GraphNetwork:
    """Takes uint8 images (B, H, W, 3) and prompts, and gives features. All is in float32."""

    def __init__(self, path: Path, processor: str) -> None:
        graph = onnx.load(path).graph
        self.tensor = partial(torch.tensor, device=processor)
        self._constants = {own.name: self._constant(own) for own in graph.initializer}
        self._nodes = []
        for node in graph.node:
            attributes = {own.name: helper.get_attribute_value(own) for own in node.attribute}
            if node.op_type == "Constant":
                self._constants[node.output[0]] = self._constant(attributes["value"])
            else:
                self._nodes.append((node.op_type, list(node.input), list(node.output), attributes))
        self._last_reader = {name: at for at, node in enumerate(self._nodes) for name in node[1]}

    def __call__(self, images: Tensor, prompts: Tensor) -> Tensor:
        values = self._constants | {IMAGES: images, PROMPTS: prompts}
        for at, (operator, inputs, outputs, attributes) in enumerate(self._nodes):
            found = _apply(operator, [values.get(name) for name in inputs], attributes)
            values.update(
                zip(outputs, [found] if isinstance(found, Tensor) else found, strict=True)
            )
            for name in inputs:
                if self._last_reader[name] == at:
                    values.pop(name, None)
        return values[FEATURES]

    def _constant(self, stored: TensorProto) -> Tensor:
        tensor = self.tensor(numpy_helper.to_array(stored))
        return tensor.float() if tensor.is_floating_point() else tensor


def _apply(operator: str, inputs: list[Any], given: dict[str, Any]) -> Tensor | Sequence[Tensor]:
    x, *others = inputs

    def listed(name: str, position: int, default: Any = None) -> Any:
        """What early opsets have as an attribute, later ones have as an input."""
        is_input = position < len(inputs) and inputs[position] is not None
        return inputs[position].tolist() if is_input else given.get(name, default)

    strides, pads = given.get("strides", 1), given.get("pads", [0, 0])[:2]
    window = given.get("kernel_shape", 1), strides, pads
    ceils, epsilon = bool(given.get("ceil_mode")), given.get("epsilon", 1e-5)
    match operator:
        case "AveragePool":
            return F.avg_pool2d(x, *window, ceils, bool(given.get("count_include_pad")))
        case "BatchNormalization":
            return F.batch_norm(x, others[2], others[3], others[0], others[1], eps=epsilon)
        case "Cast":
            return x.long() if given["to"] in _INDEX_TYPES else x.float()
        case "Clip":
            return x.clamp(listed("min", 1), listed("max", 2))
        case "Concat":
            return torch.cat(inputs, given["axis"])
        case "Conv":
            bias = others[1] if len(others) > 1 else None
            dilations, groups = given.get("dilations", 1), given.get("group", 1)
            return F.conv2d(x, others[0], bias, strides, pads, dilations, groups)
        case "Flatten":
            return x.flatten(1)
        case "Gather":
            return x[(slice(None),) * given.get("axis", 0) + (others[0],)]
        case "Gemm":
            return F.linear(x, others[0] if given.get("transB") else others[0].T, *others[1:])
        case "GlobalAveragePool":
            return x.mean((2, 3), keepdim=True)
        case "InstanceNormalization":
            return F.instance_norm(x, weight=others[0], bias=others[1], eps=epsilon)
        case "LeakyRelu":
            return F.leaky_relu(x, given.get("alpha", 0.01))
        case "MaxPool":
            return F.max_pool2d(x, *window, ceil_mode=ceils)
        case "Pad":
            amounts = listed("pads", 1)
            return F.pad(
                x, [n for axis in reversed(range(x.ndim)) for n in amounts[axis :: x.ndim]]
            )
        case "ReduceMean":
            return x.mean(listed("axes", 1), keepdim=bool(given.get("keepdims", 1)))
        case "Reshape":
            return x.reshape([n or x.shape[axis] for axis, n in enumerate(listed("shape", 1))])
        case "Shape":
            return torch.tensor(x.shape, device=x.device)
        case "Slice":
            starts, ends = listed("starts", 1), listed("ends", 2)
            axes = listed("axes", 3, range(len(starts)))
            for axis, start, end in zip(axes, starts, ends, strict=True):
                x = x.movedim(axis, 0)[start:end].movedim(0, axis)
            return x
        case "Split":
            return x.split(listed("split", 1), given.get("axis", 0))
        case "Squeeze":
            return x.squeeze(listed("axes", 1))
        case "Transpose":
            return x.permute(given["perm"])
        case "Unsqueeze":
            for axis in sorted(listed("axes", 1)):
                x = x.unsqueeze(axis)
            return x
    if operator not in _PLAIN:
        raise NotImplementedError(f"it has the operator {operator}")
    return _PLAIN[operator](*inputs)
