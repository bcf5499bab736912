"""Rewriting a graph's linear layers to int8, in standard operators and with no calibration data.

Each token is scaled by its own peak. So nothing is ever clipped, an embedding does not depend
on its batch, and prompts tuned later cannot leave a range that was fixed at export.
"""

import numpy as np
import onnx
from onnx import helper, numpy_helper

_LEVELS = 127
_SMALLEST_PEAK = 1e-12


def quantise_weight(weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From (inputs, outputs) to int8 and a scale for each output.

    Without VNNI, x86 adds the products of two neighbouring inputs in 16 bits, which saturate
    unless the two weights add up to 128 or less. Bounding those sums loses less than 7 bits would.
    """
    pairs = np.pad(weight, ((0, len(weight) % 2), (0, 0))).reshape(-1, 2, weight.shape[1])
    peak = np.maximum(np.abs(weight).max(0), np.abs(pairs.sum(1)).max(0))
    scale = np.maximum(peak, _SMALLEST_PEAK) / _LEVELS
    return np.round(weight / scale).astype(np.int8), scale


def quantise(graph: onnx.GraphProto) -> None:
    """Change, in place, every MatMul with a stored weight."""
    stored = {tensor.name: tensor for tensor in graph.initializer}
    aliases = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "Identity"}
    writer = _Writer()
    for node in graph.node:
        name = aliases.get(node.input[1], node.input[1]) if node.op_type == "MatMul" else ""
        if name in stored:
            writer.linear(node.input[0], stored[name], node.output[0])
        else:
            writer.nodes.append(node)
    replaced = writer.weights.keys()
    nodes = [n for n in writer.nodes if n.op_type != "Identity" or n.input[0] not in replaced]
    kept = [tensor for name, tensor in stored.items() if name not in replaced]
    del graph.node[:], graph.initializer[:]
    graph.node.extend(nodes)
    graph.initializer.extend(kept + writer.constants)


class _Writer:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.weights: dict[str, list[str]] = {}
        self._tokens: dict[str, tuple[str, str]] = {}  # query, key and value share theirs
        self._grid = self._store(np.float32(1 / _LEVELS)), self._store(np.uint8(_LEVELS + 1))
        self._smallest_peak = self._store(np.float32(_SMALLEST_PEAK))

    def linear(self, tokens: str, weight: onnx.TensorProto, output: str) -> None:
        if weight.name not in self.weights:
            parts = quantise_weight(numpy_helper.to_array(weight))
            self.weights[weight.name] = [self._store(part) for part in parts]
        if tokens not in self._tokens:
            self._tokens[tokens] = self._quantise_tokens(tokens)
        levels, peak = self._tokens[tokens]
        # Engines fuse these three into one integer product, given a set of their own for each.
        product = self._add(
            "MatMul",
            self._add("DequantizeLinear", levels, *self._grid),
            self._add("DequantizeLinear", *self.weights[weight.name], axis=1),
        )
        self.nodes.append(helper.make_node("Mul", [product, peak], [output]))

    def _quantise_tokens(self, tokens: str) -> tuple[str, str]:
        highest, lowest = (self._add(op, tokens, axes=[-1]) for op in ("ReduceMax", "ReduceMin"))
        peak = self._add("Max", highest, self._add("Neg", lowest), self._smallest_peak)
        scaled = self._add("Mul", tokens, self._add("Reciprocal", peak))
        return self._add("QuantizeLinear", scaled, *self._grid), peak

    def _add(self, operator: str, *inputs: str, **attributes: object) -> str:
        name = f"int8/{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))  # type: ignore[arg-type]
        return name

    def _store(self, value: np.ndarray | np.generic) -> str:
        name = f"int8/constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name
