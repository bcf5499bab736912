"""Rewriting the blocks' linear layers to int8, in standard operators and with no calibration data.

A rotated norm's output has a fixed range. Any other token is scaled by its own peak. So an
embedding does not depend on its batch, and prompts tuned later cannot leave a range.
"""

from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from fedprompt.formats.reference import IMAGES

_LEVELS = 127
_SMALLEST_PEAK = 1e-12
_NORMED_RANGE = 4.0  # in standard deviations: about where clipping and rounding cost the least
_LOWEST_ACTIVATION = -0.171  # no form of GELU goes below this


class _Grid(NamedTuple):
    """Values up to `top` as uint8, with `zero` levels left for those below 0."""

    name: str
    top: float
    zero: int

    def constants(self, *, signed: bool) -> list[onnx.TensorProto]:
        """The scale and the zero point. A signed grid is symmetric, as TensorRT requires."""
        step = self.top / (_LEVELS if signed else 255 - self.zero)
        zero = np.int8(0) if signed else np.uint8(self.zero)
        values = np.float32(step), zero
        return [
            numpy_helper.from_array(np.asarray(v), n)
            for v, n in zip(values, self.inputs, strict=True)
        ]

    @property
    def inputs(self) -> tuple[str, str]:
        return f"int8/{self.name}_step", f"int8/{self.name}_zero"


_NORMED = _Grid("normed", _NORMED_RANGE, 128)
_ANY = _Grid("any", 1, 128)
_ACTIVATED = _Grid("activated", 1, 32)
_GRIDS = (_NORMED, _ANY, _ACTIVATED)


def quantise_weight(weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From (inputs, outputs) to int8 and a scale for each output.

    Without VNNI, x86 adds the products of two neighbouring inputs in 16 bits, which saturate
    unless the two weights add up to 128 or less. Bounding those sums loses less than 7 bits would.
    """
    pairs = np.pad(weight, ((0, len(weight) % 2), (0, 0))).reshape(-1, 2, weight.shape[1])
    peak = np.maximum(np.abs(weight).max(0), np.abs(pairs.sum(1)).max(0))
    scale = np.maximum(peak, _SMALLEST_PEAK) / _LEVELS
    return np.round(weight / scale).astype(np.int8), scale


def quantise(graph: onnx.GraphProto, *, is_rotated: bool = False) -> None:
    """Change, in place, every MatMul of a block that has a stored weight, but an adapter's."""
    stored = {tensor.name: tensor for tensor in graph.initializer}
    aliases = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "Identity"}
    writer = _Writer()
    from_images = {IMAGES}
    for node in graph.node:
        if from_images.intersection(node.input):
            from_images.update(node.output)
        is_product = node.op_type == "MatMul" and "/blocks." in node.name
        is_product &= "/adapter" not in node.name
        name = aliases.get(node.input[1], node.input[1]) if is_product else ""
        if name in stored:
            # Prompts keep a scale of their own, or ONNX Runtime would multiply them as floats.
            grid = _grid_of(node, is_rotated and node.input[0] in from_images)
            writer.linear(node.input[0], grid, stored[name], node.output[0])
        else:
            writer.nodes.append(node)
    replaced = writer.weights.keys()
    nodes = [n for n in writer.nodes if n.op_type != "Identity" or n.input[0] not in replaced]
    kept = [tensor for name, tensor in stored.items() if name not in replaced]
    grids = [c for grid in _GRIDS if grid in writer.grids for c in grid.constants(signed=False)]
    del graph.node[:], graph.initializer[:]
    graph.node.extend(nodes)
    graph.initializer.extend(kept + writer.constants + grids)


def make_signed(graph: onnx.GraphProto) -> None:
    """Change a quantised graph's tokens, in place, from the uint8 of CPUs to the int8 of GPUs."""
    signed = {tensor.name: tensor for grid in _GRIDS for tensor in grid.constants(signed=True)}
    for tensor in graph.initializer:
        if tensor.name in signed:
            tensor.CopyFrom(signed[tensor.name])


def _grid_of(product: onnx.NodeProto, is_rotated: bool) -> _Grid:
    """For the input of a layer, which the node is named after."""
    if "/mlp_out" in product.name:
        return _ACTIVATED
    return _NORMED if is_rotated and "/out" not in product.name else _ANY


class _Writer:
    """Collects the nodes and constants of a quantised graph."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.grids: set[_Grid] = set()
        self.weights: dict[str, list[str]] = {}
        self._tokens: dict[str, tuple[str, str | None]] = {}  # query, key and value share theirs

    def linear(self, tokens: str, grid: _Grid, weight: onnx.TensorProto, output: str) -> None:
        if weight.name not in self.weights:
            parts = quantise_weight(numpy_helper.to_array(weight))
            self.weights[weight.name] = [self._store(part) for part in parts]
        if tokens not in self._tokens:
            self._tokens[tokens] = self._quantise_tokens(tokens, grid)
        levels, peak = self._tokens[tokens]
        # Engines fuse these three into one integer product, given a set of their own for each.
        product = self._add(
            "MatMul",
            self._add("DequantizeLinear", levels, *grid.inputs),
            self._add("DequantizeLinear", *self.weights[weight.name], axis=1),
        )
        if peak:
            self._add("Mul", product, peak)
        self.nodes[-1].output[0] = output

    def _quantise_tokens(self, tokens: str, grid: _Grid) -> tuple[str, str | None]:
        """Their levels, and the peaks that they were divided by, if they were."""
        self.grids.add(grid)
        if grid is _NORMED:
            return self._add("QuantizeLinear", tokens, *grid.inputs), None
        bounds = [self._add("ReduceMax", tokens, axes=[-1])]
        if grid is _ACTIVATED:
            least_peak = -_LOWEST_ACTIVATION * (255 - grid.zero) / grid.zero
        else:
            least_peak = _SMALLEST_PEAK
            bounds.append(self._add("Neg", self._add("ReduceMin", tokens, axes=[-1])))
        peak = self._add("Max", *bounds, self._store(np.float32(least_peak)))
        scaled = self._add("Mul", tokens, self._add("Reciprocal", peak))
        return self._add("QuantizeLinear", scaled, *grid.inputs), peak

    def _add(self, operator: str, *inputs: str, **attributes: object) -> str:
        name = f"int8/{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))  # type: ignore[arg-type]
        return name

    def _store(self, value: np.ndarray | np.generic) -> str:
        name = f"int8/constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name
