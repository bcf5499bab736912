"""Small ONNX graphs in the layouts of real detectors."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

CELL = 16


def fixed_detector(path, outputs, size=(320, 320), *, metadata=None, part="", inputs=None):
    """Gives `outputs` for any picture. `part` names a node, and `inputs` maps to type and shape."""
    nodes = [_constant(name, value) for name, value in outputs.items()]
    nodes[0].name = part
    inputs = inputs or {"images": (TensorProto.FLOAT, [1, 3, *size])}
    return _save(path, nodes, inputs, outputs, metadata)


def spot_detector(path, size=(64, 96), *, batch="batch", is_batch_traced=False, part=""):
    """YOLOv8's layout. Each cell is a box, whose score is how red the cell is."""
    rows, columns = np.indices((size[0] // CELL, size[1] // CELL)).reshape(2, -1)
    boxes = np.stack([columns + 0.5, rows + 0.5, np.ones_like(rows), np.ones_like(rows)]) * CELL
    nodes = [
        *_channel_means(0),
        _constant("flat", [1 if is_batch_traced else -1, 1, len(rows)]),
        helper.make_node("Reshape", ["means", "flat"], ["scores"], name=part),
        *_spread("scores", np.eye(5)[None, :, 4:], np.pad(boxes, ((0, 1), (0, 0)))),
    ]
    return _save(path, nodes, {"images": (TensorProto.FLOAT, [batch, 3, *size])}, ["output"])


def stall_detector(path, side=160, stalls=4):
    """YOLOv8's layout. Each upright strip has a box in its middle, found if anything is lit."""
    width = side // stalls
    boxes = np.zeros((5, 100))
    boxes[:4, :stalls] = [
        [(n + 0.5) * width for n in range(stalls)],
        [side / 2] * stalls,
        [32] * stalls,
        [64] * stalls,
    ]
    strip = [side, width]
    nodes = [
        helper.make_node("ReduceMax", ["images"], ["plane"], axes=[1]),
        helper.make_node("MaxPool", ["plane"], ["lit"], kernel_shape=strip, strides=strip),
        _constant("least", 0.0),
        _constant("most", 0.3),
        helper.make_node("Clip", ["lit", "least", "most"], ["clipped"]),
        _constant("widening", 3 * np.eye(stalls, 100)),
        helper.make_node("MatMul", ["clipped", "widening"], ["wide"]),
        _constant("flat", [1, 1, 100]),
        helper.make_node("Reshape", ["wide", "flat"], ["scores"]),
        *_spread("scores", np.eye(5)[None, :, 4:], boxes),
    ]
    return _save(path, nodes, {"images": (TensorProto.FLOAT, [1, 3, side, side])}, ["output"])


def cell_detector(path, side=160):
    """FastestDet's layout. Each cell is a box, whose objectness is its last channel."""
    logit = np.log(CELL / (side - CELL))
    rest = np.array([0, 0, 0, logit, logit, 1])[:, None, None]
    rest[1:3] = np.arctanh(0.5)
    nodes = [*_channel_means(2), *_spread("means", np.eye(6)[0][:, None, None], rest)]
    return _save(path, nodes, {"images": (TensorProto.FLOAT, [1, 3, side, side])}, ["output"])


def _channel_means(channel):
    cell = [CELL, CELL]
    return [
        _constant("channel", [channel]),
        helper.make_node("Gather", ["images", "channel"], ["plane"], axis=1),
        helper.make_node("AveragePool", ["plane"], ["means"], kernel_shape=cell, strides=cell),
    ]


def _spread(source, gain, offset):
    return [
        _constant("gain", gain),
        _constant("offset", offset),
        helper.make_node("Mul", [source, "gain"], ["scaled"]),
        helper.make_node("Add", ["scaled", "offset"], ["output"]),
    ]


def _constant(name, value):
    array = np.asarray(value)
    array = array.astype(np.float32) if array.dtype == np.float64 else array
    return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(array))


def _save(path, nodes, inputs, outputs, metadata=None):
    graph = helper.make_graph(
        nodes,
        "detector",
        [helper.make_tensor_value_info(name, *declared) for name, declared in inputs.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, metadata or {})
    onnx.save(onnx.shape_inference.infer_shapes(model), path)
    return path
