"""OpenVINO's IR, rewritten as ONNX so that every engine can run it.

An IR is an XML list of layers, with their weights in a .bin beside it. It states the shape of
every layer's output. So the graph is walked back from its results with shapes taken as stated,
and the layers that only work out shapes are never reached, or give constants.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import onnx
from onnx import helper, numpy_helper

from fedprompt.core.errors import FedPromptError, first_line

_TYPES = {"FP32": "<f4", "FP16": "<f2", "I64": "<i8", "I32": "<i4"}
_SAME_IN_ONNX = {
    "Add": "Add",
    "Convert": "Identity",  # of weights stored as halves, which are all read as float32
    "Divide": "Div",
    "HSwish": "HardSwish",
    "Multiply": "Mul",
    "Power": "Pow",
    "ReLU": "Relu",
    "Result": "Identity",
    "Sigmoid": "Sigmoid",
    "Sqrt": "Sqrt",
    "Subtract": "Sub",
}
_RESHAPES = ("Reshape", "Squeeze", "Unsqueeze")


@dataclass(eq=False)
class _Layer:
    """One output of an operation."""

    name: str
    kind: str
    settings: dict[str, str]
    shape: list[int]
    precision: str
    output: int  # which of the operation's it is
    inputs: list["_Layer"] = field(default_factory=list)

    def numbers(self, key: str, kind: Callable[[str], Any] = int) -> list[Any]:
        return [kind(text) for text in self.settings[key].split(",")]

    def is_set(self, key: str) -> bool:
        return self.settings.get(key, "0").lower() in ("1", "true")

    @property
    def needs(self) -> list["_Layer"]:
        """The inputs whose values count, and not only their shapes."""
        if self.kind in ("PriorBoxClustered", "ShapeOf"):
            return []
        return self.inputs[:1] if self.kind in _RESHAPES else self.inputs


def convert_to_onnx(path: Path, onnx_path: Path) -> Path:
    """For an IR of version 10 or 11 with fixed shapes. `path` is its .xml."""
    weights = path.with_suffix(".bin")
    if not weights.is_file():
        raise FedPromptError(f"{path} needs its weights in {weights}. Copy that file there too.")
    try:
        model = _Converter(weights.read_bytes()).model(_read_results(path))
    except (ElementTree.ParseError, LookupError, ValueError, TypeError, AttributeError) as error:
        raise FedPromptError(
            f"Cannot read {path} as OpenVINO IR: {first_line(error)}. Give the FP32 or FP16 form "
            "of the model, with fixed shapes and with its own .bin, or export it to ONNX."
        ) from error
    onnx_path.write_bytes(model.SerializeToString())
    return onnx_path


def _read_results(path: Path) -> list[_Layer]:
    """The last layers, which lead to all others."""
    net = ElementTree.parse(path).getroot()
    if net.get("version") not in ("10", "11"):
        raise ValueError(f"its version is {net.get('version')}, and not 10 or 11")
    layers = {}  # by the ids of the operation and of its output's port
    inputs = defaultdict[str | None, list[_Layer]](list)
    for element in net.iterfind("layers/layer"):
        settings = {key: text for data in element.iterfind("data") for key, text in data.items()}
        ports = element.findall("output/port") or element.findall("input/port")[:1]
        for output, port in enumerate(ports):
            layers[element.get("id"), port.get("id")] = _Layer(
                name=f"layer{element.get('id')}",
                kind=element.attrib["type"],
                settings=settings,
                shape=[int(side.text or "") for side in port.iterfind("dim")],
                precision=port.get("precision", ""),
                output=output,
                inputs=inputs[element.get("id")],
            )
    if any(side < 0 for layer in layers.values() for side in layer.shape):
        raise ValueError("its shapes are not fixed")
    for edge in sorted(net.iterfind("edges/edge"), key=lambda edge: int(edge.attrib["to-port"])):
        inputs[edge.get("to-layer")].append(layers[edge.get("from-layer"), edge.get("from-port")])
    return [layer for layer in layers.values() if layer.kind == "Result"]


class _Converter:
    """Gathers the ONNX nodes of one graph."""

    def __init__(self, weights: bytes) -> None:
        self._weights = weights
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._values: dict[_Layer, np.ndarray | str] = {}  # a constant, or a tensor's name

    def model(self, results: list[_Layer]) -> onnx.ModelProto:
        needs = {}
        waiting = list(results)
        while waiting:
            if (layer := waiting.pop()) not in needs:
                needs[layer] = layer.needs
                waiting += layer.needs
        for layer in TopologicalSorter(needs).static_order():
            self._values[layer] = self._convert(layer, *(self._values[own] for own in layer.needs))
        inputs = [(layer.name, layer.shape) for layer in needs if layer.kind == "Parameter"]
        graph = helper.make_graph(
            self._nodes,
            "ir",
            [helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, s) for n, s in inputs],
            [helper.make_empty_tensor_value_info(str(self._values[own])) for own in results],
            self._constants,
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        return onnx.shape_inference.infer_shapes(model)

    def _convert(self, layer: _Layer, *inputs: Any) -> np.ndarray | str:
        if layer.output and layer.kind != "Split":
            raise ValueError(f"it uses a later output of a layer of the type {layer.kind}")
        are_constant = all(isinstance(value, np.ndarray) for value in inputs)
        match layer.kind:
            case "Parameter":
                return layer.name
            case "Const":
                return self._stored(layer)
            case "PriorBoxClustered":
                return _prior_boxes(layer)
            case "Convert" | "Reshape" | "Squeeze" | "Unsqueeze" if are_constant:
                return inputs[0].reshape(layer.shape)
            case "Reshape" | "Squeeze" | "Unsqueeze":
                return self._node("Reshape", inputs[0], np.array(layer.shape))
            case "Concat" if are_constant:
                return np.concatenate(inputs, int(layer.settings["axis"]))
            case "Concat" | "SoftMax":
                return self._node(layer.kind.title(), *inputs, axis=int(layer.settings["axis"]))
            case "ShapeOf":
                return np.array(layer.inputs[0].shape, np.int64)
            case "Range" if are_constant:
                return np.arange(*(value.item() for value in inputs))
            case "Split":
                axis = inputs[1].reshape(1)
                start = np.array([layer.output * layer.shape[axis.item()]])
                return self._node("Slice", inputs[0], start, start + layer.shape[axis.item()], axis)
            case "ReduceMean" | "ReduceL2" | "ReduceMax":
                axes, keeps = inputs[1].ravel().tolist(), layer.is_set("keep_dims")
                return self._node(layer.kind, inputs[0], axes=axes, keepdims=keeps)
            case "MVN":
                return self._instance_norm(layer, *inputs)
            case "MatMul":
                return self._product(layer, *inputs)
            case "Transpose":
                return self._node("Transpose", inputs[0], perm=inputs[1].tolist())
            case "Clamp":
                limits = (np.float32(layer.settings[key]) for key in ("min", "max"))
                return self._node("Clip", inputs[0], *limits)
            case "Elu":
                return self._node("Elu", *inputs, alpha=float(layer.settings["alpha"]))
            case "PReLU" if inputs[1].size == 1:  # which engines fuse with a convolution
                return self._node("LeakyRelu", inputs[0], alpha=inputs[1].item())
            case "MaxPool":
                return self._node("MaxPool", *inputs, **_window(layer))
            case "AvgPool":
                counts = not layer.is_set("exclude-pad")
                return self._node(
                    "AveragePool", *inputs, count_include_pad=counts, **_window(layer)
                )
            case "Convolution" | "GroupConvolution":
                image, kernels = inputs
                group = len(kernels) if layer.kind == "GroupConvolution" else 1
                kernels = kernels.reshape(-1, *kernels.shape[-3:])
                return self._node("Conv", image, kernels, group=group, **_window(layer))
            case "DetectionOutput":
                return self._detections(layer, *inputs)
            case kind if kind in _SAME_IN_ONNX:
                return self._node(_SAME_IN_ONNX[kind], *inputs)
        raise ValueError(f"its layers of the type {layer.kind} are not supported")

    def _stored(self, layer: _Layer) -> np.ndarray:
        start = int(layer.settings["offset"])
        content = self._weights[start : start + int(layer.settings["size"])]
        array = np.frombuffer(content, _TYPES[layer.precision]).reshape(layer.shape)
        return array.astype(np.float32 if array.dtype.kind == "f" else np.int64)

    def _instance_norm(self, layer: _Layer, image: str, axes: np.ndarray | None = None) -> str:
        rank = len(layer.shape)
        if axes is None:
            is_per_channel = not layer.is_set("across_channels")
        else:
            is_inside = layer.settings["eps_mode"].upper() == "INSIDE_SQRT"
            is_per_channel = is_inside and sorted(axes.ravel() % rank) == list(range(2, rank))
        if not (is_per_channel and layer.is_set("normalize_variance")):
            raise ValueError("one of its MVN layers is not an instance norm")
        ones = np.ones(layer.shape[1], np.float32)
        epsilon = float(layer.settings["eps"])
        return self._node("InstanceNormalization", image, ones, 0 * ones, epsilon=epsilon)

    def _product(self, layer: _Layer, *factors: Any) -> str:
        def turned(factor: Any, rank: int) -> Any:
            order = [*range(rank - 2), rank - 1, rank - 2]
            if isinstance(factor, np.ndarray):
                return factor.transpose(order)
            return self._node("Transpose", factor, perm=order)

        left, right = (
            turned(factor, len(source.shape)) if layer.is_set(f"transpose_{side}") else factor
            for factor, source, side in zip(factors, layer.inputs, "ab", strict=True)
        )
        return self._node("MatMul", left, right)

    def _detections(self, layer: _Layer, offsets: str, scores: str, priors: np.ndarray) -> str:
        """SSD's rows, but one for every prior and class: the caller picks and suppresses them."""
        is_usual = layer.is_set("share_location") and layer.is_set("normalized")
        if not (is_usual and layer.settings["code_type"].upper().endswith("CENTER_SIZE")):
            raise ValueError("its boxes are not coded as relative centres and sizes")
        corners, variances = priors.reshape(2, -1, 4)
        sizes = corners[:, 2:] - corners[:, :2]
        count = len(corners)
        node = self._node

        def columns(rows: str, start: int, end: int) -> str:
            return node("Slice", rows, np.array([start]), np.array([end]), np.array([3]))

        offsets = node("Mul", node("Reshape", offsets, np.array([1, 1, count, 4])), variances)
        centres = node(
            "Add", node("Mul", columns(offsets, 0, 2), sizes), corners[:, :2] + sizes / 2
        )
        halves = node("Mul", node("Exp", columns(offsets, 2, 4)), sizes / 2)
        boxes = node("Sub", centres, halves), node("Add", centres, halves)
        classes = layer.inputs[1].shape[-1] // count
        scores = node("Reshape", scores, np.array([1, 1, count, classes]))
        rows = []
        for label in range(classes):
            if label != int(layer.settings["background_label_id"]):
                labels = np.tile(np.array([0, label], np.float32), (1, 1, count, 1))
                score = columns(scores, label, label + 1)
                rows.append(node("Concat", labels, score, *boxes, axis=3))
        return node("Concat", *rows, axis=2)

    def _node(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        name = f"node{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, names, [name], **attributes))
        return name

    def _constant(self, value: np.ndarray) -> str:
        name = f"constant{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name


def _window(layer: _Layer) -> dict[str, Any]:
    """How a convolution or a pool moves over its input, as ONNX's attributes."""
    window: dict[str, Any] = {"strides": layer.numbers("strides")}
    if (padding := layer.settings.get("auto_pad", "").upper()).startswith(("SAME", "VALID")):
        window["auto_pad"] = padding
    else:
        window["pads"] = layer.numbers("pads_begin") + layer.numbers("pads_end")
    if not layer.kind.endswith("Pool"):
        return window | {"dilations": layer.numbers("dilations")}
    rounds_up = layer.settings.get("rounding_type") == "ceil"
    return window | {"kernel_shape": layer.numbers("kernel"), "ceil_mode": rounds_up}


def _prior_boxes(layer: _Layer) -> np.ndarray:
    """(2, 4 x priors): their corners as shares of the image, and the variances of their offsets."""
    cells, image = (np.array(_measured(own).shape[:1:-1]) for own in layer.inputs)  # width, height
    steps = [layer.settings.get(key, "0") for key in ("step_w", "step_h", "step")]
    step = np.array([float(own) or float(steps[2]) for own in steps[:2]])
    places = np.indices(cells.tolist()[::-1]).reshape(2, -1)[::-1].T + float(
        layer.settings["offset"]
    )
    centres = places[:, None] * (step if step.all() else image / cells)
    halves = np.column_stack([layer.numbers("width", float), layer.numbers("height", float)]) / 2
    corners = np.dstack([centres - halves, centres + halves]) / np.tile(image, 2)
    if layer.is_set("clip"):
        corners = corners.clip(0, 1)
    variances = np.resize(layer.numbers("variance", float), corners.size)
    return np.array([corners.ravel(), variances], np.float32)


def _measured(layer: _Layer) -> _Layer:
    """The layer whose height and width this one gives."""
    while layer.kind != "ShapeOf":
        layer = layer.inputs[0]
    return layer.inputs[0]
